"""Which torch and torch_npu are installed, found without importing them."""

from __future__ import annotations

import sys

from ._errors import Problem


def version_of(package: str) -> str | None:
    import importlib_metadata  # Slow to import, and activation mostly does without it.

    try:
        return importlib_metadata.version(package)
    except importlib_metadata.PackageNotFoundError:
        return None


def release() -> str | None:
    """The version of the torch_npu that this process has imported, or would import."""
    imported = getattr(sys.modules.get("torch_npu"), "__version__", None)
    return str(imported) if imported else version_of("torch_npu")


def required_version_of(package: str) -> str:
    version = version_of(package)
    if version is None:
        raise Problem(f"{package} is not installed for {sys.executable}")
    return version
