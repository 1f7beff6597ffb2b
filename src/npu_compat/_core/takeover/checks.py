"""Finds what is misspelt in a `Kernel` edit, which would otherwise just never be reached."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import torch

from ... import conditions
from ...plugin import Kernel
from . import dispatch

if TYPE_CHECKING:
    from torch._ops import OpOverload


def operator_of(edit: Kernel) -> OpOverload:
    """It raises unless the operator exists, and has all that the condition names."""
    operator = dispatch.existing(edit.target)
    if edit.when is None:
        return operator
    if not isinstance(edit.when, conditions.Condition):
        raise TypeError(f"`when` is one of npu_compat.conditions, and not {edit.when!r}")
    parameters = [parameter.name for parameter in operator._schema.arguments]
    for atom in edit.when.atoms():
        for name in atom.arguments():
            if name not in parameters and not name.endswith("?"):
                raise AttributeError(f"{edit.target} has no {name!r}, only {', '.join(parameters)}")
        _check_names(atom)
    return operator


@functools.cache
def _check_names(atom: conditions.Condition) -> None:
    if isinstance(atom, conditions.Within):
        dispatch.existing(atom.operator)
    names = []
    if isinstance(atom, (conditions.Operand, conditions.DefaultDtype)):
        names = atom.dtypes.split()
    elif isinstance(atom, conditions.OneOf):
        names = [value for value in atom.values if isinstance(value, str)]
    for name in names:
        value = vars(torch).get(name)
        is_torchs = isinstance(value, (torch.dtype, torch.memory_format))
        # Another name for a dtype, such as "double", would hold in C++ and not in Python.
        is_spelt_right = is_torchs and conditions.name_of(value) == name
        if not is_spelt_right and name not in (*conditions.DTYPES, *conditions.REDUCTIONS):
            raise ValueError(f"{name!r} is no name such as 'float64', 'channels_last' or 'max'")
