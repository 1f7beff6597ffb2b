"""Compare a lock file with the installed packages."""

from __future__ import annotations

import argparse

from .. import _lock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default=_lock.DEFAULT_PATH, metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    differences = list(_lock.differences(_lock.read(arguments.file)))
    if not differences:
        print(f"The installed packages match {arguments.file}.")
        return 0
    print(f"The installed packages differ from {arguments.file}:")
    for difference in differences:
        print(f"- {difference}")
    print(f"To lock again, run `npu-compat lock -o {arguments.file}` with your patch names.")
    return 1
