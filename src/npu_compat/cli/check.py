"""Check that the installed packages still match a lock file."""

from __future__ import annotations

import argparse

from .._core import catalogue, lock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default=lock.DEFAULT_PATH, metavar="FILE", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> int:
    differences = list(lock.differences(lock.read(arguments.file), catalogue.everything()))
    if not differences:
        print(f"The installed packages match {arguments.file}.")
        return 0
    print(f"The installed packages differ from {arguments.file}:")
    for difference in differences:
        print(f"- {difference}")
    print(f"{lock.way_out(arguments.file)}.")
    return 1
