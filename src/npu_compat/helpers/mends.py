"""A table of mends: each row says which calls of which operators it takes, why, and how.

The patch, a simulator's report, `explain` and docs/mends.md all read the same rows. To declare and
to ask need no torch.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._core import catalogue, gates, installed
from .._core.takeover import dispatch
from ..conditions import ALWAYS, DTYPES, NEVER, Call, Condition, any_of
from ..plugin import Function, Kernel, record_use
from . import chips, kernels
from ._modules import torch

if TYPE_CHECKING:
    from torch._ops import OpOverload

_Declared = TypeVar("_Declared", bound=Function)
#: Every release has kernels for far more of a table's operators than this.
_LEAST_SHARE_FOUND = 0.25


class Fault(Enum):
    WRONG = "wrong result"
    REFUSED = "refusal"
    ON_THE_CPU = "fallback to the CPU"


WRONG, REFUSED, ON_THE_CPU = Fault


@dataclass(frozen=True)
class ByChip(Condition):
    """A condition that comes from the data of whichever chip has been started."""

    words: str
    #: Called with an overload's name and the chip.
    condition_for: Callable[[str, chips.Chip], Condition]
    #: The functions of CANN's or HCCL's whose refusals it stands for.
    functions: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return self.words


class Mend(NamedTuple):
    """One row. Of those that take a call, any may serve it, so their order is only for speed."""

    #: Overloads, such as "aten::mm.out". One that some releases lack ends in "?", and "npu::*"
    #: stands for all of that namespace.
    operators: tuple[str, ...]
    when: Condition
    fault: Fault
    #: Called with the overload, the original kernel and the call's arguments. It gives
    #: NotImplemented to leave the call to the next row, or else to the original.
    wrapper: Function
    #: What it does, in a line.
    summary: str
    #: The releases with the fault, as a specifier.
    releases: str = ""
    #: One of a built-in patch's reproducers. The row is left out where the survey saw that pass.
    shown_by: Callable[[], None] | None = None
    above_autograd: bool = False
    #: True for the overloads for which torch_npu has a kernel, False for the rest, None for all.
    with_kernel: bool | None = True
    #: It is slow, so it is tried after every other row.
    is_last_resort: bool = False
    #: Of the calls that it takes, those that a report lists as wrong while the patch is off. A
    #: wrong shape or dtype needs no listing here, as the simulator sees that for itself.
    reported_if: Condition = ALWAYS

    def is_for(self, patch: str, release: str) -> bool:
        name = self.shown_by and f"{patch}.{self.shown_by.__name__}"
        is_sound = name is not None and gates.surveyed(name, release) is False
        return not is_sound and gates.matches(release, self.releases)

    def condition_for(self, overload: str, chip: chips.Chip) -> Condition:
        def resolve(atom: Condition) -> Condition:
            return atom.condition_for(overload, chip) if isinstance(atom, ByChip) else atom

        return self.when.replacing(resolve)


#: A row, with its condition for one overload on one chip.
_Choice = tuple[Condition, Mend]


class Table:
    def __init__(self, *parts: Table) -> None:
        self.rows: list[Mend] = [row for part in parts for row in part.rows]
        self._kernels: dict[tuple[str, str], list[Kernel]] = {}

    def wrapper(
        self, operators: str | Iterable[str], when: Condition, fault: Fault, **options: Any
    ) -> Callable[[_Declared], _Declared]:
        """Declare a function as a row's `wrapper`. Its docstring's first line is the summary.

        `operators` may leave out "aten::". The options are the other fields of `Mend`.
        """
        names = operators.split() if isinstance(operators, str) else operators
        overloads = tuple(name if "::" in name else f"aten::{name}" for name in names)

        def declare(function: _Declared) -> _Declared:
            summary = (function.__doc__ or "").partition("\n")[0]
            self.rows.append(Mend(overloads, when, fault, function, summary, **options))
            return function

        return declare

    def formula(
        self, operators: str | Iterable[str], when: Condition, fault: Fault, **options: Any
    ) -> Callable[[_Declared], _Declared]:
        """The same, for a function that returns new tensors, and so serves `out=` and in place too.

        It gets the overload that returns new tensors, and then the call's arguments.
        """

        def declare(function: _Declared) -> _Declared:
            @functools.wraps(function)
            def serve(operator: OpOverload, _: Function, /, *args: Any, **kwargs: Any) -> Any:
                with kernels.plainly():
                    args = kernels.with_tensors(operator, args)
                    return kernels.by_formula(function, operator, args, kwargs)

            self.wrapper(operators, when, fault, **options)(serve)
            return function

        return declare

    def composition(
        self, operators: str | Iterable[str], when: Condition, fault: Fault, **options: Any
    ) -> None:
        """Declare a row whose calls are composed of other operators, as stock torch has it."""
        self.wrapper(operators, when, fault, **options)(_as_composed)

    def new_result(
        self, operators: str | Iterable[str], when: Condition, fault: Fault, **options: Any
    ) -> None:
        """Declare a row whose calls are computed without `out=`, and then copied there."""
        self.formula(operators, when, fault, **options)(_without_out)

    def rows_for(self, patch: str) -> list[Mend]:
        """Those whose fault the installed release may have, in the order that they are tried."""
        release = installed.release() or ""
        rows = [row for row in self.rows if not release or row.is_for(patch, release)]
        return sorted(rows, key=lambda row: row.is_last_resort)

    def rows_that_take(self, patch: str, overload: str, call: Call, chip: chips.Chip) -> list[Mend]:
        return [
            row
            for row in self.rows_for(patch)
            if (overload in row.operators or f"{overload}?" in row.operators)
            and _suits_the_kernel(row, overload)
            and row.condition_for(overload, chip).holds(call)
        ]

    def mends_refusal(self, patch: str, function: str, dtype: str | None, chip: chips.Chip) -> bool:
        """Whether it mends CANN's or HCCL's refusal of this dtype, or else of dimensions."""
        atoms = [atom for row in self.rows_for(patch) for atom in row.when.atoms()]
        if not any(isinstance(atom, ByChip) and function in atom.functions for atom in atoms):
            return False
        if dtype is not None:
            return chips.torch_name_of(dtype) in DTYPES and chip.refuses(function, dtype)
        arguments = chip.operators.get(function, {}).get("arguments", [])
        return any("most_dimensions" in argument for argument in arguments)

    def kernels(self, patch: str, chip: chips.Chip | None = None) -> list[Kernel]:
        """An edit for each overload that needs one on this chip, or else on the started one."""
        chip = chip or chips.started()
        if (patch, chip.name) not in self._kernels:
            self._kernels[patch, chip.name] = [
                _kernel_for(patch, overload, above_autograd, choices)
                for (overload, above_autograd), choices in self._choices(patch, chip).items()
            ]
        return self._kernels[patch, chip.name]

    def _choices(self, patch: str, chip: chips.Chip) -> dict[tuple[str, bool], list[_Choice]]:
        """By an overload, and whether it is taken above autograd."""
        choices: dict[tuple[str, bool], list[_Choice]] = defaultdict(list)
        is_found = {}
        for row in self.rows_for(patch):
            for overload in _those_that_exist(row.operators):
                is_suited = _suits_the_kernel(row, overload)
                if row.with_kernel:
                    is_found[overload] = is_suited
                if is_suited and (condition := row.condition_for(overload, chip)) != NEVER:
                    choices[overload, row.above_autograd].append((condition, row))
        found = sum(is_found.values())
        if found < _LEAST_SHARE_FOUND * len(is_found):
            raise LookupError(
                f"it found torch_npu's kernels for {found} of {len(is_found)} overloads"
            )
        return choices


def _as_composed(operator: OpOverload, _: Function, /, *args: Any, **kwargs: Any) -> Any:
    """As stock torch composes it."""
    return kernels.as_composed(operator, *args, **kwargs)


def _without_out(operator: OpOverload, /, *args: Any, **options: Any) -> Any:
    """The result is copied to `out`."""
    return operator(*args, **options)


def tables() -> dict[str, Table]:
    """By the name of each patch that has one, whether or not it is on."""
    found = {}
    for name, patch in catalogue.everything().items():
        if patch.mends:
            with contextlib.suppress(Exception):  # Such a patch fails, and says why, if it is on.
                found[name] = patch.mends()
    return found


@functools.cache
def _those_that_exist(names: tuple[str, ...]) -> list[str]:
    """It raises for one that is missing and has no question mark."""
    found = []
    for name in names:
        if name.endswith("*"):
            found += [
                it for it in torch._C._dispatch_get_all_op_names() if it.startswith(name[:-1])
            ]
        elif not name.endswith("?") or kernels.overload_of(name[:-1]):
            found.append(dispatch.existing(name.removesuffix("?")).name())
    return found


def _suits_the_kernel(row: Mend, overload: str) -> bool:
    return row.with_kernel in (None, kernels.has_torch_npus_kernel(overload))


def _kernel_for(patch: str, overload: str, above_autograd: bool, choices: list[_Choice]) -> Kernel:
    operator = dispatch.existing(overload)

    def by_the_first_row_that_suits(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        call = kernels.call_of(operator, args, kwargs)
        for condition, row in choices:
            with torch._C.DisableTorchFunction():
                is_taken = condition.holds(call)
            result = (
                row.wrapper(operator, original, *args, **kwargs) if is_taken else NotImplemented
            )
            if result is not NotImplemented:
                record_use(patch)
                return result
        return original(*args, **kwargs)

    when = any_of(*(condition for condition, _ in choices))
    return Kernel(overload, by_the_first_row_that_suits, above_autograd, when)
