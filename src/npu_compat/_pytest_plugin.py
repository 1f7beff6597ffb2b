"""`pytest --npu-simulate` and the `npu_compat` marker. It is inert unless one is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

from . import _pytest_start
from ._core.api import applied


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
    parser.addoption(
        "--npu-fail-on",
        metavar="KINDS",
        help="simulate NPUs, and fail a test for findings of these kinds, or `none`; "
        "default: refused,differs",
    )
    parser.addoption(
        "--npu-baseline",
        metavar="FILE",
        help="simulate NPUs, and pass an earlier report's findings",
    )


def _asked_for(options: Any) -> list[str]:
    values = {it: getattr(options, f"npu_{it.replace('-', '_')}") for it in _pytest_start.OPTIONS}
    return [option for option, value in values.items() if value not in (None, False)]


@pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
def pytest_load_initial_conftests(early_config: Any) -> None:
    options = early_config.known_args_namespace
    if not _asked_for(options):
        return

    def stop_capturing() -> None:
        if capture := early_config.pluginmanager.getplugin("capturemanager"):
            capture.stop_global_capturing()

    _pytest_start.start(_asked_for(options), stop_capturing)
    from . import _pytest_findings  # Only a simulated run pays for the import.

    _pytest_findings.register(early_config, options)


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
