"""The one wrapper of `torch.serialization._save`, which writes a zip file's records."""

from __future__ import annotations

import sys
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers.modules import is_started
from npu_compat.helpers.tiles import PLAIN_ROWS

from . import _host, _staging
from ._picklers import ReleaseStoragesMixin, with_mixin
from ._switches import on


def _pinning_is_asked_for() -> bool:
    config = sys.modules.get("torch.utils.serialization.config")
    return bool(config and getattr(config.save, "use_pinned_memory_for_d2h", False))


def _save(original: Function, obj: Any, zip_file: Any, pickle_module: Any, *args: Any) -> Any:
    if not is_started():
        return original(obj, zip_file, pickle_module, *args)
    pins, casts_before = _pinning_is_asked_for(), _host.private_reads
    # `pickle` leaves the data on the device, where those releases' own pinned save would raise.
    if pins and (on.pinned or on.stock_form):
        with _staging.Writer(zip_file) as writer:
            result = original(obj, writer, writer.pickling_with(pickle_module), *args)
            has_private_format = any(it.is_private for it in writer.records.values())
            if writer.records:
                record_use("pinned" if on.pinned else "pickle")
    else:
        if on.save or on.stock_form:
            pickle_module = with_mixin(pickle_module, ReleaseStoragesMixin)
        result = original(obj, zip_file, pickle_module, *args)
        # Another thread's read may count here too. This file has plain rows either way.
        has_private_format = not pins and _host.private_reads != casts_before
    if has_private_format:
        zip_file.write_record(f".{PLAIN_ROWS}", "1", 1)
    return result


EDIT = Wrap("torch.serialization:_save", _save)
