"""Run a command with simulated NPUs, on a machine that has none."""

from __future__ import annotations

import argparse
import os
import signal

from .._core.errors import NpuCompatError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--devices", metavar="N", help="how many NPUs to simulate, up to 16; default: 2"
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py"
    )


def run(arguments: argparse.Namespace) -> int:
    from .. import simulator

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        raise NpuCompatError(
            "simulate needs a command, as in `npu-compat simulate python train.py`"
        )
    if arguments.devices is not None:
        os.environ["NPU_COMPAT_SIM_DEVICES"] = arguments.devices
    environment = simulator.environment()
    # The command would inherit Python's choice to ignore these.
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise NpuCompatError(f"cannot run {command[0]}: {error.strerror}") from None
