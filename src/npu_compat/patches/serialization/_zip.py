"""The one wrapper of `torch.serialization._save`, which writes a zip file's records."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import is_started, tiles

from . import _host, _reduce, _ties
from ._picklers import ReleaseStoragesMixin, with_mixin
from ._pinned_writer import PinnedSave, Writer, pickling_for
from ._switches import on


def _pinning_is_asked_for() -> bool:
    config = sys.modules.get("torch.utils.serialization.config")
    return bool(config and getattr(config.save, "use_pinned_memory_for_d2h", False))


def _mark_as_plain_rows(zip_file: Any) -> None:
    mark = str(tiles.MARK_VERSION)
    zip_file.write_record(f".{tiles.PLAIN_ROWS}", mark, len(mark))


def _with_ties(pickle_module: Any, save: Callable[[Any], Any]) -> Any:
    copies_each_tensor = on.save and not on.stock_form and _reduce.is_overridden()
    return _ties.save_with(pickle_module, save) if copies_each_tensor else save(pickle_module)


def _pickle_for_save_async(original: Function, obj: Any, pickle_module: Any, *args: Any) -> Any:
    return _with_ties(pickle_module, lambda module: original(obj, module, *args))


def _save(original: Function, obj: Any, zip_file: Any, pickle_module: Any, *args: Any) -> Any:
    if not is_started():
        return original(obj, zip_file, pickle_module, *args)
    is_pinned = _pinning_is_asked_for()
    # `pickle` leaves the data on the device, where those releases' own pinned save would raise.
    if is_pinned and (on.pinned or on.stock_form):
        return _save_pinned(original, obj, zip_file, pickle_module, *args)
    if on.save or on.stock_form:
        pickle_module = with_mixin(pickle_module, ReleaseStoragesMixin)
    reads_before = _host.private_reads
    result = _with_ties(pickle_module, lambda module: original(obj, zip_file, module, *args))
    # Another thread's read may count here too. This file has plain rows either way.
    if not is_pinned and _host.private_reads != reads_before:
        _mark_as_plain_rows(zip_file)
    return result


def _save_pinned(
    original: Function, obj: Any, zip_file: Any, pickle_module: Any, *args: Any
) -> Any:
    with contextlib.closing(PinnedSave(zip_file)) as save:
        result = original(obj, Writer(zip_file, save), pickling_for(save, pickle_module), *args)
        if save.records:
            record_use("pinned" if on.pinned else "pickle")
        if any(record.is_private for record in save.records.values()):
            _mark_as_plain_rows(zip_file)
    return result


EDIT = Wrap("torch.serialization:_save", _save)
SAVE_ASYNC_EDIT = Wrap("torch_npu.utils.serialization:_save", _pickle_for_save_async)
