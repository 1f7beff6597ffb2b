"""One process's findings: each place where a chip would not do as the CPU does.

A process keeps each in a file of its own, in a folder that the whole job shares. It writes the file
each time, so a rank that is killed loses nothing.
"""

from __future__ import annotations

import json
import linecache
import os
import threading
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ...helpers import caller
from . import _remedies

#: Names the folder, for every process of a job.
FOLDER_VARIABLE = "NPU_COMPAT_SIM_FINDINGS"
#: Under pytest, it names a file in that folder for the findings of the test that is running.
TEST_VARIABLE = "NPU_COMPAT_SIM_TEST"
KINDS = ("refused", "differs", "cuda", "cpu-fallback")
#: With `--kernels`, a call that took the CPU's result. It is kept as a finding is, and is none.
UNCHECKED = "unchecked"

Key = tuple[str, str, str]


class Finding(NamedTuple):
    kind: str
    operator: str
    where: str
    count: int  # type: ignore[assignment]
    detail: str
    patch: str | None
    #: Whether the program got the error, so that it has decided what comes of it.
    raised: bool

    @property
    def key(self) -> Key:
        return self.kind, self.operator, self.where

    @property
    def file(self) -> str:
        return self.where.rpartition(":")[0]

    @property
    def code(self) -> str:
        """The text of its line, by which a baseline knows it when it has moved."""
        return linecache.getline(self.file, int(self.where.rpartition(":")[2])).strip()

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "code": self.code}


class _Tally:
    """A forked child starts its own."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.lock = threading.RLock()  # A signal handler may run an operator too.
        #: Each one's number among this process's, and the finding.
        self.entries: dict[Key, tuple[int, Finding]] = {}
        #: The last test in which each was found.
        self.tests: dict[Key, str] = {}


_tally = _Tally()
os.register_at_fork(after_in_child=_tally.__init__)  # type: ignore[misc]


def is_collected() -> bool:
    return FOLDER_VARIABLE in os.environ


def record(kind: str, operator: str, detail: str, calls: str = "", raised: bool = False) -> None:
    """`calls` are those that led to it, as native/dispatch/outline.h writes them."""
    if _remedies.is_mended(kind, calls):
        return
    _add(kind, operator, detail, raised, lambda: _remedies.patch_for(kind, detail, calls))


def record_if_wrong(operator: str, within: str, call: str) -> None:
    """For a call whose result is the CPU's here, though a patch knows that a chip's may not be."""
    if patch := _remedies.patch_for_a_wrong_result(call, within):
        detail = f"torch_npu may get this call wrong; see `{patch}` in docs/mends.md"
        _add("differs", operator, detail, False, lambda: patch)


def _add(
    kind: str, operator: str, detail: str, raised: bool, find_patch: Callable[[], str | None]
) -> None:
    place = caller.find_caller()
    if place.is_printing or (kind == "differs" and caller.is_content_with_float32()):
        return
    key = kind, operator, place.line
    patch = find_patch() if key not in _tally.entries and kind != UNCHECKED else None
    if place.library_line:
        detail = f"{detail} (in {place.library_line})"
    with _tally.lock:
        first = len(_tally.entries), Finding(*key, 0, detail, patch, raised)
        number, finding = _tally.entries.get(key, first)
        finding = finding._replace(count=finding.count + 1, raised=finding.raised and raised)
        _tally.entries[key] = number, finding
        _publish(number, finding)


def _publish(number: int, finding: Finding) -> None:
    folder, test = os.environ.get(FOLDER_VARIABLE), os.environ.get(TEST_VARIABLE)
    if not folder:
        return
    line = json.dumps(finding) + "\n"
    # The text only grows, so the file need never be emptied first.
    _write(Path(folder, f"{_tally.name}-{number}.json"), line, 0)
    if test and _tally.tests.get(finding.key) != test:
        _tally.tests[finding.key] = test
        _write(Path(folder, test), json.dumps(finding._replace(count=1)) + "\n", os.O_APPEND)


def _write(path: Path, text: str, flags: int) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    except FileNotFoundError:  # The job has ended, and left this process running.
        return
    with open(descriptor, "w") as file:
        file.write(text)


def read(paths: Iterable[Path]) -> list[Finding]:
    lines = (line for path in paths for line in path.read_bytes().splitlines())
    return _merged(Finding(*json.loads(line)) for line in lines)


def of_this_process() -> list[Finding]:
    with _tally.lock:
        return _merged(finding for _, finding in _tally.entries.values())


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One for each kind, operator and line, with the gravest and then the commonest first."""
    merged: dict[Key, Finding] = {}
    for finding in findings:
        if earlier := merged.get(finding.key):
            count, raised = earlier.count + finding.count, earlier.raised and finding.raised
            finding = finding._replace(count=count, raised=raised)
        merged[finding.key] = finding

    def order(finding: Finding) -> tuple[int, int, str, str]:
        gravity = (*KINDS, UNCHECKED).index(finding.kind)
        return gravity, -finding.count, finding.where, finding.operator

    return sorted(merged.values(), key=order)
