"""The npu-compat command. Each module adds one command's arguments, and runs it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._errors import Problem
from . import check, lock, simulate, status, verify


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="npu-compat", description="Patches for torch_npu.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (status, verify, lock, check, simulate):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except Problem as problem:
        print(f"npu-compat: {problem}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
