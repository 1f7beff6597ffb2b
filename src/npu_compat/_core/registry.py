"""Installs and removes patches, so that what is on matches what is asked for."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import _npu_compat_hook as hook

from .. import plugin
from ..plugin import AttributeEdit, Edit, Kernel, Patch
from . import device, gates, targets
from .edits import InstalledEdit, remove_idle_stand_ins
from .gates import Request, Status
from .requests import Requests

if TYPE_CHECKING:
    from .takeover.points import InstalledKernel

#: By a patch's name, the error with which it failed.
Errors = dict[str, Exception]
#: The stage of a patch's `edits`. Each of its `edits_after` is a stage with its module's name.
_FIRST = ""


class _Snapshot(NamedTuple):
    """All that decides which patches should be on, as it stood at one moment."""

    requests: dict[str, Request]
    #: By a patch's name, why it could not be installed.
    failures: dict[str, str]


class _Installation:
    """One patch's edits: those that are made, and those that wait for an import or the device."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._waiting: list[AttributeEdit] = []
        self._kernels: list[Kernel] = []
        self._made: list[InstalledEdit | InstalledKernel] = []
        #: Those of `_stages_of` whose edits it has been given.
        self.stages: set[str] = set()
        self.has_met_the_device = False

    def add(self, stage: str, edits: list[Edit]) -> None:
        if stage not in self.stages:
            self.stages.add(stage)
            self._waiting += [edit for edit in edits if not isinstance(edit, Kernel)]
            kernels = [edit for edit in edits if isinstance(edit, Kernel)]
            if kernels and stage != _FIRST:
                raise TypeError("a Kernel belongs in `edits`, and not in `edits_after`")
            self._kernels += kernels

    def has_kernels(self) -> bool:
        return bool(self._kernels)

    def check_kernels(self) -> None:
        """A misspelt one fails its patch now, and not once the device starts."""
        for kernel in self._kernels:
            from .takeover import checks

            checks.operator_of(kernel)

    def make_kernels(self, from_the_table: list[Kernel]) -> None:
        if kernels := [*from_the_table, *self._kernels]:
            from .takeover import points  # Only such a job pays for the import.

            self._made += points.install(kernels, self._rank)
        self.has_met_the_device = True

    def make_those_that_are_due(self) -> None:
        edits, self._waiting = self._waiting, []
        for edit in edits:
            # torch is still running when it loads us, but it has defined most things by then.
            is_imported = hook.is_imported(targets.module_of(edit.target))
            if is_imported or targets.value_of(edit.target) is not targets.MISSING:
                self._made.append(InstalledEdit(edit, self._rank))
            else:
                self._waiting.append(edit)

    def awaited_modules(self) -> list[str]:
        return [targets.module_of(edit.target) for edit in self._waiting]

    def displaced_targets(self) -> list[str]:
        return [made.edit.target for made in self._made if made.is_displaced()]

    def undo(self) -> None:
        while self._made:
            self._made.pop().undo()


