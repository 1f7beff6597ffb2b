"""`torch.native_dropout`, whose mask torch_npu packs into bits.

The operator keeps its packed mask, which `dropout` and compiled graphs pass on to backward.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Replace
from npu_compat.helpers import torch


def native_dropout(input: Any, p: float, train: bool | None) -> Any:
    """Dropout, and a mask of booleans that says what was kept."""
    results = torch._C._VariableFunctions.native_dropout(input, p, train)
    if not isinstance(input, torch.Tensor) or results[1].dtype == torch.bool:
        return results
    dropped, bits = results
    # Backward reads the bits, so their order need not be known.
    kept = torch.ops.aten.native_dropout_backward(torch.ones_like(input), bits, 1 / (1 - p))
    return dropped, kept != 0


def edit() -> Replace:
    torch.jit._builtins._register_builtin(native_dropout, "aten::native_dropout")
    return Replace("torch:native_dropout", native_dropout)
