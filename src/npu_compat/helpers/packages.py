"""The versions of installed packages, found without importing them."""

import functools
import importlib.util
import os

from .._core.installed import required_version_of, version_of

__all__ = ["has_triton_ascend", "required_version_of", "version_of"]


@functools.cache
def has_triton_ascend() -> bool:
    """A build from source may have Triton's own name, and then only its back end shows it."""
    if version_of("triton_ascend") is not None:
        return True
    triton = importlib.util.find_spec("triton")
    folders = (triton and triton.submodule_search_locations) or []
    return any(os.path.isdir(os.path.join(folder, "backends", "ascend")) for folder in folders)
