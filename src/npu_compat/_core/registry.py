"""Installs and removes patches, so that what is on matches what is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Collection, Iterator, Mapping

import _npu_compat_hook as hook

from .. import plugin
from ..plugin import Edit, Patch
from . import gates, points
from .gates import Request, Status
from .requests import Requests


class _Installation:
    def __init__(self, rank: int, edits: list[Edit]) -> None:
        self._rank, self._waiting = rank, edits
        self._made: list[points.Installed] = []

    def advance(self) -> list[str]:
        """Make the edits whose modules are imported, and name the modules of the others."""
        edits, self._waiting = self._waiting, []
        for edit in edits:
            if hook.is_imported(edit.target.split(":")[0]) or points.is_defined(edit):
                self._made.append(points.Installed(edit, self._rank))
            else:
                self._waiting.append(edit)
        return [it.target.split(":")[0] for it in self._waiting]

    def displaced(self) -> list[str]:
        return [it.edit.target for it in self._made if it.is_displaced()]

    def undo(self) -> None:
        while self._made:
            self._made.pop().undo()


class Registry:
    """No patch's own code runs under the lock, as an import there could deadlock."""

    def __init__(
        self,
        release: Callable[[], str | None],
        is_started: Callable[[], bool],
        on_late_failure: Callable[[str], None] = plugin.warn,
    ) -> None:
        self.lock = threading.RLock()
        self.patches: Mapping[str, Patch] = {}
        #: What the settings turn on.
        self.automatic: Mapping[str, Request] = {}
        self._release, self._is_started = release, is_started
        self._on_late_failure = on_late_failure
        self._requests = Requests()
        self._installed: dict[str, _Installation] = {}
        self._failures: dict[str, str] = {}

    def apply(self, names: list[str], request: Request, optional: Collection[str] = ()) -> None:
        """If a patch fails and is not optional, undo the whole call and raise."""
        with self.lock:
            before = self._requests.entries
            self._requests.add(names, request)
            added = [it for it in self._requests.entries if it not in before]
            for name in names:
                self._failures.pop(name, None)
                if name in self._installed and self._installed[name].displaced():
                    self._remove(name)
        for name, error in self.settle().items():
            if name in optional or name not in names:
                plugin.warn(f"{name}: {_failure(error)}")
                continue
            with self.lock:
                later = [it for it in self._requests.entries if it not in [*before, *added]]
                self._requests.entries = [*before, *later]
            self.settle()
            raise error

    def revert(self, names: list[str]) -> None:
        with self.lock:
            self._requests.add(names, Request.OFF)
            for name in names:
                self._failures.pop(name, None)
        self.settle()

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """What this thread asks for inside ends with the block, whatever else is open."""
        with self.lock:
            block = self._requests.open()
        try:
            yield
        finally:
            with self.lock:
                for entry in self._requests.entries:
                    if entry.block is block:
                        self._failures.pop(entry.name, None)
                self._requests.close(block)
            self.settle()

    def status(self, only_asked: bool = False) -> dict[str, Status]:
        statuses, _ = self._resolve(only_asked)
        with self.lock:
            displaced = {name: it.displaced() for name, it in self._installed.items()}
        for name, it in statuses.items():
            state, reason = it.state, it.reason
            if targets := ", ".join(displaced.get(name, ())):
                state, reason = "failed", f"Something else put back {targets}; apply it again."
            elif state == "active" and not self._is_started():
                state, reason = "pending", "It installs when torch_npu is imported."
            uses = plugin.uses[name]
            statuses[name] = dataclasses.replace(it, state=state, reason=reason, uses=uses)
        return statuses

    def _asked(self) -> tuple[dict[str, Request], dict[str, str]]:
        with self.lock:
            return self._requests.over(self.automatic), dict(self._failures)

    def _resolve(self, only_asked: bool = True) -> tuple[dict[str, Status], object]:
        """A gate can be slow, so an import does not wait for those of patches that stay off."""
        asked, patches = self._asked(), self.patches
        if only_asked:
            names = [name for name in patches if asked[0].get(name)]
            for name in names:  # It grows.
                names += [it for it in patches[name].requires if it in patches and it not in names]
            patches = {name: it for name, it in patches.items() if name in names}
        return gates.resolve(patches, self._release(), *asked), asked

    def settle(self) -> dict[str, Exception]:
        """Bring what is installed in line, and return the errors of the patches that failed."""
        errors: dict[str, Exception] = {}
        while True:
            statuses, asked = self._resolve()
            wanted = [name for name, it in statuses.items() if it.state == "active"]
            edits = {name: self._edits_of(name, errors) for name in wanted}
            with self.lock:
                if asked != self._asked():
                    continue
                for name in reversed([it for it in self._installed if it not in wanted]):
                    self._remove(name)
                for name in wanted:
                    self._install(name, edits[name], errors)
                points.sweep()
                if asked == self._asked():
                    return errors

    def _edits_of(self, name: str, errors: dict[str, Exception]) -> list[Edit] | None:
        patch = self.patches[name]
        try:
            for module in {patch.waits_for, *patch.on_import} - {"torch_npu"}:
                hook.watch(module, self._import)
            is_due = patch.waits_for == "torch_npu" or hook.is_imported(patch.waits_for)
            if name not in self._installed and is_due and self._is_started():
                return list(patch.edits())
        except Exception as error:
            self._fail(name, error, errors)
        return None

    def _install(self, name: str, edits: list[Edit] | None, errors: dict[str, Exception]) -> None:
        if edits is not None and name not in self._installed:
            self._installed[name] = _Installation(list(self.patches).index(name), edits)
        try:
            for module in self._installed[name].advance() if name in self._installed else ():
                hook.watch(module, self._import)
        except Exception as error:
            self._fail(name, error, errors)

    def _fail(self, name: str, error: Exception, errors: dict[str, Exception]) -> None:
        with self.lock:
            self._remove(name)
            self._failures[name], errors[name] = _failure(error), error

    def _remove(self, name: str) -> None:
        if name in self._installed:
            self._installed.pop(name).undo()

    @contextlib.contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """The contexts that the patches which are asked for give to a module's import."""
        with contextlib.ExitStack() as stack:
            for name, status in self._resolve()[0].items():
                if status.state == "active" and module in self.patches[name].on_import:
                    try:
                        stack.enter_context(self.patches[name].on_import[module]())
                    except Exception as error:
                        self._fail(name, error, {})
                        self._on_late_failure(f"{name}: {_failure(error)}")
            yield

    def _import(self, module: str, execute: Callable[[], None]) -> None:
        with self.importing(module):
            execute()
        for name, error in self.settle().items():
            self._on_late_failure(f"{name}: {_failure(error)}")


def _failure(error: Exception) -> str:
    return f"It could not be installed ({type(error).__name__}: {error})."
