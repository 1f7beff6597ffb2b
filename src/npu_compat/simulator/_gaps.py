"""The gaps for which torch_npu's own error would blame the user's installation."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..helpers import torch

_IS_NOT_MODELLED = "is not modelled by npu-compat's simulator"


def not_modelled(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} {_IS_NOT_MODELLED}")


def name_them() -> None:
    _name_atb()
    _name_ipc_events()


def _name_atb() -> None:
    """torch_npu keeps the error that loading ATB gave, and raises it for each of its operators."""
    loader: Any = sys.modules.get("torch_npu.op_plugin.atb._atb_ops")
    if isinstance(getattr(loader, "NNAL_EX", None), OSError):
        loader.NNAL_EX = OSError(f"ATB, which has this operator, {_IS_NOT_MODELLED}")


def _name_ipc_events() -> None:
    """Their functions must stay missing, as torch_npu would otherwise use them to share tensors."""
    make_event = torch.npu.Event.__new__

    @functools.wraps(make_event)
    def make_or_name_the_gap(*args: Any, **kwargs: Any) -> Any:
        try:
            return make_event(*args, **kwargs)
        except RuntimeError as error:
            if "IPC Event" in str(error):
                raise not_modelled("an event for other processes") from None
            raise

    if hasattr(torch.npu.Event, "ipc_handle"):
        torch.npu.Event.__new__ = staticmethod(make_or_name_the_gap)
