"""Which calls a chip refuses, from the same data that the simulator checks them against.

callers.json says which overloads' kernels call each function of CANN's.
"""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from npu_compat import conditions
from npu_compat.conditions import (
    ALWAYS,
    ANY,
    FIRST,
    NEVER,
    Condition,
    DefaultDtype,
    Given,
    Longer,
    OneOf,
    Operand,
)
from npu_compat.helpers import chips
from npu_compat.helpers.mends import ByChip

#: The dtypes that are never an index or a mask, and that every other is promoted to.
WIDE = "float64 complex64 complex128"
#: A smaller number of dimensions in the data is a rule that stock torch has as well.
_FEWEST_DIMENSIONS = 6
#: Arguments whose dtypes say nothing of the values.
_MASKS = ("mask", "condition")


def _read_callers() -> dict[str, list[str]]:
    functions = defaultdict(list)
    listed = json.loads(Path(__file__).with_name("callers.json").read_bytes())
    for function, names in listed.items():
        for name in names.split():
            functions[name if "::" in name else f"aten::{name}"].append(function)
    return dict(functions)


#: By an overload as a row names it, the functions of which its kernel calls one.
_FUNCTIONS = _read_callers()
#: Every overload that the data may limit.
LIMITED = tuple(_FUNCTIONS)


def overloads_of(names: str) -> list[str]:
    """Those in LIMITED of these operators, in place too. A name may leave out "aten::"."""
    found = []
    for name in names.split():
        full_name = name if "::" in name else f"aten::{name}"
        if full_name not in _overloads_by_operator():
            raise LookupError(f"{full_name} is not in callers.json")
        found += _overloads_by_operator()[full_name]
    return found


@functools.cache
def _overloads_by_operator() -> dict[str, list[str]]:
    overloads = defaultdict(list)
    for overload in LIMITED:
        overloads[overload.removesuffix("?").partition(".")[0].removesuffix("_")].append(overload)
    return dict(overloads)


class Limits(NamedTuple):
    #: The dtypes that its result may not be asked to have.
    lacked: tuple[str, ...] = ()
    #: Those that the first operand may not have. It may be promoted before CANN sees it.
    lacked_first: tuple[str, ...] = ()
    #: Those that no operand may have. A later one may be an index or a mask.
    lacked_anywhere: tuple[str, ...] = ()
    most_dimensions: int = conditions.MOST_DIMENSIONS


def _lacked_by(arguments: list[dict[str, Any]], dtypes: Iterable[str]) -> set[str]:
    """Those of the dtypes that none of these arguments takes."""
    return {
        dtype
        for dtype in dtypes
        if arguments and not any(chips.takes(it, chips.cann_name_of(dtype)) for it in arguments)
    }


@functools.cache
def _limits_of_function(function: str, chip_name: str) -> Limits:
    chip = chips.read(chip_name)
    arguments = chip.operators.get(function, {}).get("arguments", [])
    listed = [it for it in arguments if {"takes", "lacks"} & set(it) and it["name"] not in _MASKS]
    inputs = [argument for argument in listed if argument["name"] != "out"]
    anywhere = _lacked_by(inputs, WIDE.split())
    # A floating result follows wide operands.
    results = [
        it for it in listed if it["name"] == "out" and "FLOAT" in it.get("takes", "").split()
    ]
    anywhere |= _lacked_by(results, WIDE.split())
    if chip.starts_in_jit_mode:
        anywhere |= _lacked_by(chip.operators["jit"]["arguments"], conditions.DTYPES)
    most = arguments[0].get("most_dimensions", 0) if arguments else 0
    most = most if most >= _FEWEST_DIMENSIONS else conditions.MOST_DIMENSIONS
    lacked, first = (_lacked_by(it[:1], conditions.DTYPES) | anywhere for it in (listed, inputs))
    if [argument["name"] for argument in listed] == ["self"] and "takes" in listed[0]:
        lacked = set()  # It makes any result of what it takes.
    return Limits(tuple(sorted(lacked)), tuple(sorted(first)), tuple(sorted(anywhere)), most)


def _common(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    first, *others = lists
    return tuple(dtype for dtype in first if all(dtype in other for other in others))


def limits_of(chip: chips.Chip, *functions: str) -> Limits:
    """A call counts as refused only if each of the functions that it may reach refuses it."""
    if not chip.operators:
        return Limits()
    each = [_limits_of_function(function, chip.name) for function in functions]
    if len(each) == 1:
        return each[0]
    return Limits(
        _common(limits.lacked for limits in each),
        _common(limits.lacked_first for limits in each),
        _common(limits.lacked_anywhere for limits in each),
        max(limits.most_dimensions for limits in each),
    )


def _limits_of_overload(overload: str, chip: chips.Chip) -> Limits:
    return limits_of(chip, *(_FUNCTIONS.get(overload) or _FUNCTIONS[f"{overload}?"]))


def on_the_npu(argument: str, dtypes: Iterable[str]) -> Condition:
    """The argument has one of these dtypes, of which there may be none."""
    return Operand(argument, " ".join(dtypes), traits="on_npu") if dtypes else NEVER


def has_more_dimensions(argument: str, most: int) -> Condition:
    has_a_limit = most < conditions.MOST_DIMENSIONS
    return Operand(argument, least_dimensions=most + 1) if has_a_limit else NEVER


@functools.cache
def _has_a_lacked_dtype(limits: Limits) -> Condition:
    lacked = limits.lacked
    refused = on_the_npu(FIRST, limits.lacked_first) | on_the_npu(ANY, limits.lacked_anywhere)
    if lacked:
        refused |= OneOf("dtype?", lacked)
    if set(lacked) - set(limits.lacked_first):
        refused |= on_the_npu("out?", lacked)
    if defaults := [it for it in lacked if it in (*conditions.FLOATS.split(), "float64")]:
        refused |= DefaultDtype(" ".join(defaults)) & ~Operand(FIRST) & ~Given("dtype?")
    return refused


def _dtype_is_refused(overload: str, chip: chips.Chip) -> Condition:
    return _has_a_lacked_dtype(_limits_of_overload(overload, chip))


def _dimensions_are_refused(overload: str, chip: chips.Chip) -> Condition:
    most = _limits_of_overload(overload, chip).most_dimensions
    if most == conditions.MOST_DIMENSIONS:
        return NEVER
    return has_more_dimensions(ANY, most) | Longer("size?", most)


def _has_whole_data(_: str, chip: chips.Chip) -> Condition:
    return ALWAYS if chip.operators and not chip.starts_in_jit_mode else NEVER


_ALL_FUNCTIONS = frozenset(function for listed in _FUNCTIONS.values() for function in listed)
DTYPE_IS_REFUSED = ByChip("the chip lacks the dtype", _dtype_is_refused, _ALL_FUNCTIONS)
TOO_MANY_DIMENSIONS = ByChip("it has too many dimensions", _dimensions_are_refused, _ALL_FUNCTIONS)
IS_REFUSED = DTYPE_IS_REFUSED | TOO_MANY_DIMENSIONS
#: For what torch_npu's own code refuses, but might not on a chip that we know less of.
ON_A_KNOWN_CHIP = ByChip("the chip's data is whole", _has_whole_data)
