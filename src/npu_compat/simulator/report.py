"""The findings of a run: each place where a chip would not do as the CPU does.

A process keeps each of its findings in a file of its own, in a folder that the whole job shares.
It writes the file each time, so a rank that is killed loses nothing.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import NpuCompatError
from ..helpers.caller import find_caller
from . import _remedies

#: Names the folder, for every process of a job.
FOLDER_VARIABLE = "NPU_COMPAT_SIM_FINDINGS"
KINDS = ("refused", "differs", "cpu-fallback")
#: With `--kernels`, a call that took the CPU's result. It is kept as a finding is, and is none.
UNCHECKED = "unchecked"
_MOST_ROWS = 20
_MOST_NAMES = 3


class Finding(NamedTuple):
    """The fields of one entry in a report."""

    kind: str
    operator: str
    where: str
    count: int  # type: ignore[assignment]
    detail: str
    patch: str | None


class _Tally:
    """One process's findings. A forked child starts its own."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.lock = threading.RLock()  # A signal handler may run an operator too.
        #: By kind, operator and line: its number among this process's, and the finding.
        self.entries: dict[tuple[str, str, str], tuple[int, Finding]] = {}


_tally = _Tally()
os.register_at_fork(after_in_child=_tally.__init__)  # type: ignore[misc]


def record(kind: str, operator: str, detail: str, calls: str = "") -> None:
    """`calls` are those that led to it, as native/dispatch/outline.h writes them."""
    caller = find_caller()
    if caller.is_printing or _remedies.is_mended(kind, calls):
        return
    key = kind, operator, caller.line
    is_new = key not in _tally.entries and kind != UNCHECKED
    patch = _remedies.patch_for(kind, detail, calls) if is_new else None
    if caller.library_line:
        detail = f"{detail} (in {caller.library_line})"
    with _tally.lock:
        first = len(_tally.entries), Finding(*key, 0, detail, patch)
        number, finding = _tally.entries.get(key, first)
        finding = finding._replace(count=finding.count + 1)
        _tally.entries[key] = number, finding
        if folder := os.environ.get(FOLDER_VARIABLE):
            _overwrite(Path(folder, f"{_tally.name}-{number}.json"), json.dumps(finding))


def _overwrite(path: Path, text: str) -> None:
    """A count only grows, so the file need never be emptied first."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:  # The job has ended, and left this process running.
        return
    with open(descriptor, "w") as file:
        file.write(text)


def of_this_process() -> list[Finding]:
    with _tally.lock:
        return _merged(finding for _, finding in _tally.entries.values())


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One for each kind, operator and line, with the gravest and then the commonest first."""
    merged: dict[tuple[str, str, str], Finding] = {}
    for finding in findings:
        key = finding.kind, finding.operator, finding.where
        earlier_count = merged[key].count if key in merged else 0
        merged[key] = finding._replace(count=earlier_count + finding.count)

    def order(finding: Finding) -> tuple[int, int, str, str]:
        return (
            (*KINDS, UNCHECKED).index(finding.kind),
            -finding.count,
            finding.where,
            finding.operator,
        )

    return sorted(merged.values(), key=order)


def as_json(entries: list[Finding]) -> dict[str, list[dict[str, Any]]]:
    """What a report's file holds."""
    lists: dict[str, list[dict[str, Any]]] = {"findings": []}
    for entry in entries:
        name = UNCHECKED if entry.kind == UNCHECKED else "findings"
        lists.setdefault(name, []).append(entry._asdict())
    return lists


class Collector:
    """Gathers the findings of a job's processes."""

    def __init__(self, folder: Path, report: Path | None) -> None:
        self._folder = folder
        self._report = report
        #: What a process must have in its environment to take part.
        self.variables = {FOLDER_VARIABLE: str(folder)}

    def finish(self, option: str) -> list[str]:
        """Write the report, if one was asked for by this option, and give the lines to print."""
        texts = [path.read_bytes() for path in sorted(self._folder.iterdir())]
        entries = _merged(Finding(*json.loads(text)) for text in texts if text)
        if self._report:
            _write(self._report, entries)
        findings = [entry for entry in entries if entry.kind != UNCHECKED]
        unchecked = [entry for entry in entries if entry.kind == UNCHECKED]
        return [*self._lines_of(findings, option), *_lines_of_unchecked(unchecked)]

    def _lines_of(self, findings: list[Finding], option: str) -> list[str]:
        if not findings:
            return []
        if not self._report:
            return [f"{_summary(findings)}; {option} FILE lists them. {_advice(findings)}".strip()]
        last_line = f"The details are in {self._report}. {_advice(findings)}".strip()
        return [f"{_summary(findings)}:", *_table(findings), last_line]


@contextlib.contextmanager
def collecting(report: str | None) -> Iterator[Collector]:
    path = None if report is None else Path(report).expanduser().absolute()
    if path:
        _write(path, [])  # A bad path is better known now than after the job.
    with tempfile.TemporaryDirectory(prefix="npu-compat-findings-") as folder:
        yield Collector(Path(folder), path)


def _write(path: Path, entries: list[Finding]) -> None:
    text = json.dumps(as_json(entries), indent=2)
    try:
        path.write_text(text + "\n")
    except OSError as error:
        raise NpuCompatError(f"cannot write the report {path}: {error.strerror}") from None


def _summary(findings: list[Finding]) -> str:
    kinds = [finding.kind for finding in findings]
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in KINDS if kind in kinds)
    return f"npu-compat: a chip would not run this as the CPU does ({counts})"


def _lines_of_unchecked(entries: list[Finding]) -> list[str]:
    if not entries:
        return []
    calls = sum(entry.count for entry in entries)
    operators = list(dict.fromkeys(entry.operator for entry in entries))
    names = ", ".join(operators[:_MOST_NAMES]) + (" and more" if operators[_MOST_NAMES:] else "")
    return [f"npu-compat: unchecked calls, which took the CPU's result: {calls} ({names})."]


def _advice(findings: list[Finding]) -> str:
    patches = [finding.patch for finding in findings if finding.patch]
    setting = ",".join(f"+{patch}" for patch in dict.fromkeys(patches))
    return f"NPU_COMPAT={setting} mends {len(patches)} of them." if patches else ""


def _table(findings: list[Finding]) -> list[str]:
    rows = [("kind", "operator", "where", "count", "patch")]
    for finding in findings[:_MOST_ROWS]:
        where = finding.where.removeprefix(os.getcwd() + os.sep)
        patch = finding.patch or "-"
        rows.append((finding.kind, finding.operator, where, str(finding.count), patch))
    widths = [max(len(cell) for cell in column) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(findings) > _MOST_ROWS:
        lines.append(f"and {len(findings) - _MOST_ROWS} more")
    return lines
