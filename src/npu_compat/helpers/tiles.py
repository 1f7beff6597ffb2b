"""What a saved tensor's metadata says of its format, and whether its bytes are rows or tiles.

torch_npu records a storage's descriptor in keys such as "npu_format_/FRACTAL_NZ" and
"base_sizes_/33/40/". It writes the same keys whether the bytes that follow are rows or tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from .storages import BASE_FORMATS

#: A patched process puts this in a file's header, or in a zip record of this name, if the file
#: has a private format's keys over plain rows. Every version of torch ignores it.
PLAIN_ROWS = "plain_rows"


class Tiling(NamedTuple):
    format: str
    shape: tuple[int, ...]
    #: [..., tile columns, tile rows, a tile's height, its width], or () in an unknown format.
    tiled_shape: tuple[int, ...]

    @property
    def is_padded(self) -> bool:
        return math.prod(self.tiled_shape) > math.prod(self.shape)

    def could_be_tiles(self, elements: int) -> bool:
        """Whether a storage of this many elements may differ from the same tensor in rows."""
        if not self.tiled_shape:
            return elements > 1
        columns, *_, width = self.tiled_shape[-4:]
        same_as_rows = columns == 1 and not self.is_padded and width == self.shape[-1]
        return elements == math.prod(self.tiled_shape) and not same_as_rows

    def untile(self, flat: Any) -> Any:
        columns, rows, height, width = self.tiled_shape[-4:]
        padded = flat.view(-1, columns, rows * height, width).transpose(1, 2).flatten(2)
        used_rows, used_columns = _matrices(self.shape)[-2:]
        return padded[:, :used_rows, :used_columns].reshape(-1)


def _matrices(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1, 1)[: max(2, len(shape))]


def is_format_key(key: str) -> bool:
    return "/" in key


def tiling_of(metadata: Iterable[str], element_size: int) -> Tiling | None:
    """None if the tensor was in a base format."""
    fields = {key.split("/")[0]: key.strip("/").split("/")[1:] for key in metadata}
    name = "".join(fields.get("npu_format_", ["ND"]))
    if name in BASE_FORMATS.values():
        return None
    shape, stored = (
        tuple(map(int, fields.get(it, ()))) for it in ("base_sizes_", "storage_sizes_")
    )
    if name != "FRACTAL_NZ":
        return Tiling(name, shape, ())
    *batch, rows, columns = _matrices(shape)
    if len(stored) != len(batch) + 4:  # Most releases record the shape in rows here too.
        width = 32 if element_size == 1 else 16
        stored = (*batch, -(-columns // width), -(-rows // 16), 16, width)
    return Tiling(name, shape, stored)
