"""Reversible patches that make torch_npu behave like stock PyTorch."""

from ._api import applied, apply, revert, status
from ._patch import Status

__all__ = ["Status", "applied", "apply", "revert", "status"]
