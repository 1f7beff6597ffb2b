"""One call of `torch.load`: what it was asked, how it maps its file, and how it fails."""

from __future__ import annotations

import mmap
import os
import pickle
import sys
import threading
from typing import Any

import _npu_compat_hook as hook

from ..._edits import Function
from .._torch import torch


class Call:
    #: The file's name, until the file is mapped.
    path: str | None = None
    map_location: Any = None
    #: In a legacy file, each (tensor, source) to copy once the storages are filled.
    late_copies: list[tuple[Any, Any]] | None = None


class _Thread(threading.local):
    call: Call | None = None


thread = _Thread()


def load(original: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    outer, call, handled = thread.call, Call(), sys.exc_info()[1]
    if isinstance(f, (str, os.PathLike)):
        f = call.path = os.fspath(f)
    try:
        thread.call = call
        return original(f, *args, **kwargs)
    except pickle.UnpicklingError as error:
        hidden = error.__context__
        if hidden is handled or not _is_no_refusal(hidden):
            raise
    finally:
        thread.call = outer
    try:
        raise hidden  # type: ignore[misc]
    finally:
        del hidden  # The traceback holds this frame.


def _is_no_refusal(error: BaseException | None) -> bool:
    """Before torch 2.5, weights_only refuses a file with a RuntimeError too."""
    return isinstance(error, RuntimeError) and torch.__version__ >= "2.5"


def note_map_location(original: Function, map_location: Any) -> Any:
    """torch_npu calls this first, after any wrapper has rewritten "cuda" in the arguments."""
    if thread.call:
        thread.call.map_location = map_location
    return original(map_location)


def load_zip(original: Function, *args: Any, **kwargs: Any) -> Any:
    if call := thread.call:
        path, call.path = call.path, None
        if path and kwargs.get("overall_storage") is not None and _wants_shared_mapping():
            try:
                shared = torch.UntypedStorage.from_file(path, True, os.path.getsize(path))
                kwargs["overall_storage"] = shared
            except RuntimeError as error:
                hook.warn(f"writes will not reach {path}, as MAP_SHARED failed: {error}")
    return original(*args, **kwargs)


def on_its_device(original: Function, tensor: Any, metadata: dict[str, bool]) -> Any:
    """Older releases restore a format on the current device's stream, which nothing waits for."""
    if tensor.device.type != "npu":
        return original(tensor, metadata)
    with torch.npu.device(tensor.device):
        return original(tensor, metadata)


def _wants_shared_mapping() -> bool:
    get_options = getattr(torch.serialization, "get_default_mmap_options", None)
    return get_options is not None and get_options() == mmap.MAP_SHARED
