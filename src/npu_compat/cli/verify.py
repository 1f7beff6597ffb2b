"""Show each fault without its patch, and that it is gone with it."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .._verify.isolate import is_failure
from ._common import patch_names, print_table

_WIDEST_FAULT = 66


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="the patches to try; default: all")
    parser.add_argument(
        "--simulate", action="store_true", help="use simulated NPUs, and not this machine's"
    )
    parser.add_argument("--together", action="store_true", help="also try each with every patch on")
    parser.add_argument(
        "--faults",
        action="store_true",
        help="try each known fault of torch_npu's kernels, unpatched; and no patch but those named",
    )
    parser.add_argument("--json", action="store_true", help="print the outcomes as JSON")


def run(arguments: argparse.Namespace) -> int:
    from .._verify.report import verify

    wants_only_faults = arguments.faults and not arguments.names
    names = [] if wants_only_faults else patch_names(arguments.names or ["all"])
    report = verify(
        names, simulate=arguments.simulate, together=arguments.together, faults=arguments.faults
    )
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if all(patch["fault_gone"] for patch in report["patches"].values()) else 1


def _print(report: dict[str, Any]) -> None:
    print("\ntorch_npu {torch_npu}, torch {torch}, on a {device} {device_name}\n".format(**report))
    if report["patches"]:
        _print_patches(report)
    if "faults" in report:
        rows = [(name, outcome[:_WIDEST_FAULT]) for name, outcome in report["faults"].items()]
        print_table([("fault", "without any patch"), *rows])


def _print_patches(report: dict[str, Any]) -> None:
    rows = [("patch", "fault seen", "fault gone", "without the patch")]
    notes = []
    for name, patch in report["patches"].items():
        rows.append(_row(name, patch))
        for reproducer, outcomes in patch["reproducers"].items():
            for mode, outcome in outcomes.items():
                if mode != "without" and outcome != "ok":
                    notes.append(f"{name}, {reproducer} ({mode}): {outcome}")
    print_table(rows)
    print("", *notes, sep="\n")


def _row(name: str, patch: dict[str, Any]) -> tuple[str, str, str, str]:
    unpatched = [outcomes["without"] for outcomes in patch["reproducers"].values()]
    first_fault = next(filter(is_failure, unpatched), "")
    if not patch["fault_gone"]:
        gone = "NO"
    elif first_fault:
        gone = "yes"
    else:
        gone = "-"
    return name, "yes" if first_fault else "no", gone, first_fault[:_WIDEST_FAULT]
