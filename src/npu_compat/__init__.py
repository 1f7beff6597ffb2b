"""Reversible patches that make torch_npu behave like stock PyTorch.

PYTEST_DONT_REWRITE: pytest would warn where torch_npu was imported before it started.
"""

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
