"""Reads the `reduce_op` that a collective's kernel is given, which Python gets only in a box.

A recent torch tells the kind of reduction. The rest is read through ctypes, by the Itanium C++ ABI.
"""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from ...conditions import REDUCTIONS
from .addresses import address_of, word_at

_IVALUE_BYTES = 16


class _Box(ctypes.Structure):
    """A `c10::ivalue::Object`. Its one slot points to the `ReduceOp`."""

    _fields_ = (
        ("virtual_table", ctypes.c_size_t),
        ("reference_counts", ctypes.c_uint64),
        ("type", ctypes.c_size_t * 8),
        ("first_slot", ctypes.c_size_t),
        ("end_of_the_slots", ctypes.c_size_t),
    )


class _Fields(ctypes.Structure):
    _fields_ = (("number", ctypes.c_uint8), ("supplement", ctypes.c_size_t))


class _ReduceOp(ctypes.Structure):
    _fields_ = (
        ("virtual_table", ctypes.c_size_t),
        ("reference_counts", ctypes.c_uint64),
        ("fields", _Fields),
    )


def is_reduction(parameter: torch.Argument) -> bool:
    return str(parameter.type).endswith("c10d.ReduceOp")


def _fields_in(boxed: torch.ScriptObject) -> Any:
    box = _Box.from_address(word_at(address_of(boxed)))
    if box.end_of_the_slots - box.first_slot != _IVALUE_BYTES:
        raise NotImplementedError(f"npu-compat cannot read a ReduceOp of torch {torch.__version__}")
    return _ReduceOp.from_address(word_at(box.first_slot)).fields


def reduction_of(boxed: torch.ScriptObject) -> str:
    """One of REDUCTIONS."""
    number: int = boxed.op() if boxed._has_method("op") else _fields_in(boxed).number
    return REDUCTIONS[number]


def factor_of(boxed: torch.ScriptObject) -> Any:
    """That of a "premul_sum". Only a `ReduceOp` of Python's will say, so one borrows the fields."""
    borrower = torch.distributed.ReduceOp(torch.distributed.ReduceOp.SUM)
    own = _ReduceOp.from_address(address_of(borrower))
    try:
        own.fields = _fields_in(boxed)
        return borrower.__getstate__()[1]
    finally:
        own.fields = _Fields()
