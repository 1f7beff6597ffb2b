"""The Python interface."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import _npu_compat_hook as hook

from . import _names, _settings
from ._activate import active, log_active, registry
from ._errors import Problem
from ._names import Names
from ._patch import Status, Wish


def status() -> dict[str, Status]:
    """Say where each patch stands in this process."""
    if not hook.torch_npu_is_ready():
        hook.watch()
        with contextlib.suppress(Problem):  # A bad lock fails the import of torch_npu, not this.
            registry.expect(_settings.automatic().wishes)
    return registry.status()


def apply(names: Names = None, *, force: bool = False) -> dict[str, Status]:
    """Turn patches on, beside those that are on already: all of them or, if one fails, none.

    `names` is an iterable or a comma-separated string; None is the default set, and "all" is
    every patch. `force` also turns on those that the release is not known to need.
    """
    chosen, before = _names.parse(names, _names.DEFAULT), status()
    registry.apply(chosen, Wish.FORCED if force else Wish.ON)
    return _report(before)


def revert(names: Names = None) -> dict[str, Status]:
    """Turn patches off, whether they are active or pending. None is every patch."""
    chosen, before = _names.parse(names, _names.ALL), status()
    registry.revert(chosen)
    return _report(before)


@contextlib.contextmanager
def applied(names: Names = None, *, force: bool = False) -> Iterator[dict[str, Status]]:
    """Turn patches on for a `with` block, and put back the earlier state when it ends."""
    with registry.restoring():
        yield apply(names, force=force)


def _report(before: dict[str, Status]) -> dict[str, Status]:
    after = registry.status()
    if active(after) != active(before):
        log_active(after)
    if after != before and _settings.lock_path():
        hook.warn(f"an explicit call changed the patches that {_settings.lock_path()} pins.")
    return after
