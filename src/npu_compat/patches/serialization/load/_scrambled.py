"""Legacy files and pickles in which an unpatched process has put tiles, where rows should be."""

from __future__ import annotations

import functools
import math
import pickle
from typing import Any

from npu_compat import Function, record_use, warn
from npu_compat.helpers import storages, tiles, torch

from ._call import thread

#: Set on a pickled storage whose bytes may be a device's, as they lay there.
RAW = "_npu_compat_raw"


def set_metadata(original: Function, tensor: torch.Tensor, metadata: dict[str, bool]) -> Any:
    """The metadata is the first that a reader learns of a tensor's format."""
    saved_format = tiles.saved_format(metadata)
    if saved_format and _is_repaired(tensor, saved_format):
        metadata = {key: value for key, value in metadata.items() if not tiles.is_format_key(key)}
    return original(tensor, metadata)


def _is_repaired(tensor: torch.Tensor, saved_format: tiles.SavedFormat) -> bool:
    """Whether it is left in plain rows. Tiles are undone now, or once the file has been read."""
    storage, call = tensor.untyped_storage(), thread.call
    is_in_a_file = bool(call and call.may_hold_tiles)
    if not is_in_a_file and not hasattr(storage, RAW):
        return False
    elements = storage.nbytes() // tensor.element_size()
    if not saved_format.could_be_raw(tensor.element_size(), elements):
        return is_in_a_file  # It is in rows, and a cast would come before they are read.
    holds = f"this {'legacy file' if is_in_a_file else 'pickle'} holds a {saved_format.name} tensor"
    advice = "Run `npu-compat checkpoint inspect` on it."
    # Without padding, a right pickle from npu-compat 0.1 differs from this only in its values.
    if not is_in_a_file and elements <= math.prod(saved_format.shape):
        warn(f"{holds} that is scrambled, unless npu-compat 0.1 wrote it. {advice}")
        return False
    tilings = saved_format.tilings(tensor.element_size(), elements)
    if len(tilings) != 1:
        raise pickle.UnpicklingError(f"{holds} that was scrambled as it was saved. {advice}")
    record_use("load")
    repair = functools.partial(_untile, tensor.detach(), tilings[0])
    if call and is_in_a_file:
        call.late_repairs[storage._cdata] = repair
    else:
        repair()
        delattr(storage, RAW)
    return True


def _untile(tensor: torch.Tensor, tiling: tiles.Tiling) -> None:
    carrier = getattr(torch, f"int{8 * tensor.element_size()}")
    stored = storages.view_as(tensor, carrier, [tiling.elements], [1])
    rows = tiling.untile(stored.cpu()).clone()
    stored[: rows.numel()].copy_(rows)
