"""One call of `torch.load`: what it was asked, how it maps its file, and how it fails."""

from __future__ import annotations

import functools
import inspect
import mmap
import os
import pickle
import sys
import threading
from typing import Any

from npu_compat import Function, record_use, warn
from npu_compat.helpers import torch


class Call:
    """What the wrappers inside one `torch.load` need to know of it."""

    #: The file's name, until the file is mapped.
    path: str | None = None
    map_location: Any = None
    #: In a legacy file, each (tensor, source) to copy once the storages are filled.
    late_copies: list[tuple[Any, Any]] | None = None
    #: Whether it is a legacy file that is not marked as plain rows.
    may_hold_tiles = False

    def __init__(self) -> None:
        #: By a saved storage's identity: that storage, and a tensor over all of it on its device.
        self.moved: dict[int, tuple[Any, torch.Tensor]] = {}
        #: In a legacy file, by a storage's identity: how to untile it once it is filled.
        self.late_repairs: dict[int, Function] = {}


class _Thread(threading.local):
    call: Call | None = None


thread = _Thread()


def load(original: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    call, outer_call = Call(), thread.call
    callers_error = sys.exc_info()[1]  # It may be loading inside an `except` block.
    if isinstance(f, str) or hasattr(type(f), "__fspath__"):  # Quicker than asking os.PathLike.
        f = os.fsdecode(f)
        call.path = f
    try:
        thread.call = call
        return original(f, *args, **kwargs)
    except pickle.UnpicklingError as error:
        hidden = error.__context__
        # torch_npu words every RuntimeError as a refusal. Before torch 2.5, a refusal is one too.
        is_disguised = isinstance(hidden, RuntimeError) and hidden is not callers_error
        if not is_disguised or torch.__version__ < "2.5":
            raise
        record_use("load")
        revealed = _revealed(hidden)
        del hidden
    finally:
        thread.call = outer_call
        call.moved.clear()  # An error's traceback holds this frame.
    try:  # Outside the `except` block, so that the false refusal is not shown as its context.
        raise revealed
    finally:
        del revealed  # The traceback holds this frame.


def _revealed(hidden: Any) -> Exception:
    kind: Any = type(hidden)
    revealed = _also_unpickling_error(kind)(*hidden.args)
    revealed.__traceback__ = hidden.__traceback__
    revealed.__cause__ = hidden.__cause__
    return revealed


@functools.cache
def _also_unpickling_error(kind: type[Exception]) -> type[Exception]:
    """Whoever catches the `UnpicklingError` that torch_npu raises must still catch this."""
    members = {"__module__": kind.__module__, "__reduce__": lambda error: (kind, error.args)}
    return type(kind.__name__, (kind, pickle.UnpicklingError), members)


def note_map_location(original: Function, map_location: Any) -> Any:
    """torch_npu calls this first, after any wrapper has rewritten "cuda" in the arguments."""
    if thread.call:
        thread.call.map_location = map_location
    return original(map_location)


def load_zip(original: Function, *args: Any, **kwargs: Any) -> Any:
    """torch_npu has mapped the file privately. Map it again if sharing was asked for."""
    call = thread.call
    if call is None or call.path is None:
        return original(*args, **kwargs)
    path = call.path
    call.path = None
    if not _wants_shared_mapping():
        return original(*args, **kwargs)
    bound = inspect.signature(torch.serialization._load).bind(*args, **kwargs)
    if bound.arguments.get("overall_storage") is not None:
        _map_shared(path, bound.arguments)
    return original(*bound.args, **bound.kwargs)


def _map_shared(path: str, arguments: dict[str, Any]) -> None:
    record_use("load")
    try:
        size = os.path.getsize(path)
        arguments["overall_storage"] = torch.UntypedStorage.from_file(path, True, size)
    except RuntimeError as error:
        warn(f"writes will not reach {path}, as MAP_SHARED failed: {error}")


def on_its_device(original: Function, tensor: torch.Tensor, metadata: dict[str, bool]) -> Any:
    """Older releases restore a format on the current device's stream, which nothing waits for."""
    if tensor.device.type != "npu":
        return original(tensor, metadata)
    with torch.npu.device(tensor.device):
        return original(tensor, metadata)


def _wants_shared_mapping() -> bool:
    get_options = getattr(torch.serialization, "get_default_mmap_options", None)
    return get_options is not None and get_options() == mmap.MAP_SHARED
