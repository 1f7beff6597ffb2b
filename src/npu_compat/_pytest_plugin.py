"""`pytest --npu-simulate` and the `npu_compat` marker. It is inert unless one is used."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from . import simulator
from ._core.api import applied
from ._core.errors import NpuCompatError
from .simulator import report


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--npu-simulate", action="store_true", help="run the tests on simulated NPUs")
    parser.addoption(
        "--npu-strict", action="store_true", help="simulate NPUs, and raise where a chip raises"
    )
    parser.addoption(
        "--npu-kernels", action="store_true", help="simulate NPUs, and run torch_npu's own kernels"
    )
    parser.addoption(
        "--npu-report",
        metavar="FILE",
        help="simulate NPUs, and list what a chip would do differently in FILE",
    )


def _is_simulating(options: Any) -> bool:
    switches = options.npu_simulate, options.npu_strict, options.npu_kernels
    return any(switches) or options.npu_report is not None


@pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_load_initial_conftests(early_config: Any) -> None:
    """The loader reads its path as a process starts, so start again, before any conftest."""
    options = early_config.known_args_namespace
    if not _is_simulating(options):
        return
    if options.npu_strict:
        os.environ["NPU_COMPAT_SIM_STRICT"] = "1"
    if options.npu_kernels:
        os.environ["NPU_COMPAT_SIM_KERNELS"] = "1"
    try:
        variables = simulator.environment()
    except NpuCompatError as error:
        raise pytest.UsageError(f"--npu-simulate: {error}") from None
    if variables != dict(os.environ):
        if capture := early_config.pluginmanager.getplugin("capturemanager"):
            capture.stop_global_capturing()
        arguments = getattr(sys, "orig_argv", [sys.executable, *sys.argv])[1:]
        os.execve(sys.executable, [sys.executable, *arguments], variables)
    # A worker of xdist's reports to its controller, and so does a run under `npu-compat simulate`.
    is_gathered = report.FOLDER_VARIABLE in os.environ
    is_worker = is_gathered and "PYTEST_XDIST_WORKER" in os.environ
    if not is_gathered or (options.npu_report is not None and not is_worker):
        _gather_findings(early_config, options.npu_report)


class _Summary:
    def __init__(self, collector: report.Collector) -> None:
        self._collector = collector

    def pytest_unconfigure(self) -> None:
        for line in self._collector.finish("--npu-report"):
            print(line)


def _gather_findings(config: Any, file: str | None) -> None:
    cleanup = contextlib.ExitStack()
    config.add_cleanup(cleanup.close)
    try:
        collector = cleanup.enter_context(report.collecting(file))
    except NpuCompatError as error:
        raise pytest.UsageError(f"--npu-report: {error}") from None
    os.environ.update(collector.variables)
    config.pluginmanager.register(_Summary(collector))


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers", "npu_compat(*names, force=False): turn patches on for a test"
    )


def pytest_itemcollected(item: Any) -> None:
    if item.get_closest_marker("npu_compat") and hasattr(item, "fixturenames"):
        item.fixturenames.insert(0, "_npu_compat_marker")


@pytest.fixture  # type: ignore[untyped-decorator]
def _npu_compat_marker(request: Any) -> Iterator[None]:
    marker = request.node.get_closest_marker("npu_compat")
    if marker is None:  # The cases of one function share their list of fixtures.
        yield
        return
    names: list[str] = []
    for argument in marker.args:
        names += [argument] if isinstance(argument, str) else argument
    with applied(names or None, **marker.kwargs):
        yield