class Registry:
    """The patches of one process. No patch's own code runs under the lock, as it may import."""

    def __init__(
        self,
        release: Callable[[], str | None],
        is_started: Callable[[], bool],
        on_late_failure: Callable[[str], None] = plugin.warn,
    ) -> None:
        """`is_started` says whether torch_npu is imported. A late failure has no caller."""
        self.lock = threading.RLock()
        self.patches: Mapping[str, Patch] = {}
        #: What the settings turn on.
        self.automatic: Mapping[str, Request] = {}
        self._release = release
        self._is_started = is_started
        self._on_late_failure = on_late_failure
        self._requests = Requests()
        self._installed: dict[str, _Installation] = {}
        self._failures: dict[str, str] = {}
        self._device_start = device.Start(self._reconcile_late)

    def apply(self, names: list[str], request: Request, optional: Collection[str] = ()) -> None:
        """If a patch fails and is not optional, undo the whole call and raise."""
        with self.lock:
            before = self._requests.entries
            added = self._requests.add(names, request)
            for name in names:
                self._failures.pop(name, None)
                if name in self._installed and self._installed[name].displaced_targets():
                    self._remove(name)
        for name, error in self.reconcile().items():
            if name in optional or name not in names:
                plugin.warn(f"{name}: {_failure(error)}")
                continue
            with self.lock:
                self._requests.take_back(added, before)
            self.reconcile()
            raise error
        for name, reason in self.missing_modules().items():
            if name in names:
                plugin.warn(f"{name}: {reason}")

    def revert(self, names: list[str]) -> None:
        with self.lock:
            self._requests.add(names, Request.OFF)
            for name in names:
                self._failures.pop(name, None)
        self.reconcile()

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """What this thread asks for inside ends with the block, whatever else is open."""
        with self.lock:
            block = self._requests.open()
        try:
            yield
        finally:
            with self.lock:
                for name in self._requests.close(block):
                    self._failures.pop(name, None)
            self.reconcile()

    def status(self, only_asked: bool = False) -> dict[str, Status]:
        statuses = self._resolve(self._snapshot(), only_asked)
        problems = {**self._missing_modules(statuses), **self._displacements()}
        for name, status in statuses.items():
            state, reason = status.state, status.reason
            if name in problems:
                state, reason = "failed", problems[name]
            elif state == "active" and not self._is_started():
                state, reason = "pending", "It installs when torch_npu is imported."
            uses = plugin.uses[name]
            statuses[name] = dataclasses.replace(status, state=state, reason=reason, uses=uses)
        return statuses

    def missing_modules(self) -> dict[str, str]:
        """For each patch that waits for a module which does not exist, a sentence that says so."""
        return self._missing_modules(self._resolve(self._snapshot()))

    def _missing_modules(self, statuses: dict[str, Status]) -> dict[str, str]:
        if not self._is_started():
            return {}
        reasons = {}
        for name in gates.active(statuses):
            modules = _modules_named_by(self.patches[name])
            if installation := self._installed.get(name):
                modules.update(installation.awaited_modules())
            missing = sorted(module for module in modules if not targets.can_be_imported(module))
            if missing:
                reasons[name] = (
                    f"It waits for {', '.join(missing)}, which cannot be found; "
                    "check the spelling, or list the package in the patch's `packages`."
                )
        return reasons

    def _displacements(self) -> dict[str, str]:
        reasons = {}
        with self.lock:
            for name, installation in self._installed.items():
                if displaced := ", ".join(installation.displaced_targets()):
                    reasons[name] = f"Something else put back {displaced}; apply it again."
        return reasons

    def _snapshot(self) -> _Snapshot:
        with self.lock:
            requests = self._requests.over(self.automatic, self.patches)
            return _Snapshot(requests, dict(self._failures))

    def _resolve(self, snapshot: _Snapshot, only_asked: bool = True) -> dict[str, Status]:
        patches = self.patches
        if only_asked:  # A gate can be slow, and an import need not wait for those that stay off.
            asked = [name for name in patches if snapshot.requests.get(name)]
            relevant = gates.with_requirements(asked, patches)
            patches = {name: patch for name, patch in patches.items() if name in relevant}
        return gates.resolve(patches, self._release(), snapshot.requests, snapshot.failures)

    def reconcile(self) -> Errors:
        """Bring what is installed in line with the requests, and return the new failures.

        It loops for two reasons. Gates and `edits` run outside the lock, so another thread may
        have changed the requests meanwhile. And a patch that fails turns off those that require it.
        """
        errors: Errors = {}
        while True:
            snapshot = self._snapshot()
            wanted = gates.active(self._resolve(snapshot))
            edits = {name: self._edits_if_due(name, errors) for name in wanted}
            with self.lock:
                if snapshot != self._snapshot():
                    continue
                for name in reversed(list(self._installed)):
                    if name not in wanted:
                        self._remove(name)
                for name in wanted:
                    self._install(name, edits[name], errors)
            for name in wanted:
                self._install_kernels_if_due(name, errors)
            with self.lock:
                remove_idle_stand_ins()
                if points := sys.modules.get(f"{__package__}.takeover.points"):
                    points.remove_idle_kernels()
                if snapshot == self._snapshot():
                    return errors

    def _edits_if_due(self, name: str, errors: Errors) -> dict[str, list[Edit]]:
        """By each stage that is due, and is not installed yet."""
        patch, installation = self.patches[name], self._installed.get(name)
        installed = installation.stages if installation else set()
        try:
            for module in *_modules_named_by(patch), *patch.edits_after:
                hook.watch(module, self._import)
            is_due = patch.waits_for == "torch_npu" or hook.is_imported(patch.waits_for)
            if is_due and self._is_started():
                stages = _stages_of(patch)
                return {it: list(stages[it]()) for it in stages if it not in installed}
        except Exception as error:
            errors[name] = error
            self._fail(name, error)
        return {}

    def _install(self, name: str, edits: dict[str, list[Edit]], errors: Errors) -> None:
        if name not in self._installed:
            if _FIRST not in edits:
                return
            self._installed[name] = _Installation(list(self.patches).index(name))
        installation = self._installed[name]
        try:
            for stage, of_the_stage in edits.items():
                installation.add(stage, of_the_stage)
            installation.check_kernels()
            installation.make_those_that_are_due()
            for module in installation.awaited_modules():
                hook.watch(module, self._import)
        except Exception as error:
            errors[name] = error
            self._fail(name, error)

    def _install_kernels_if_due(self, name: str, errors: Errors) -> None:
        """They wait for the device, since a table needs to know the chip and the gate is built."""
        installation, mends = self._installed.get(name), self.patches[name].mends
        if not installation or installation.has_met_the_device:
            return
        try:
            if (mends or installation.has_kernels()) and self._device_start.has_happened():
                kernels = mends().kernels(name) if mends else []
                with self.lock:
                    is_wanted = self._installed.get(name) is installation
                    if is_wanted and not installation.has_met_the_device:
                        installation.make_kernels(kernels)
        except Exception as error:
            errors[name] = error
            self._fail(name, error)

    def _fail(self, name: str, error: Exception) -> None:
        with self.lock:
            self._remove(name)
            self._failures[name] = _failure(error)

    def _remove(self, name: str) -> None:
        if name in self._installed:
            self._installed.pop(name).undo()

    @contextlib.contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """The contexts that the active patches give to a module's import."""
        with contextlib.ExitStack() as stack:
            for name in gates.active(self._resolve(self._snapshot())):
                if module in self.patches[name].on_import:
                    try:
                        stack.enter_context(self.patches[name].on_import[module]())
                    except Exception as error:
                        self._fail(name, error)
                        self._on_late_failure(f"{name}: {_failure(error)}")
            yield

    def _import(self, module: str, run_module: Callable[[], None]) -> None:
        with self.importing(module):
            run_module()
        self._reconcile_late()

    def _reconcile_late(self) -> None:
        for name, error in self.reconcile().items():
            self._on_late_failure(f"{name}: {_failure(error)}")


def _stages_of(patch: Patch) -> dict[str, Callable[[], Iterable[Edit]]]:
    """Those that wait for no import any longer."""
    later = {module: it for module, it in patch.edits_after.items() if hook.is_imported(module)}
    return {_FIRST: patch.edits, **later}


def _modules_named_by(patch: Patch) -> set[str]:
    """The modules whose import the declaration waits for. `activation` sees to torch_npu's."""
    return {patch.waits_for, *patch.on_import} - {"torch_npu"}


def _failure(error: Exception) -> str:
    return f"It could not be installed ({type(error).__name__}: {error})."
