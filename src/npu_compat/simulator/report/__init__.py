"""Gathers what a job's processes find, writes the report, and says whether the job passes."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ... import NpuCompatError
from . import _findings, _paths, _text, _totals
from ._findings import FOLDER_VARIABLE, UNCHECKED, Finding, is_collected
from ._policy import Policy

__all__ = ["FOLDER_VARIABLE", "Collector", "Judge", "collecting", "is_collected"]


class Outcome(NamedTuple):
    lines: list[str]
    has_failed: bool


class Judge:
    """Says which findings fail, in the words of the options that start with `prefix`."""

    def __init__(self, prefix: str, fail_on: str | None, baseline: str | None) -> None:
        self.prefix = prefix
        self.root = _paths.project_root()
        self.policy = Policy(fail_on, baseline, self.root)

    def start_a_test(self) -> None:
        """From now on, this process and its new children also note their findings for a test."""
        os.environ[_findings.TEST_VARIABLE] = f"{uuid.uuid4().hex}.test"

    def end_a_test(self) -> list[str]:
        """The lines with which the test fails, if it does."""
        name = os.environ.pop(_findings.TEST_VARIABLE, None)
        path = Path(os.environ.get(FOLDER_VARIABLE, ""), name or "none")
        if not name or not path.exists():
            return []
        failures = self.policy.failures_among(_findings.read([path]))
        if not failures:
            return []
        path.rename(path.with_suffix(".failed"))
        return [*_text.rows(failures, self.root), _text.failure(len(failures), self.prefix)]


class Collector:
    def __init__(self, folder: Path, file: Path | None, judge: Judge) -> None:
        self._folder = folder
        self._file = file
        self._judge = judge
        #: What a process must have in its environment to take part.
        self.variables = {FOLDER_VARIABLE: str(folder), **judge.policy.variables}
        _totals.start(folder)
        self._write([], [], _totals.read(folder, None, judge.root))  # A bad path is known now.

    def finish(self, exit_status: int) -> Outcome:
        """Write the report, if one was asked for."""
        root, policy = self._judge.root, self._judge.policy
        entries = _findings.read(sorted(self._folder.glob("*.json")))
        findings = [entry for entry in entries if entry.kind != UNCHECKED]
        unchecked = [entry for entry in entries if entry.kind == UNCHECKED]
        run = _totals.read(self._folder, exit_status, root)
        self._write(findings, unchecked, run)

        new = policy.new_among(findings)
        lines = _text.rows(new, root)
        lines.append(_text.summary(new, len(findings) - len(new), unchecked, run))
        # A test that has failed for one may have been expected to.
        of_tests = {it.key for it in _findings.read(self._folder.glob("*.failed"))}
        failures = [it for it in policy.failures_among(findings) if it.key not in of_tests]
        has_failed = bool(failures) and exit_status == 0
        if has_failed:
            lines.append(_text.failure(len(failures), self._judge.prefix))
        return Outcome(lines, has_failed)

    def _write(self, findings: list[Finding], unchecked: list[Finding], run: _totals.Run) -> None:
        if self._file is None:
            return
        report: dict[str, Any] = {"findings": [it.as_json() for it in findings]}
        if unchecked:
            report[UNCHECKED] = [it.as_json() for it in unchecked]
        try:
            self._file.write_text(json.dumps({**report, "run": run._asdict()}, indent=2) + "\n")
        except OSError as error:
            raise NpuCompatError(
                f"cannot write the report {self._file}: {error.strerror}"
            ) from None


@contextlib.contextmanager
def collecting(report: str | None, judge: Judge) -> Iterator[Collector]:
    file = None if report is None else Path(report).expanduser().absolute()
    baseline = judge.policy.baseline
    if file and baseline and file.exists() and file.samefile(baseline):
        raise NpuCompatError(f"{report} is the baseline, and would then pass all that is new")
    with tempfile.TemporaryDirectory(prefix="npu-compat-findings-") as folder:
        yield Collector(Path(folder), file, judge)
