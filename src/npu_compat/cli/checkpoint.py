"""Say whether saved files are sound, and convert them. It needs torch, and no torch_npu."""

from __future__ import annotations

import argparse
import json
import os
import sys
import warnings
from typing import Any

from .._core import installed

#: Smaller files are converted too quickly for progress to matter.
_LARGE = 128 << 20
_MOST_NAMES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action", metavar="inspect|convert")
    inspect = actions.add_parser("inspect", help="judge files, or the files in folders")
    inspect.add_argument("paths", nargs="+", metavar="PATH")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    convert = actions.add_parser("convert", help="write a file that stock torch opens")
    convert.add_argument("source", metavar="IN")
    convert.add_argument("target", metavar="OUT", help="a .safetensors name gives that format")
    convert.add_argument("--untile", action="store_true", help="no npu-compat wrote this pickle")
    for action in inspect, convert:
        action.add_argument("--trust", action="store_true", help="accept classes that it names")


def run(arguments: argparse.Namespace) -> int:
    installed.required_version_of("torch")
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # Without CANN, torch_npu would fail it.
    warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
    from .. import checkpoint

    if arguments.action == "convert":
        options = {"trust": arguments.trust, "untile": arguments.untile, "progress": _Progress()}
        checkpoint.convert(arguments.source, arguments.target, **options)
        print(f"Wrote {arguments.target}.")
        return 0
    reports: dict[str, dict[str, Any]] = {}
    for path in arguments.paths:
        reports.update(found := checkpoint.inspect(path, trust=arguments.trust))
        for name in () if arguments.json else found:
            _print(name, found[name])
    if arguments.json:
        print(json.dumps(reports, indent=2))
    verdicts = {it["verdict"] for it in reports.values()}
    return 2 if None in verdicts else int(verdicts != {"sound"})


def _print(path: str, report: dict[str, Any]) -> None:
    if "error" in report:
        cause = (
            report["error"] if "cannot read" in report["error"] else f"{path}: {report['error']}"
        )
        return print(f"npu-compat: {cause}", file=sys.stderr)
    opens = "opens" if report["opens_in_stock_torch"] else "cannot open"
    print(f"{path}: {report['verdict']}")
    print(
        f"  A {report['format']} file, written by {report['written_by']}. Stock torch {opens} it."
    )
    for problem in dict.fromkeys(report["tensors"].values()):
        names = [name for name, it in report["tensors"].items() if it == problem]
        more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
        print(f"  {', '.join(names[:_MOST_NAMES])}{more}: {problem}")
    if report["verdict"] == "repairable":
        print(f"  To repair it: npu-compat checkpoint convert {path} OUT")


class _Progress:
    """A line for each tenth, which suits a terminal and a log alike."""

    _tenths = 0

    def __call__(self, done: int, total: int) -> None:
        if total >= _LARGE and 10 * done // total > self._tenths:
            self._tenths = 10 * done // total
            print(
                f"{self._tenths}0%: {done >> 20} of {total >> 20} MiB", file=sys.stderr, flush=True
            )
