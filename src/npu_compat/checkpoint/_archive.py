"""The containers that tensors are saved in: torch's zip and legacy files, and plain pickles."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import json
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import torch

from .._core.errors import NpuCompatError
from ..helpers.tiles import PLAIN_ROWS

_ZIP = b"PK\x03\x04"
_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")

FindClass = Callable[[str, str], Any]


@dataclasses.dataclass(eq=False)
class Record:
    """One saved storage."""

    archive: Archive
    dtype: Any
    size: int
    location: str
    #: Gives a file that is positioned at the storage's first byte.
    open: Callable[[], IO[bytes]] = io.BytesIO


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """A damaged pickle can raise anything."""
    try:
        yield
    except OSError as error:
        raise NpuCompatError(f"cannot read {path}: {error.strerror or error}") from None
    except NpuCompatError as error:
        raise NpuCompatError(f"cannot read {path}: {error}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise NpuCompatError(f"cannot read {path}: it is cut short or damaged ({cause})") from None


def _width(dtype: Any) -> int:
    return int(torch._utils._element_size(dtype))


class Archive:
    """A plain pickle. Its storages are small legacy files, and `nested` has one for each."""

    kind = "pickle"
    #: Whether a patched process has marked it, and whether its torch could make a pinned save.
    has_plain_rows = can_be_pinned = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.records: dict[str, Record] = {}
        self.nested: list[Archive] = []

    def all_records(self) -> list[Record]:
        return [record for it in (self, *self.nested) for record in it.records.values()]

    def unpickle(self, find_class: FindClass, storage_of: Callable[[Record], Any]) -> Any:
        """It may be called again, and then hands `storage_of` the same records."""
        count = itertools.count()

        def load_nested(data: bytes) -> Any:
            index = next(count)
            if index == len(self.nested):
                self.nested.append(open_archive(io.BytesIO(data)))
            return self.nested[index].unpickle(find_class, storage_of)

        def load_persistent(identity: tuple[Any, ...]) -> Any:
            if identity[0] == "module":  # A legacy file keeps the source of a module's class.
                return identity[1]
            _, dtype, key, location, elements, *view = identity
            if any(view):
                raise NpuCompatError("it is from a torch before 1.0")
            new = Record(self, dtype, elements * _width(dtype), location)
            return storage_of(self.records.setdefault(key, new))

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(load_persistent)

            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == ("torch.storage", "_load_from_bytes"):
                    return lambda data: load_nested(data)
                return find_class(module, name)

        return self._read(lambda file: Unpickler(file, encoding="utf-8").load())

    def _read(self, load: Callable[[IO[bytes]], Any]) -> Any:
        self._file.seek(0)
        return self._whole(load(self._file))

    def _whole(self, obj: Any) -> Any:
        if self._file.read(1):
            raise NpuCompatError("more follows its first object, and would be lost")
        return obj


class _Legacy(Archive):
    """Three small pickles, the object's, a list of keys, and each storage after its length."""

    kind = "legacy"

    def _read(self, load: Callable[[IO[bytes]], Any]) -> Any:
        file, end = self._file, self._file.seek(0, os.SEEK_END)
        file.seek(0)
        _, _, system, obj, keys = (load(file) for _ in range(5))
        self.has_plain_rows = PLAIN_ROWS in system
        if sorted(keys) != sorted(self.records):
            raise ValueError("its list of storages is wrong")
        for record in map(self.records.__getitem__, keys):
            length, start = int.from_bytes(file.read(8), "little"), file.tell()
            if length * _width(record.dtype) != record.size or start + record.size > end:
                raise EOFError("a storage is shorter than it should be")
            record.open = lambda start=start: self._at(start)  # type: ignore[misc]
            file.seek(start + record.size)
        return self._whole(obj)

    def _at(self, position: int) -> IO[bytes]:
        """A reader of its own, as a class may ask for values while the pickle is being read."""
        if isinstance(self._file, io.BytesIO):
            reader: IO[bytes] = io.BytesIO(self._file.getvalue())
        else:
            reader = open(self._file.name, "rb")  # noqa: SIM115
        reader.seek(position)
        return reader


class _Zip(Archive):
    kind = "zip"

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._zip = zipfile.ZipFile(file)
        self._entries = {it.filename.partition("/")[2]: it for it in self._zip.infolist()}
        if "data.pkl" not in self._entries or "constants.pkl" in self._entries:
            raise NpuCompatError("it is a zip file, but not one that torch.save wrote")
        for entry in (it for it in self._entries.values() if not it.CRC):
            del entry.CRC  # torch can be told to write no checksums.
        if "byteorder" in self._entries and self._zip.read(self._entries["byteorder"]) != b"little":
            raise NpuCompatError("it was written on a big-endian machine")
        self.has_plain_rows = f".{PLAIN_ROWS}" in self._entries
        self.can_be_pinned = ".format_version" in self._entries  # Both came with torch 2.7.

    def _read(self, load: Callable[[IO[bytes]], Any]) -> Any:
        obj = load(io.BytesIO(self._zip.read(self._entries["data.pkl"])))
        for key, record in self.records.items():
            entry = self._entries[f"data/{key}"]
            if entry.file_size < record.size:
                raise EOFError("a storage is shorter than it should be")
            record.open = lambda entry=entry: self._zip.open(entry)  # type: ignore[misc]
        return obj


class _Safetensors(Archive):
    kind = "safetensors"

    def _read(self, load: Callable[[IO[bytes]], Any]) -> Any:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        header = json.loads(
            self._file.read(min(size, int.from_bytes(self._file.read(8), "little")))
        )
        ends = [it["data_offsets"][1] for name, it in header.items() if name != "__metadata__"]
        if self._file.tell() + max(ends, default=0) > size:
            raise EOFError("a tensor is shorter than it should be")


def open_archive(file: IO[bytes]) -> Archive:
    start = file.read(64)
    if start.startswith(_ZIP):
        return _Zip(file)
    if start[8:10] == b'{"':
        return _Safetensors(file)
    if start.startswith(b"version https://git-lfs"):
        raise NpuCompatError("it is a Git LFS pointer; run `git lfs pull`")
    if not start.startswith((pickle.PROTO, b"(", b"}", b"]", b"c")):
        raise NpuCompatError("it is not a torch file or a pickle" if start else "it is empty")
    return _Legacy(file) if _MAGIC in start[:32] else Archive(file)


def is_torch_file(path: Path) -> bool:
    """By its first bytes, as checkpoints are also named .bin, .tar or nothing at all."""
    if not path.is_file() or path.suffix == ".distcp":  # That is many files, end to end.
        return False
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return True  # So that it is reported.
    return _MAGIC in start[:32] or (start.startswith(_ZIP) and b"/data.pkl" in start)
