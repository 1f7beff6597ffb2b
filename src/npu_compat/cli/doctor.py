"""Say why torch_npu will not work here, and what to do about it."""

from __future__ import annotations

import argparse
import json

from .._version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from .._diagnose import machine

    found, problems = machine.examine()
    if arguments.json:
        listed = [it._asdict() for it in problems]
        print(json.dumps({"npu_compat": __version__, **found, "problems": listed}, indent=2))
    else:
        print(", ".join(f"{name} {it or 'not found'}" for name, it in found.items()))
        lines = [f"- {it.problem}: {it.remedy}." for it in problems]
        print(*lines or ["Nothing is wrong."], sep="\n")
    return int(bool(problems))
