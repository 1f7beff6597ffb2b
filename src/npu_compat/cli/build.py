"""Compile the gate for operators now, as for an image, rather than in the first job."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It goes in $XDG_CACHE_HOME or ~/.cache, which the job must have as well."


def run(arguments: argparse.Namespace) -> int:
    from .._core.takeover import build

    print(f"The gate is {build.library()}")
    return 0
