"""Which operator a message is about, and whether the `operators` patch mends its refusal."""

from __future__ import annotations

import re

from ..helpers import chips, mends
from .logs import Sighting

_TORCH_OPERATOR = re.compile(r"\b(?:aten|npu|c10d|torchvision)::\w+")
_CANN_FUNCTION = re.compile(r"\b(aclnn\w+?)(?:GetWorkspaceSize)?\b")
_REFUSED_DTYPE = re.compile(r"not implemented for DT_(\w+)")
#: The data names no function that refuses one of these where stock torch takes it.
_USUAL_DTYPES = ("FLOAT", "FLOAT16", "BF16")


def operator_in(sighting: Sighting) -> str | None:
    """torch's name for it if the line has that, or else CANN's."""
    named = _TORCH_OPERATOR.search(sighting.line)
    return named[0] if named else _function_near(sighting)


def dtype_in(sighting: Sighting) -> str | None:
    cann_name = _cann_dtype_in(sighting)
    return cann_name and chips.torch_name_of(cann_name)


def is_mended(sighting: Sighting) -> bool:
    """It is, as far as the message shows."""
    if (operator_in(sighting) or "").startswith("npu::"):
        return False
    dtype, function = _cann_dtype_in(sighting), _function_near(sighting)
    if function is None:
        return dtype not in _USUAL_DTYPES
    # A log does not say which chip it is from.
    table, known = mends.tables()["operators"], map(chips.read, chips.names())
    return any(table.mends_refusal("operators", function, dtype, chip) for chip in known)


def _cann_dtype_in(sighting: Sighting) -> str | None:
    named = _REFUSED_DTYPE.search(sighting.line)
    return named[1].replace("BFLOAT16", "BF16") if named else None


def _function_near(sighting: Sighting) -> str | None:
    """torch_npu names it in the line itself, a little before CANN's words, or after them."""
    lines_before = reversed(sighting.own_lines_before()[-6:])
    for line in sighting.line, *lines_before, *sighting.own_lines_after()[:12]:
        if named := _CANN_FUNCTION.search(line):
            return named[1]
    return None
