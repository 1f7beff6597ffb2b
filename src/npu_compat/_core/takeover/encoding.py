"""A condition on one operator, in the words that gate.cpp reads."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch

from ... import conditions
from ...conditions import Condition
from .reductions import is_reduction

if TYPE_CHECKING:
    from torch._ops import OpOverload

_EVERY_DTYPE = 2**64 - 1
_NO_POSITION = -1


@functools.cache
def _number_of(name: str) -> int | None:
    """torch's number for a dtype or a memory format, or None if this torch lacks it."""
    value = getattr(torch, name, None)
    if not isinstance(value, (torch.dtype, torch.memory_format)):
        return None
    return int(torch.ops.aten.add.int(value, 0))  # TorchScript takes either for its number.


@functools.cache
def _bits_of(dtypes: str) -> int:
    numbers = {_number_of(name) for name in dtypes.split()}
    return sum(1 << number for number in numbers if number is not None)


def _counted(items: Iterable[object]) -> str:
    words = [str(item) for item in items]
    return " ".join([str(len(words)), *words])


class Screen(NamedTuple):
    """A condition can hold only if some tensor has one of the dtypes, or so many dimensions."""

    dtypes: int = 0
    #: With 0, it says nothing.
    least_dimensions: int = conditions.MOST_DIMENSIONS + 1


def _screen_for(condition: Condition) -> Screen:
    says_nothing = Screen(least_dimensions=0)
    if isinstance(condition, conditions.Operand):
        if condition.dtypes:
            return Screen(_bits_of(condition.dtypes))
        return Screen(least_dimensions=condition.least_dimensions)
    if isinstance(condition, conditions.AllOf):  # That of any part will do.
        screens = map(_screen_for, condition.parts)
        return next((screen for screen in screens if screen.least_dimensions), says_nothing)
    if isinstance(condition, conditions.AnyOf):
        dtypes, least_dimensions = Screen()
        for screen in map(_screen_for, condition.parts):
            dtypes |= screen.dtypes
            least_dimensions = min(least_dimensions, screen.least_dimensions)
        return Screen(dtypes, least_dimensions)
    return says_nothing


class Encoder:
    def __init__(self, operator: OpOverload, marks: Mapping[str, int]) -> None:
        """`marks` has the bit of each operator that a condition may ask about."""
        self._parameters = operator._schema.arguments
        self._positions = {it.name: position for position, it in enumerate(self._parameters)}
        self._marks = marks

    def encode(self, condition: Condition) -> tuple[str, Screen]:
        """What asks about an argument that the operator lacks is left out, for speed."""

        def if_it_can_hold(atom: Condition) -> Condition:
            is_absent = any(self._position(name) is None for name in atom.arguments())
            return conditions.NEVER if is_absent else atom

        pruned = condition.replacing(if_it_can_hold)
        return self._words(pruned), _screen_for(pruned)

    def _words(self, condition: Condition) -> str:
        if isinstance(condition, conditions.AnyOf):
            return f"any {_counted(map(self._words, condition.parts))}"
        if isinstance(condition, conditions.AllOf):
            return f"all {_counted(map(self._words, condition.parts))}"
        if isinstance(condition, conditions.Not):
            return f"not {self._words(condition.part)}"
        if isinstance(condition, conditions.Operand):
            return self._operand(condition)
        if isinstance(condition, conditions.Given):
            return f"given {self._position(condition.argument)}"
        if isinstance(condition, conditions.OneOf):
            return self._one_of(condition)
        if isinstance(condition, conditions.Fractional):
            return f"fractional {self._position(condition.argument)}"
        if isinstance(condition, conditions.Longer):
            return f"longer {self._position(condition.argument)} {condition.length}"
        if isinstance(condition, conditions.Size):
            return self._size(condition)
        if isinstance(condition, conditions.Wider):
            wide, narrow = map(self._position, condition.arguments())
            return f"larger_size {wide} -1 {narrow} -1"
        if isinstance(condition, conditions.DefaultDtype):
            return f"default_dtype {_bits_of(condition.dtypes)}"
        if isinstance(condition, conditions.Deterministic):
            return "deterministic"
        if isinstance(condition, conditions.Within):
            return f"within {self._marks[condition.operator]}"
        raise TypeError(f"{type(condition).__name__} is not one of npu_compat.conditions")

    def _position(self, argument: str) -> int | None:
        return self._positions.get(argument.removesuffix("?"))

    @functools.cached_property
    def _tensor_positions(self) -> list[int]:
        return [place for place, it in enumerate(self._parameters) if "Tensor" in str(it.type)]

    def _operand(self, operand: conditions.Operand) -> str:
        positions: Iterable[int | None] = [self._position(operand.argument)]
        if operand.argument == conditions.FIRST:
            positions = self._tensor_positions
        elif operand.argument == conditions.ANY:
            positions = [it for it in self._tensor_positions if not self._parameters[it].is_out]
        fields = [
            _counted(positions),
            int(operand.argument == conditions.FIRST),
            _bits_of(operand.dtypes) if operand.dtypes else _EVERY_DTYPE,
            operand.least_dimensions,
            operand.most_dimensions,
            _counted(operand.traits.split()),
        ]
        return " ".join(["operand", *map(str, fields)])

    def _one_of(self, one_of: conditions.OneOf) -> str:
        position = self._positions[one_of.argument.removesuffix("?")]
        if is_reduction(self._parameters[position]):
            reductions = (conditions.REDUCTIONS.index(name) for name in one_of.values)
            return f"reduction {position} {_counted(reductions)}"
        numbers = [_number_of(it) if isinstance(it, str) else float(it) for it in one_of.values]
        return f"number {position} {_counted(it for it in numbers if it is not None)}"

    def _size(self, size: conditions.Size) -> str:
        if isinstance(size.equals, int):
            wanted = f"{_NO_POSITION} {size.equals}"
        else:
            wanted = f"{self._position(size.equals[0])} {size.equals[1]}"
        return f"same_size {self._position(size.argument)} {size.axis} {wanted}"
