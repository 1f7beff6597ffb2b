"""Run each patch's reproducers without and with it, on your NPU or on the simulator."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .._verify.isolate import is_failure
from ._common import patch_names, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--simulate", action="store_true", help="use simulated NPUs")
    parser.add_argument("--together", action="store_true", help="also try with every patch on")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from .._verify.report import verify

    names = patch_names(arguments.names or ["all"])
    report = verify(names, simulate=arguments.simulate, together=arguments.together)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return int(not all(patch["fault_gone"] for patch in report["patches"].values()))


def _print(report: dict[str, Any]) -> None:
    print("\ntorch_npu {torch_npu}, torch {torch}, on a {device} {device_name}\n".format(**report))
    rows, notes = [("patch", "fault seen", "fault gone", "without the patch")], []
    for name, patch in report["patches"].items():
        outcomes = patch["reproducers"]
        faults = [it["without"] for it in outcomes.values() if is_failure(it["without"])]
        gone = "NO" if not patch["fault_gone"] else "yes" if faults else "-"
        rows.append((name, "yes" if faults else "no", gone, "".join(faults[:1])[:66]))
        notes += [
            f"{name}, {reproducer} ({mode}): {outcome}"
            for reproducer, by_mode in outcomes.items()
            for mode, outcome in by_mode.items()
            if mode != "without" and outcome != "ok"
        ]
    print_table(rows)
    print("", *notes, sep="\n")
