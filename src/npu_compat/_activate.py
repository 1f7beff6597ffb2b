"""This process's registry, and what happens to it when torch_npu is imported."""

from __future__ import annotations

import logging
import os

import _npu_compat_hook as hook

from . import _installed, _settings
from ._errors import Problem
from ._patch import Status
from ._registry import Registry, World
from .patches import PATCHES

registry = Registry(PATCHES, lambda: World(_installed.release(), hook.torch_npu_is_ready))

# A fork waits for a change in progress, so the child gets whole patches and a free lock.
os.register_at_fork(
    before=registry.lock.acquire,
    after_in_parent=registry.lock.release,
    after_in_child=registry.lock.release,
)


def activate() -> None:
    settings = _settings.automatic()
    registry.activate(settings.wishes)
    statuses = registry.status()
    log_active(statuses)
    failures = [f"{name}: {it.reason}" for name, it in statuses.items() if it.state == "failed"]
    if failures and settings.lock:
        raise Problem(
            f"npu-compat cannot keep to {settings.lock}. {' '.join(failures)} "
            "Lock again without that patch, or unset NPU_COMPAT_LOCK."
        )
    asked = [statuses[name] for name in settings.wishes]
    untested = {it.reason for it in asked if it.state == "untested" and not settings.lock}
    if complaints := [*settings.complaints, *untested, *failures]:
        hook.warn(" ".join(complaints))


def active(statuses: dict[str, Status]) -> list[str]:
    return [name for name, status in statuses.items() if status.state == "active"]


def log_active(statuses: dict[str, Status]) -> None:
    names = ", ".join(active(statuses)) or "none"
    logging.getLogger("npu_compat").info("active patches: %s", names)
