"""The files of `torch.distributed.checkpoint`: shards, each of many saved items end to end.

A `.metadata` file in their folder says where each item lies.
"""

from __future__ import annotations

import functools
import io
import pickle
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from .. import NpuCompatError
from . import _archive, _outline, _verdict

SUFFIX = ".distcp"
_METADATA = ".metadata"


class _Item(NamedTuple):
    offset: int
    length: int
    name: str
    is_compressed: bool


class _Window(io.RawIOBase):
    """One item, as a file of its own."""

    def __init__(self, file: IO[bytes], item: _Item) -> None:
        self._file, self._item, self._position = file, item, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._item.length)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._item.length - self._position, 0)
        self._file.seek(self._item.offset + self._position)
        data = self._file.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _outline.Inert


def is_metadata(path: Path) -> bool:
    """Other programs have files of that name too."""
    if not path.name.endswith(_METADATA) or not path.is_file():
        return False
    if any(path.parent.glob(f"*{SUFFIX}")):
        return True
    with path.open("rb") as file:
        return b"torch.distributed.checkpoint" in file.read(_archive.START_SIZE)


def named_by(metadata: Path) -> list[Path]:
    """The shards that its folder should hold."""
    return [metadata.parent / name for name in _items_in(metadata.parent)]


def _items_in(folder: Path) -> dict[str, list[_Item]]:
    """By a shard's name."""
    files = sorted(path for path in folder.iterdir() if path.name.endswith(_METADATA))
    return _read_metadata(tuple((path, path.stat().st_mtime_ns) for path in files))


@functools.lru_cache(maxsize=1)
def _read_metadata(files: tuple[tuple[Path, int], ...]) -> dict[str, list[_Item]]:
    items = defaultdict(list)
    for path, _ in files:
        with _archive.reading(path), path.open("rb") as file:
            for index, place in _InertUnpickler(file).load().state["storage_data"].items():
                fields = place.state
                is_compressed = bool(fields.get("transform_descriptors"))
                item = _Item(fields["offset"], fields["length"], index.state["fqn"], is_compressed)
                items[fields["relative_path"]].append(item)
    return dict(items)


def _findings_of_each(
    path: Path, file: IO[bytes], progress: _archive.Progress | None
) -> Iterator[_verdict.Findings]:
    items = sorted(_items_in(path.parent).get(path.name, []))
    if not items:
        raise NpuCompatError(
            f"it was not checked, as no {_METADATA} beside it names it. Did the save finish?"
        )
    if any(item.is_compressed for item in items):
        raise NpuCompatError("it was not checked, as its items are compressed")
    size = path.stat().st_size
    for item in items:
        with _archive.reading(f"its item {item.name}"):
            if item.offset + item.length > size:
                raise NpuCompatError("the file ends before it does")
            window: Any = _Window(file, item)
            archive = _archive.open_archive(window)
            findings = _verdict.judge(archive, _outline.read(archive, trust=True))
            archive.check_bytes(None)
        yield findings._replace(tensors=[it._replace(name=item.name) for it in findings.tensors])
        if progress:
            progress(item.offset + item.length, size)


def examine(path: Path, progress: _archive.Progress | None) -> _verdict.Findings:
    """It reads all of a shard, and runs none of its code."""
    with _archive.reading(path), path.open("rb") as file:
        if _archive.is_safetensors(file.read(_archive.START_SIZE)):
            file.seek(0)
            archive = _archive.open_archive(file)
            return _verdict.judge(archive, _outline.read(archive, trust=True))
        parts = list(_findings_of_each(path, file, progress))
    gravest = max(parts, key=lambda part: (bool(part.tensors), "torch_npu" in part.written_by))
    return _verdict.Findings(
        kind="distcp",
        written_by=gravest.written_by,
        opens_in_stock_torch=all(part.opens_in_stock_torch for part in parts),
        needs_repair=any(part.needs_repair for part in parts),
        tensors=[finding for part in parts for finding in part.tensors],
    )
