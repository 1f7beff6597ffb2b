"""Reversible patches that make torch_npu behave like stock PyTorch."""

from ._core.api import applied, apply, revert, status
from ._core.errors import NpuCompatError
from ._core.gates import Status
from ._version import __version__
from .plugin import Add, NotApplicable, Patch, Replace, Wrap, record_use

__all__ = [
    "Add",
    "NotApplicable",
    "NpuCompatError",
    "Patch",
    "Replace",
    "Status",
    "Wrap",
    "__version__",
    "applied",
    "apply",
    "record_use",
    "revert",
    "status",
]
