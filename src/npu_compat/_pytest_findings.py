"""Under `pytest --npu-simulate`, a finding fails its test, and the session gets a report."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import pytest

import _npu_compat_hook as hook

from . import NpuCompatError, simulator
from .simulator import report


class _Tests:
    """Those of its hooks that come last are reached only if nothing else has failed the test."""

    def __init__(self, judge: report.Judge) -> None:
        self._judge = judge

    def pytest_runtest_logstart(self) -> None:
        self._judge.start_a_test()

    @pytest.hookimpl(trylast=True)  # type: ignore[untyped-decorator]
    def pytest_runtest_call(self) -> None:
        self._fail_for_findings()

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_teardown")  # type: ignore[untyped-decorator]
    def pytest_before_teardown(self) -> None:
        self._judge.end_a_test()
        self._judge.start_a_test()

    @pytest.hookimpl(trylast=True)  # type: ignore[untyped-decorator]
    def pytest_runtest_teardown(self) -> None:
        self._fail_for_findings()

    def _fail_for_findings(self) -> None:
        if lines := self._judge.end_a_test():
            pytest.fail("\n".join(lines), pytrace=False)


class _Session:
    def __init__(self, collector: report.Collector) -> None:
        self._collector = collector
        self._lines: list[str] = []

    @pytest.hookimpl(trylast=True)  # type: ignore[untyped-decorator]
    def pytest_sessionfinish(self, session: Any) -> None:
        """A finding outside any test, as in an import, fails the session."""
        self._lines, has_failed = self._collector.finish(int(session.exitstatus))
        if has_failed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_unconfigure(self) -> None:
        for line in self._lines:
            print(line)


def register(config: Any, options: Any) -> None:
    # A worker of xdist's reports to its controller, and so does a run under `npu-compat simulate`.
    is_worker = report.is_collected() and "PYTEST_XDIST_WORKER" in os.environ
    has_own_terms = (options.npu_report, options.npu_fail_on, options.npu_baseline) != (None,) * 3
    cleanup = contextlib.ExitStack()
    config.add_cleanup(cleanup.close)
    try:
        judge = report.Judge("--npu-", options.npu_fail_on, options.npu_baseline)
        if not report.is_collected() or (has_own_terms and not is_worker):
            collector = cleanup.enter_context(report.collecting(options.npu_report, judge))
            os.environ.update(collector.variables)
            config.pluginmanager.register(_Session(collector))
    except NpuCompatError as error:
        raise pytest.UsageError(f"--npu-simulate: {error}") from None
    config.pluginmanager.register(_Tests(judge))
    if hook.is_imported("torch_npu"):
        simulator.watch_for_a_report()
