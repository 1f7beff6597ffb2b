"""Decides whether a file's values are right, can be made right, or cannot be vouched for."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import torch

from .. import NpuCompatError
from ..helpers import formats, tiles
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
_UNKNOWN_WIDTH = (
    "the file does not say whether its tiles are {widths} wide. Packed int4 weights have 8, and a "
    "plain npu_format_cast gives 16. Convert with --untile WIDTH."
)
_MAYBE_MISREAD = (
    "the device cast it from int32 tiles as it was saved. If it holds packed int4 weights, that "
    "cast may have scrambled it. Such a file looks the same as a good one."
)
_UNKNOWN_LAYOUT = "its bytes may be in the device's {} layout, which cannot be undone here."
_SKIPPED = "its values are all zeros, as the file was saved under skip_data and never filled."

#: How a file's storages were written, as far as their padding shows.
Evidence = Literal["raw", "rows", "none"]


class Layout(NamedTuple):
    """How to untile a storage."""

    tiling: tiles.Tiling
    element_size: int


class _Private(NamedTuple):
    """A saved storage that was in a private format."""

    format: tiles.SavedFormat
    element_size: int
    elements: int

    @property
    def layouts(self) -> list[Layout]:
        tilings = self.format.tilings(self.element_size, self.elements)
        return [Layout(tiling, self.element_size) for tiling in tilings]

    @property
    def has_size_of_rows(self) -> bool:
        return self.elements == math.prod(self.format.shape)

    @property
    def evidence(self) -> Evidence:
        if self.layouts and not self.has_size_of_rows:
            return "raw"
        if self.format.has_tiles and self.has_size_of_rows and not self.layouts:
            return "rows"
        return "none"


class Finding(NamedTuple):
    """What is wrong with one tensor."""

    name: str
    record: Record
    problem: str
    is_suspect: bool = False
    #: Each layout that its storage may be in, the usual one first.
    layouts: tuple[Layout, ...] = ()
    #: Whether it may be in rows already, so that untiling needs the user's word.
    may_be_right: bool = False

    def repair(self, untile: bool | int) -> Layout | None:
        if not self.layouts or (self.may_be_right and not untile):
            return None
        if len(self.layouts) == 1:
            return self.layouts[0]
        if not _is_a_width(untile):
            unknown = _UNKNOWN_WIDTH.format(widths=_widths(self.layouts))
            raise NpuCompatError(f"{self.name} cannot be repaired: {unknown}")
        return self._of_width(untile)

    def is_still_in_doubt(self, untile: bool | int) -> bool:
        return self.is_suspect and self.repair(untile) is None

    def _of_width(self, width: int) -> Layout:
        for layout in self.layouts:
            if layout.tiling.width == width:
                return layout
        raise NpuCompatError(
            f"the tiles of {self.name} are {_widths(self.layouts)} wide, not {width}"
        )


def _is_a_width(untile: bool | int) -> bool:
    return untile not in (False, True)


def _widths(layouts: tuple[Layout, ...]) -> str:
    return " or ".join(map(str, sorted(layout.tiling.width for layout in layouts)))


class Findings(NamedTuple):
    kind: str
    written_by: str
    opens_in_stock_torch: bool
    needs_repair: bool
    tensors: list[Finding]

    def repairs(self, untile: bool | int) -> dict[Record, Layout]:
        layouts = {finding.record: finding.repair(untile) for finding in self.tensors}
        return {record: layout for record, layout in layouts.items() if layout}

    def verdict(self) -> Literal["sound", "repairable", "suspect"]:
        if any(finding.is_suspect for finding in self.tensors):
            return "suspect"
        return "repairable" if self.tensors or self.needs_repair else "sound"

    def report(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict(),
            "format": self.kind,
            "written_by": self.written_by,
            "opens_in_stock_torch": self.opens_in_stock_torch,
            "tensors": {finding.name: finding.problem for finding in self.tensors},
        }


def _private(tensor: SavedTensor) -> _Private | None:
    """The size of an element is found from the storage's, as a view may have another dtype."""
    saved_format = tiles.saved_format(tensor.metadata)
    if saved_format is None:
        return None
    record = tensor.record
    sizes = [size for size in (record.dtype.itemsize, 1, 2, 4, 8) if record.size % size == 0]
    guesses = [_Private(saved_format, size, record.size // size) for size in sizes]
    fitting = [guess for guess in guesses if guess.has_size_of_rows or guess.layouts]
    return (fitting or guesses)[0]


def _evidence(tensors: list[SavedTensor]) -> Evidence:
    """Tiles keep their padding and rows lack it. A pinned save raises for a padded tensor."""
    unmarked = [_private(tensor) for tensor in tensors if not tensor.record.archive.mark]
    seen = {private.evidence for private in unmarked if private}
    if "raw" in seen:
        return "raw"
    return "rows" if "rows" in seen else "none"


def _may_have_been_misread(tensor: SavedTensor, private: _Private | None) -> bool:
    """Whether rows may have come from the device's cast of tiles that it cannot cast."""
    record = tensor.record
    if record.dtype is not torch.int32 or record.archive.mark >= tiles.MARK_VERSION:
        return False
    if private is None:
        return tensor.npu_format == formats.FRACTAL_NZ
    return private.format.name == "FRACTAL_NZ" and private.format.width != tiles.usual_width(4)


def _finding(tensor: SavedTensor, archive: Archive, evidence: Evidence) -> Finding | None:
    name, record, private = tensor.name or "an unnamed tensor", tensor.record, _private(tensor)
    is_marked = bool(record.archive.mark)
    if private and not is_marked and record.archive.kind == "legacy":
        # A pickle's storages are nested legacy files. Only those could npu-compat 0.1 put in rows.
        is_raw = record.archive is archive or evidence == "raw"
        if finding := _finding_of_raw_bytes(name, record, private, is_raw, evidence):
            return finding
        if is_raw:
            return None
    if _may_have_been_misread(tensor, private):
        return Finding(name, record, _MAYBE_MISREAD, is_suspect=True)
    if private and not is_marked and record.archive.can_be_pinned and evidence == "none":
        return Finding(name, record, _MAYBE_PINNED, is_suspect=True)
    if tensor.needs_torch_npu:
        return Finding(name, record, _NEEDS_TORCH_NPU)
    return None


def _finding_of_raw_bytes(
    name: str, record: Record, private: _Private, is_raw: bool, evidence: Evidence
) -> Finding | None:
    """For a storage whose bytes may be as they lay on the device. `is_raw` says that they are."""
    layouts = tuple(private.layouts)
    if not layouts:
        if private.evidence == "rows" or private.elements <= 1:
            return None
        return Finding(name, record, _UNKNOWN_LAYOUT.format(private.format.name), is_suspect=True)
    if all(layout.tiling.is_same_as_rows for layout in layouts):
        return None
    if not is_raw and evidence == "rows":
        return None
    problems = [_TILED if is_raw else _MAYBE_TILED]
    if len(layouts) > 1:
        problems.append(f"Also, {_UNKNOWN_WIDTH.format(widths=_widths(layouts))}")
    is_suspect = not is_raw or len(layouts) > 1
    return Finding(name, record, " ".join(problems), is_suspect, layouts, may_be_right=not is_raw)


def judge(archive: Archive, outline: Outline) -> Findings:
    if archive.lacks_its_values():
        names = {tensor.record: tensor.name for tensor in outline.tensors}
        findings = [
            Finding(names.get(record) or "a storage", record, _SKIPPED, is_suspect=True)
            for record in archive.all_records()
        ]
    else:
        evidence = _evidence(outline.tensors)
        candidates = [_finding(tensor, archive, evidence) for tensor in outline.tensors]
        findings = [finding for finding in candidates if finding]
    on_npu = [record for record in archive.all_records() if record.location.startswith("npu")]
    needs_npu = (
        outline.names_an_npu
        or any(name.startswith("torch_npu.") for name in outline.names)
        # A pickled storage takes no map_location.
        or any(record.archive is not archive for record in on_npu)
    )
    return Findings(
        kind=archive.kind,
        written_by=_writer(archive, outline, has_npu_storage=bool(on_npu)),
        opens_in_stock_torch=not needs_npu,
        needs_repair=_names.NPU_REBUILD in outline.names,
        tensors=findings,
    )


def _writer(archive: Archive, outline: Outline, has_npu_storage: bool) -> str:
    if _names.NPU_REBUILD in outline.names:
        return "torch_npu 2.7.1 or 2.8.0"
    if any(part.mark for part in (archive, *archive.nested)):
        return "torch_npu with npu-compat"
    if has_npu_storage:
        return "torch_npu 2.7.1 or later" if archive.can_be_pinned else "torch_npu"
    return "safetensors" if archive.kind == "safetensors" else "torch, with no NPU tensor"
