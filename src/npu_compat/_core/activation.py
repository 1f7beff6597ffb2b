"""This process's registry, and what happens to it when torch_npu is imported."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
from collections.abc import Callable, Iterator

import _npu_compat_hook as hook

from .. import plugin
from . import catalogue, gates, installed, settings
from .errors import NpuCompatError
from .gates import Status
from .registry import Registry

_log = logging.getLogger("npu_compat")


def _complain(failure: str) -> None:
    """A failure stops a locked job, and only warns any other."""
    if path := settings.lock_path():
        way_out = "Lock again without that patch, or unset NPU_COMPAT_LOCK."
        raise NpuCompatError(f"npu-compat cannot keep to {path}. {failure} {way_out}")
    plugin.warn(failure)


registry = Registry(
    release=lambda: installed.release(),
    is_started=lambda: hook.is_imported("torch_npu"),
    on_late_failure=_complain,
)

# A fork waits for a change in progress, so the child gets whole patches and a free lock.
os.register_at_fork(
    before=registry.lock.acquire,
    after_in_parent=registry.lock.release,
    after_in_child=registry.lock.release,
)


@contextlib.contextmanager
def _harmless_unless_locked() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if settings.lock_path():
            raise
        plugin.warn(f"could not turn on: {type(error).__name__}: {error}")


def import_torch_npu(run_torch_npu: Callable[[], None]) -> None:
    """Run torch_npu's code, and then turn on what the settings ask for.

    Drift from a lock fails before that code runs, as it cannot run twice in one process. Other
    packages' patches load after it, as they may import torch, which would import torch_npu.
    """
    with contextlib.ExitStack() as contexts:
        with _harmless_unless_locked():
            registry.patches = registry.patches or catalogue.built_in()
            registry.automatic = settings.automatic(registry.patches).requests
            contexts.enter_context(registry.importing("torch_npu"))
        run_torch_npu()
    with _harmless_unless_locked():
        _activate()


def _activate() -> None:
    registry.patches = catalogue.everything()
    chosen = settings.automatic(registry.patches)
    registry.automatic = chosen.requests
    registry.reconcile()
    statuses = registry.status(only_asked=True)
    log_active(statuses)
    atexit.register(_log_uses)

    asked = [statuses[name] for name, request in chosen.requests.items() if request]
    if chosen.lock:
        _require_all_of(asked)
    untested = {status.reason for status in asked if status.state == "untested"}
    failures = [
        f"{name}: {status.reason}"
        for name, status in statuses.items()
        if status.state == "failed" and catalogue.was_loaded(registry.patches[name])
    ]
    if complaints := [*chosen.complaints, *untested, *failures]:
        plugin.warn(" ".join(complaints))


def _require_all_of(locked: list[Status]) -> None:
    # An edit of a module that does not exist changes nothing that a job could notice.
    harmless = registry.missing_modules()
    lost = [
        f"{status.name}: {status.reason}"
        for status in locked
        if status.state in ("failed", "unavailable") and status.name not in harmless
    ]
    if lost:
        _complain(" ".join(lost))


def log_active(statuses: dict[str, Status]) -> None:
    _log.info("active patches: %s", ", ".join(gates.active(statuses)) or "none")


def _log_uses() -> None:
    counts = ", ".join(f"{name} {count}" for name, count in plugin.uses.most_common())
    _log.info("patches used: %s", counts or "none")
