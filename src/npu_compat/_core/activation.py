"""This process's registry, and what happens to it when torch_npu is imported."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
from collections.abc import Callable, Iterator

import _npu_compat_hook as hook

from .. import plugin
from . import catalogue, installed, settings
from .errors import NpuCompatError
from .gates import Status
from .registry import Registry

_log = logging.getLogger("npu_compat")


def _complain(failure: str) -> None:
    if path := settings.lock_path():
        way_out = "Lock again without that patch, or unset NPU_COMPAT_LOCK."
        raise NpuCompatError(f"npu-compat cannot keep to {path}. {failure} {way_out}")
    plugin.warn(failure)


registry = Registry(lambda: installed.release(), lambda: hook.is_imported("torch_npu"), _complain)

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


def import_torch_npu(execute: Callable[[], None]) -> None:
    with contextlib.ExitStack() as contexts:
        # Drift fails first, as torch_npu cannot be imported twice in one process. Other packages'
        # patches load last, as they may import torch, which would import torch_npu.
        with _harmless_unless_locked():
            registry.patches = registry.patches or catalogue.built_in()
            registry.automatic = settings.automatic(registry.patches).requests
            contexts.enter_context(registry.importing("torch_npu"))
        execute()
    with _harmless_unless_locked():
        _activate()


def _activate() -> None:
    registry.patches = catalogue.everything()
    chosen = settings.automatic(registry.patches)
    registry.automatic = chosen.requests
    registry.settle()
    statuses = registry.status(only_asked=True)
    log_active(statuses)
    atexit.register(_log_uses)
    asked = [statuses[name] for name, request in chosen.requests.items() if request]
    broken = [it for it in statuses.values() if it.state == "failed"]
    # The catalogue has warned of those that could not be loaded.
    failures = [f"{it.name}: {it.reason}" for it in broken if registry.patches[it.name].fault]
    if chosen.lock:
        lost = [it for it in asked if it.state in ("failed", "unavailable")]
        if lost:
            _complain(" ".join(f"{it.name}: {it.reason}" for it in lost))
    untested = {it.reason for it in asked if it.state == "untested"}
    if complaints := [*chosen.complaints, *untested, *failures]:
        plugin.warn(" ".join(complaints))


def active(statuses: dict[str, Status]) -> list[str]:
    return [name for name, status in statuses.items() if status.state == "active"]


def log_active(statuses: dict[str, Status]) -> None:
    _log.info("active patches: %s", ", ".join(active(statuses)) or "none")


def _log_uses() -> None:
    counts = ", ".join(f"{name} {count}" for name, count in plugin.uses.most_common())
    _log.info("patches used: %s", counts or "none")
