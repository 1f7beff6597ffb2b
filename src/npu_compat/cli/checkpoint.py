"""Check saved files for torch_npu's faults, and repair them. It needs no torch_npu or NPU."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import warnings
from typing import Any

from .._core import installed
from ._common import Parser

#: Smaller files are read too quickly for progress to matter.
_LARGE = 128 << 20
_MOST_NAMES = 5
_NO_WIDTH = "yes"


class _ActionParser(Parser):
    """`--untile` takes a width only if a number follows, so `--untile IN OUT` keeps its meaning."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = list(args or ())
        for index, (word, following) in enumerate(zip(words, [*words[1:], ""])):
            is_the_flag = word.startswith("--u") and "--untile".startswith(word)
            if is_the_flag and not following.isdecimal():
                words[index] = f"--untile={_NO_WIDTH}"
        return super().parse_known_args(words, namespace)


def _width(text: str) -> bool | int:
    if text == _NO_WIDTH:
        return True
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a tile's width, such as 8 or 16")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(
        required=True, dest="action", metavar="inspect|convert", parser_class=_ActionParser
    )
    job = "Say whether each checkpoint is sound, repairable or suspect."
    inspect = actions.add_parser("inspect", help=job, description=job)
    inspect.add_argument("paths", nargs="+", metavar="PATH", help="a file, or a folder to search")
    inspect.add_argument("--json", action="store_true", help="print the reports as JSON")

    job = "Write a repaired copy that stock torch opens."
    convert = actions.add_parser("convert", help=job, description=job)
    convert.add_argument("source", metavar="IN", help="the file to read; it is never changed")
    convert.add_argument(
        "target", metavar="OUT", help="the file to write; name it *.safetensors for that format"
    )
    convert.add_argument(
        "--untile",
        nargs="?",
        type=_width,
        default=False,
        metavar="WIDTH",
        help="repair suspect tiles too. Use it only for a file that no npu-compat wrote. WIDTH is "
        "for the tiles whose width the file does not tell: 8 for packed int4 weights, else 16",
    )
    for action in inspect, convert:
        action.add_argument(
            "--trust",
            action="store_true",
            help="accept a file that names classes of its own; convert then runs their code",
        )


def run(arguments: argparse.Namespace) -> int:
    installed.required_version_of("torch")
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # Without CANN, torch_npu would fail it.
    warnings.showwarning = _show_without_source
    return _convert(arguments) if arguments.action == "convert" else _inspect(arguments)


def _show_without_source(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(message, file=sys.stderr)


def _convert(arguments: argparse.Namespace) -> int:
    from .. import checkpoint

    checkpoint.convert(
        arguments.source,
        arguments.target,
        trust=arguments.trust,
        untile=arguments.untile,
        progress=_Progress(),
    )
    print(f"Wrote {arguments.target}.")
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    from .. import checkpoint

    reports: dict[str, dict[str, Any]] = {}
    for path in arguments.paths:
        found = checkpoint.inspect(path, trust=arguments.trust, progress=_Progress())
        reports.update(found)
        if not arguments.json:
            for name, report in found.items():
                _print(name, report)
    if arguments.json:
        print(json.dumps(reports, indent=2))
    verdicts = {report["verdict"] for report in reports.values()}
    if None in verdicts:
        return 2
    return 0 if verdicts == {"sound"} else 1


def _print(path: str, report: dict[str, Any]) -> None:
    if error := report.get("error"):
        names_the_file = "cannot read" in error
        print(f"npu-compat: {error if names_the_file else f'{path}: {error}'}", file=sys.stderr)
        return
    kind, writer = report["format"], report["written_by"]
    opens = "opens" if report["opens_in_stock_torch"] else "cannot open"
    print(f"{path}: {report['verdict']}")
    print(f"  A {kind} file, written by {writer}. Stock torch {opens} it.")
    names_by_problem: dict[str, list[str]] = {}
    for name, problem in report["tensors"].items():
        names_by_problem.setdefault(problem, []).append(name)
    for problem, names in names_by_problem.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        print(f"  {', '.join(names[:_MOST_NAMES])}{more}: {problem}")
    if report["verdict"] == "repairable" and kind != "distcp":
        print(f"  To repair it: npu-compat checkpoint convert {shlex.quote(path)} OUT")


class _Progress:
    """A line for each tenth, which suits a terminal and a log alike."""

    def __init__(self) -> None:
        self._tenths_shown = 0

    def __call__(self, done: int, total: int) -> None:
        if total < _LARGE:
            return
        tenths = 10 * done // total
        if tenths > self._tenths_shown:
            self._tenths_shown = 0 if done == total else tenths  # Another file may follow.
            print(f"{10 * tenths}%: {done >> 20} of {total >> 20} MiB", file=sys.stderr, flush=True)
