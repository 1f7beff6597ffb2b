"""ATB, Ascend's library of operators for transformers, has no stand-in."""

from __future__ import annotations

import sys


def name_the_gap() -> None:
    """torch_npu keeps the error that loading ATB gave, and raises it for each of its operators."""
    loader = sys.modules.get("torch_npu.op_plugin.atb._atb_ops")
    if isinstance(error := getattr(loader, "NNAL_EX", None), OSError):
        message = "ATB, which has this operator, is not modelled by npu-compat's simulator"
        setattr(loader, "NNAL_EX", type(error)(message))  # noqa: B010
