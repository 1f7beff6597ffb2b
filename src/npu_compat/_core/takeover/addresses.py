"""Finds the C++ objects behind torch's Python ones, for ctypes."""

from __future__ import annotations

import ctypes


def word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def address_of(bound: object) -> int:
    """That of the C++ object which pybind11 has bound. It keeps it after Python's own header."""
    return word_at(id(bound) + object.__basicsize__)
