"""Compiles C++ against the installed torch, once for all processes, into the user's cache."""

from .._core.compiling import cache_for, folder_of, once, options_for_torch, run, torch_library

__all__ = ["cache_for", "folder_of", "once", "options_for_torch", "run", "torch_library"]
