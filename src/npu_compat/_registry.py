"""Which patches are on, and why."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from . import _edits
from ._patch import Patch, Status, Wish


class World(NamedTuple):
    """The torch_npu of this process. It is looked at before locking, as looking may import."""

    release: str | None
    is_imported: Callable[[], bool]


class Registry:
    def __init__(self, patches: Iterable[Patch], look: Callable[[], World]) -> None:
        self.lock = threading.RLock()
        self._patches = {patch.name: patch for patch in patches}
        self._look = look
        self._automatic: Mapping[str, Wish] = {}
        self._explicit: dict[str, Wish] = {}
        self._installed: dict[str, list[_edits.Edit]] = {}
        self._failures: dict[str, str] = {}

    def expect(self, automatic: Mapping[str, Wish]) -> None:
        """Note what would turn on by itself, if torch_npu has yet to be imported."""
        world = self._look()
        with self.lock:
            if not world.is_imported():
                self._automatic = automatic

    def activate(self, automatic: Mapping[str, Wish]) -> None:
        """Install what is asked for, one by one. A patch that fails shows in `status`."""
        _edits.prepare()
        world = self._look()
        with self.lock:
            self._automatic = automatic
            self._settle_each(self._patches, world)

    def apply(self, names: list[str], wish: Wish) -> None:
        _edits.prepare()
        world = self._look()
        with self.lock:
            before, on_before = dict(self._explicit), set(self._installed)
            self._explicit.update({name: max(wish, self._wish(name)) for name in names})
            try:
                for name in names:
                    self._settle(name, world)
            except BaseException:
                self._explicit = before
                for name in self._installed.keys() - on_before:
                    self._remove(name)
                raise

    def revert(self, names: list[str]) -> None:
        with self.lock:
            for name in names:
                self._explicit[name] = Wish.OFF
                self._failures.pop(name, None)
                self._remove(name)

    @contextlib.contextmanager
    def restoring(self) -> Iterator[None]:
        with self.lock:
            before = dict(self._explicit)
        try:
            yield
        finally:
            world = self._look()
            with self.lock:
                self._explicit, now = before, self._explicit
                changed = [name for name in self._patches if before.get(name) != now.get(name)]
                self._settle_each(changed, world)

    def status(self) -> dict[str, Status]:
        world = self._look()
        with self.lock:
            return {name: self._status(name, world) for name in self._patches}

    def _wish(self, name: str) -> Wish:
        return self._explicit.get(name, self._automatic.get(name, Wish.OFF))

    def _status(self, name: str, world: World) -> Status:
        patch = self._patches[name]
        if name in self._failures:
            return patch.status("failed", self._failures[name])
        if displaced := self._displaced(name):
            return patch.status("failed", f"Something else put back {displaced}; apply it again.")
        status = patch.decide(world.release, self._wish(name))
        if status.state == "active" and name not in self._installed:
            return patch.status("pending", "It installs when torch_npu is imported.")
        return status

    def _displaced(self, name: str) -> str:
        edits = self._installed.get(name, ())
        return ", ".join(edit.wrap.target for edit in edits if edit.is_displaced())

    def _settle_each(self, names: Iterable[str], world: World) -> None:
        for name in names:
            with contextlib.suppress(Exception):  # _install has noted it.
                self._settle(name, world)

    def _settle(self, name: str, world: World) -> None:
        """Install or remove a patch, so that it matches what is asked for."""
        wanted = self._patches[name].decide(world.release, self._wish(name)).state == "active"
        self._failures.pop(name, None)
        if not wanted or self._displaced(name):
            self._remove(name)
        if wanted and world.is_imported() and name not in self._installed:
            self._install(name)

    def _install(self, name: str) -> None:
        edits = self._installed[name] = []
        try:
            for wrap in self._patches[name].edits():
                edits.append(_edits.Edit(wrap))
        except BaseException as error:
            self._remove(name)
            self._failures[name] = f"It could not be installed ({type(error).__name__}: {error})."
            raise

    def _remove(self, name: str) -> None:
        for edit in reversed(self._installed.pop(name, [])):
            edit.undo()
        _edits.sweep()
