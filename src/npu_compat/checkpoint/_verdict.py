"""Decides whether a file's values are right, can be made right, or cannot be vouched for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..helpers import tiles
from . import _names
from ._archive import Archive, Record
from ._outline import Outline, SavedTensor

_NEEDS_TORCH_NPU = "its values are right, but only torch_npu can rebuild it."
_TILED = "its values are in tiles, where rows should be."
_MAYBE_PINNED = (
    "if it was saved with use_pinned_memory_for_d2h and no `pinned` patch, half or more of its "
    "values are gone. Such a file looks the same as a good one."
)
_MAYBE_TILED = (
    "it is in tiles if torch_npu pickled it unpatched, and right if npu-compat 0.1 did. The two "
    "look the same; if you know that it was unpatched, convert with --untile."
)
_UNKNOWN_LAYOUT = "its bytes may be in the device's {} layout, which cannot be undone here."


class Layout(NamedTuple):
    tiling: tiles.Tiling
    element_size: int


class Finding(NamedTuple):
    name: str
    record: Record
    problem: str
    is_suspect: bool = False
    #: How to untile it, if that would, or might, repair it.
    layout: Layout | None = None


class Findings(NamedTuple):
    kind: str
    written_by: str
    opens_in_stock_torch: bool
    needs_repair: bool
    tensors: list[Finding]

    def repairs(self, untile: bool) -> dict[Record, Layout]:
        return {
            it.record: it.layout
            for it in self.tensors
            if it.layout and (untile or not it.is_suspect)
        }

    def report(self) -> dict[str, Any]:
        verdict = "repairable" if self.tensors or self.needs_repair else "sound"
        return {
            "verdict": "suspect" if any(it.is_suspect for it in self.tensors) else verdict,
            "format": self.kind,
            "written_by": self.written_by,
            "opens_in_stock_torch": self.opens_in_stock_torch,
            "tensors": {it.name: it.problem for it in self.tensors},
        }


def _layout_of(tensor: SavedTensor) -> Layout | None:
    """The size of an element is found from the storage's, as a view may have another dtype."""
    layouts = []
    for size in tensor.record.dtype.itemsize, 1, 2, 4, 8:
        if (tiling := tiles.tiling_of(tensor.metadata, size)) is None:
            return None
        if tensor.record.size in (
            size * math.prod(it) for it in (tiling.shape, tiling.tiled_shape)
        ):
            return Layout(tiling, size)
        layouts.append(Layout(tiling._replace(tiled_shape=()), size))
    return layouts[0]


def _is_in_tiles(record: Record, layout: Layout) -> bool:
    return layout.tiling.could_be_tiles(record.size // layout.element_size)


def judge(archive: Archive, outline: Outline) -> Findings:
    layouts = {it: _layout_of(it) for it in outline.tensors if not it.record.archive.has_plain_rows}
    private = {it: layout for it, layout in layouts.items() if layout}
    # Padding shows how a file was written. A pinned save raises on it, and tiles keep it.
    padded = [
        _is_in_tiles(it.record, layout) for it, layout in private.items() if layout.tiling.is_padded
    ]

    def finding(tensor: SavedTensor) -> Finding | None:
        about, layout = (tensor.name or "an unnamed tensor", tensor.record), private.get(tensor)
        if layout is None:
            return Finding(*about, _NEEDS_TORCH_NPU) if tensor.needs_torch_npu else None
        if tensor.record.archive.kind == "zip":
            is_doubtful = tensor.record.archive.can_be_pinned and not padded
            return Finding(*about, _MAYBE_PINNED, True) if is_doubtful else None
        if not _is_in_tiles(tensor.record, layout):
            return None
        if not layout.tiling.tiled_shape:
            return Finding(*about, _UNKNOWN_LAYOUT.format(layout.tiling.format), True)
        if tensor.record.archive is archive or any(padded):
            return Finding(*about, _TILED, layout=layout)
        return None if padded else Finding(*about, _MAYBE_TILED, True, layout)

    found = [it for it in map(finding, outline.tensors) if it]
    on_npu = [it for it in archive.all_records() if it.location.startswith("npu")]
    # A pickled storage takes no map_location.
    needs_npu = outline.names_an_npu or any(it.archive is not archive for it in on_npu)
    needs_npu = needs_npu or any(it.startswith("torch_npu.") for it in outline.names)
    writer = _writer(archive, outline, bool(on_npu))
    return Findings(archive.kind, writer, not needs_npu, _names.NPU_REBUILD in outline.names, found)


def _writer(archive: Archive, outline: Outline, has_npu_storage: bool) -> str:
    if _names.NPU_REBUILD in outline.names:
        return "torch_npu 2.7.1 or 2.8.0"
    if any(it.has_plain_rows for it in (archive, *archive.nested)):
        return "torch_npu with npu-compat"
    if has_npu_storage:
        return "torch_npu" + " 2.7.1 or later" * archive.can_be_pinned
    return "safetensors" if archive.kind == "safetensors" else "torch, with no NPU tensor"
