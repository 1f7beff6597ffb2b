"""The Python interface."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import _npu_compat_hook as hook

from ..plugin import warn
from . import catalogue, settings
from .activation import log_active, registry
from .errors import NpuCompatError
from .gates import Request, Status, active
from .names import Names, as_words, choose


def status() -> dict[str, Status]:
    """Say where each patch stands in this process."""
    registry.patches = catalogue.everything()
    if not hook.is_imported("torch_npu"):
        hook.add_finder()
        with contextlib.suppress(NpuCompatError):  # A bad lock fails the import, not this.
            registry.automatic = settings.automatic(registry.patches).requests
    return registry.status()


def apply(names: Names = None, *, force: bool = False) -> dict[str, Status]:
    """Turn patches on, beside those that are on already: all of them or, if one fails, none.

    `names` is an iterable or a comma-separated string; None is the default set, and "all" is
    every patch but `cuda`. `force` also turns on those that the release is not known to need.
    Another package's patch that fails gives only a warning, unless it is named.
    """
    named = as_words(names, "default")
    before = status()
    chosen = choose(named, registry.patches, to_turn_on=True)
    optional = [name for name in chosen if "." in name and name not in named]
    registry.apply(chosen, Request.FORCED if force else Request.ON, optional)
    return _report(before)


def revert(names: Names = None) -> dict[str, Status]:
    """Turn patches off, whether they are active or pending. None is every patch."""
    named = as_words(names, "all")
    before = status()
    registry.revert(choose(named, registry.patches))
    return _report(before)


@contextlib.contextmanager
def applied(names: Names = None, *, force: bool = False) -> Iterator[dict[str, Status]]:
    """Turn patches on for a `with` block. What is asked for in the block ends with it."""
    with registry.block():
        yield apply(names, force=force)


def _report(before: dict[str, Status]) -> dict[str, Status]:
    """Log what a call has changed, and return the new statuses."""
    after = registry.status()
    if active(after) != active(before):
        log_active(after)
    if after != before and settings.lock_path():
        warn(f"an explicit call changed the patches that {settings.lock_path()} pins.")
    return after
