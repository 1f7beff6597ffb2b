"""Check that the installed packages still match a lock file."""

from __future__ import annotations

import argparse

from .._core import catalogue, lock
from ._common import print_what_a_lock_lacks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default=lock.DEFAULT_PATH, metavar="FILE", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> int:
    pinned, patches = lock.read(arguments.file), catalogue.everything()
    differences = list(lock.differences(pinned, patches))
    if not differences:
        print(f"The installed packages match {arguments.file}.")
        print_what_a_lock_lacks(arguments.file, lock.wrong_results_left_by(pinned, patches))
        return 0
    print(f"The installed packages differ from {arguments.file}:")
    for difference in differences:
        print(f"- {difference}")
    print(f"{lock.way_out(arguments.file)}.")
    return 1
