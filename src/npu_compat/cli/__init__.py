"""The npu-compat command. Each module adds one command's arguments, and runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from .._core.errors import NpuCompatError
from .._version import __version__
from . import build, check, checkpoint, doctor, explain, lock, simulate, status, verify
from ._common import Parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="npu-compat",
        description="Reversible patches that make torch_npu behave like stock PyTorch.",
        epilog="Start with `npu-compat status`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"npu-compat {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (status, verify, lock, check, build, simulate, doctor, explain, checkpoint):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        code = int(arguments.run(arguments))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # As for `| head`. Python would flush, and fail, again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except NpuCompatError as problem:
        print(f"npu-compat: {problem}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
