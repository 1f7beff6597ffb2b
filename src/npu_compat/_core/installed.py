"""Which packages are installed, found without importing them."""

from __future__ import annotations

import importlib.metadata
import sys

from .errors import NpuCompatError


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def version_in_use(package: str) -> str | None:
    """The version that this process has imported, or would import."""
    imported = getattr(sys.modules.get(package), "__version__", None)
    return str(imported) if imported else version_of(package)


def release() -> str | None:
    return version_in_use("torch_npu")


def required_version_of(package: str) -> str:
    version = version_of(package)
    if version is None:
        raise NpuCompatError(f"{package} is not installed for {sys.executable}")
    return version


def public(version: str) -> str:
    """2.7.1+cpu on x86 and 2.7.1 on Arm are the same release."""
    return version.split("+")[0]


def mismatch(torch: str | None, torch_npu: str | None) -> str | None:
    """What is wrong, if the two are of different lines."""
    if not torch or not torch_npu or torch.split(".")[:2] == torch_npu.split(".")[:2]:
        return None
    line = ".".join(torch_npu.split(".")[:2])
    return f"torch_npu {torch_npu} is built for torch {line}, and this is torch {torch}"
