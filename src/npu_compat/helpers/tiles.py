"""FRACTAL_NZ's tiles, and what a saved tensor's metadata says of them.

FRACTAL_NZ pads each matrix to whole tiles, which are 16 rows high, and stores one column of tiles
after another. torch_npu saves a storage's descriptor in keys such as "npu_format_/FRACTAL_NZ" and
"base_sizes_/33/40/". It writes the same keys whether the bytes that follow are rows or tiles, and
most releases do not record the tiles' width.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from . import formats
from ._modules import torch

#: A patched process puts this in a file's header, or in a zip record of this name, if the file
#: has a private format's keys over plain rows. Every version of torch ignores it.
PLAIN_ROWS = "plain_rows"
#: The mark's value. With 1, or True, the device cast the rows, even from tiles that it misreads.
MARK_VERSION = 2

_HEIGHT = 16
#: CANN makes a tile 32 bytes wide, in the dtype that `customize_dtype` names.
_WIDTHS = (8, 16, 32)


def usual_width(element_size: int) -> int:
    """The width that `npu_format_cast` gives by default."""
    return 32 if element_size == 1 else 16


def _round_up(number: int, step: int) -> int:
    return math.ceil(number / step) * step


class Tiling(NamedTuple):
    """A tensor of this shape, in tiles of this width."""

    shape: tuple[int, ...]
    width: int

    @property
    def _matrices(self) -> tuple[int, int, int]:
        """How many matrices there are, and the rows and columns of each. A vector is a column."""
        *batch, rows, columns = self.shape + (1,) * (2 - len(self.shape))
        return math.prod(batch), rows, columns

    @property
    def _padded(self) -> tuple[int, int, int]:
        count, rows, columns = self._matrices
        return count, _round_up(rows, _HEIGHT), _round_up(columns, self.width)

    @property
    def elements(self) -> int:
        """How many are stored, with the padding."""
        return math.prod(self._padded)

    @property
    def is_padded(self) -> bool:
        return self.elements > math.prod(self.shape)

    @property
    def is_same_as_rows(self) -> bool:
        """One whole column of tiles lies just as its rows would."""
        _, _, columns = self._matrices
        return columns == self.width and not self.is_padded

    def untile(self, stored: torch.Tensor) -> torch.Tensor:
        """The values in rows, from the stored elements. Both are flat."""
        _, rows, columns = self._matrices
        count, padded_rows, padded_columns = self._padded
        by_tile_column = stored.view(count, padded_columns // self.width, padded_rows, self.width)
        padded = by_tile_column.transpose(1, 2).flatten(2)
        return padded[:, :rows, :columns].reshape(-1)

    def tile(self, values: torch.Tensor) -> torch.Tensor:
        """The elements to store, flat, with zeros as the padding."""
        count, rows, columns = self._matrices
        padded = values.new_zeros(self._padded)
        padded[:, :rows, :columns] = values.reshape(count, rows, columns)
        return padded.unflatten(2, (-1, self.width)).transpose(1, 2).reshape(-1)


class SavedFormat(NamedTuple):
    """A private format, as a saved tensor's metadata records it."""

    name: str
    shape: tuple[int, ...]
    #: The tiles' width, if the metadata or the format's name has it.
    width: int | None

    @property
    def has_tiles(self) -> bool:
        return self.name.startswith("FRACTAL_NZ")

    def tilings(self, element_size: int, elements: int) -> list[Tiling]:
        """Each way in which a storage of this many elements may be tiled, the usual one first."""
        if not self.has_tiles:
            return []
        usual = usual_width(element_size)
        widths = [self.width] if self.width else sorted(_WIDTHS, key=lambda width: width != usual)
        tilings = [Tiling(self.shape, width) for width in widths]
        fitting = [tiling for tiling in tilings if tiling.elements == elements]
        if self.width or element_size == 4:
            return fitting
        # Only 4-byte dtypes are known to be given another width. For the rest, one is believed
        # only if padding shows it.
        return [tiling for tiling in fitting if tiling.width == usual or tiling.is_padded][:1]

    def could_be_raw(self, element_size: int, elements: int) -> bool:
        """Whether a storage of this many elements may differ from the same tensor in rows."""
        if not self.has_tiles:
            return elements > 1
        return any(not tiling.is_same_as_rows for tiling in self.tilings(element_size, elements))


def is_format_key(key: str) -> bool:
    return "/" in key


def saved_format(metadata: Iterable[str]) -> SavedFormat | None:
    """None if the tensor was in a base format."""
    fields = {}
    for key in metadata:
        field, *values = key.strip("/").split("/")
        fields[field] = values
    name = "".join(fields.get("npu_format_", ["ND"]))
    if name in formats.BASE.values():
        return None
    shape = tuple(map(int, fields.get("base_sizes_", [])))
    stored_shape = fields.get("storage_sizes_", [])
    if "_C0_" in name:  # Such as FRACTAL_NZ_C0_16, on the newest chips.
        return SavedFormat(name, shape, int(name.rpartition("_")[2]))
    # Tiles have two more dimensions. Most releases record the shape in rows here too.
    is_recorded = len(stored_shape) == max(len(shape), 2) + 2
    return SavedFormat(name, shape, int(stored_shape[-1]) if is_recorded else None)
