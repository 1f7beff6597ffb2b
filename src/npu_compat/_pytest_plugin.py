"""`pytest --npu-simulate` and the `npu_compat` marker. It is inert unless one is used."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from . import simulator
from ._core.api import applied
from ._core.errors import NpuCompatError


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--npu-simulate", action="store_true", help="run the tests on simulated NPUs")


@pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_load_initial_conftests(early_config: Any) -> None:
    """The loader reads its path as a process starts, so start again, before any conftest."""
    if not early_config.known_args_namespace.npu_simulate:
        return
    try:
        variables = simulator.environment()
    except NpuCompatError as error:
        raise pytest.UsageError(f"--npu-simulate: {error}") from None
    if variables != dict(os.environ):
        if capture := early_config.pluginmanager.getplugin("capturemanager"):
            capture.stop_global_capturing()
        arguments = getattr(sys, "orig_argv", [sys.executable, *sys.argv])[1:]
        os.execve(sys.executable, [sys.executable, *arguments], variables)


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
