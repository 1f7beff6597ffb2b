"""Run a command with simulated NPUs, on a machine that has none."""

from __future__ import annotations

import argparse
import os
import sys

from .._core.errors import NpuCompatError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--devices", metavar="N", help="how many NPUs to simulate, up to 16; default: 2"
    )
    parser.add_argument(
        "--report",
        metavar="FILE",
        help="write each call that a chip would refuse, get wrong or run on the CPU, as JSON",
    )
    parser.add_argument(
        "--fail-on",
        metavar="KINDS",
        help="exit with 1 for findings of these kinds, or `none`; default: refused,differs. The "
        "others are cuda and cpu-fallback",
    )
    parser.add_argument("--baseline", metavar="FILE", help="an earlier report, whose findings pass")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="act as the chip does: raise where it raises, and give its dtypes and shapes",
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="run torch_npu's own kernels, so that the values which they get wrong are wrong here; "
        "it is strict too",
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py"
    )


def run(arguments: argparse.Namespace) -> int:
    from .. import simulator
    from ..simulator import report
    from . import _child

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        raise NpuCompatError(
            "simulate needs a command, as in `npu-compat simulate python train.py`"
        )
    if arguments.devices is not None:
        os.environ["NPU_COMPAT_SIM_DEVICES"] = arguments.devices
    if arguments.strict:
        os.environ["NPU_COMPAT_SIM_STRICT"] = "1"
    if arguments.kernels:
        os.environ["NPU_COMPAT_SIM_KERNELS"] = "1"
    judge = report.Judge("--", arguments.fail_on, arguments.baseline)
    environment = simulator.environment()
    with report.collecting(arguments.report, judge) as collector:
        status = _child.run(command, {**environment, **collector.variables})
        outcome = collector.finish(status)
    print(*outcome.lines, sep="\n", file=sys.stderr, flush=True)
    return 1 if outcome.has_failed else _child.end_as(status)
