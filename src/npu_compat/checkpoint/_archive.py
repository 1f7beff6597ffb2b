"""The containers that tensors are saved in: torch's zip and legacy files, and plain pickles."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import torch

from .. import NpuCompatError, first_line
from ..helpers.tiles import PLAIN_ROWS

#: This much of a file's start tells its kind.
START_SIZE = 512
_ZIP = b"PK\x03\x04"
_LEGACY_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
#: How a pickle begins: with its protocol or, in the oldest ones, with a container or a class.
_PICKLE_STARTS = (pickle.PROTO, pickle.MARK, pickle.EMPTY_DICT, pickle.EMPTY_LIST, pickle.GLOBAL)
_CHUNK = 1 << 20

FindClass = Callable[[str, str], Any]
#: Called with the bytes that have been read, and with how many there are.
Progress = Callable[[int, int], None]
#: Reads the next pickle from a file.
Load = Callable[[IO[bytes]], Any]


@dataclasses.dataclass(eq=False)
class Record:
    """One saved storage."""

    archive: Archive
    dtype: torch.dtype
    #: In bytes.
    size: int
    location: str
    #: Gives a file that is positioned at the storage's first byte.
    open: Callable[[], IO[bytes]] = io.BytesIO


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn any error into one line that names the file. A damaged pickle can raise anything."""
    try:
        yield
    except OSError as error:
        raise NpuCompatError(f"cannot read {path}: {error.strerror or error}") from None
    except NpuCompatError as error:
        raise NpuCompatError(f"cannot read {path}: {error}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise NpuCompatError(f"cannot read {path}: it is cut short or damaged ({cause})") from None


def _element_size(dtype: torch.dtype) -> int:
    return int(torch._utils._element_size(dtype))


class Archive:
    """A plain pickle. Its storages are small legacy files, and `nested` has one for each."""

    kind = "pickle"
    #: The version of the mark that a patched process has put on it, or 0.
    mark = 0
    #: Whether the torch that wrote it could make a pinned save.
    can_be_pinned = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.records: dict[str, Record] = {}
        self.nested: list[Archive] = []

    def all_records(self) -> list[Record]:
        return [record for archive in (self, *self.nested) for record in archive.records.values()]

    def check_bytes(self, progress: Progress | None) -> None:
        """Raise if any do not match their checksum. Only a zip file has those."""

    def lacks_its_values(self) -> bool:
        """Whether `skip_data` has left room for the values, and nothing has filled it."""
        return False

    def unpickle(self, find_class: FindClass, storage_of: Callable[[Record], Any]) -> Any:
        """It may be called again, and then hands `storage_of` the same records."""
        nested_indices = itertools.count()

        def load_nested(data: bytes) -> Any:
            index = next(nested_indices)
            if index == len(self.nested):
                self.nested.append(open_archive(io.BytesIO(data)))
            return self.nested[index].unpickle(find_class, storage_of)

        def load_persistent(identity: tuple[Any, ...]) -> Any:
            if identity[0] == "module":  # A legacy file keeps the source of a module's class.
                return identity[1]
            _, dtype, key, location, elements, *view = identity
            if any(view):
                raise NpuCompatError("it is from a torch before 1.0")
            record = Record(self, dtype, elements * _element_size(dtype), location)
            return storage_of(self.records.setdefault(key, record))

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(load_persistent)

            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == ("torch.storage", "_load_from_bytes"):
                    return lambda data: load_nested(data)
                return find_class(module, name)

        return self._read(lambda file: Unpickler(file, encoding="utf-8").load())

    def _read(self, load: Load) -> Any:
        self._file.seek(0)
        obj = load(self._file)
        self._expect_the_end()
        return obj

    def _expect_the_end(self) -> None:
        if self._file.read(1):
            raise NpuCompatError("more follows its first object, and would be lost")


class _Legacy(Archive):
    """Three small pickles, the object's, a list of keys, and each storage after its length."""

    kind = "legacy"

    def _read(self, load: Load) -> Any:
        file = self._file
        end = file.seek(0, os.SEEK_END)
        file.seek(0)
        _magic, _protocol, header, obj, keys = [load(file) for _ in range(5)]
        self.mark = int(header.get(PLAIN_ROWS, 0))
        if sorted(keys) != sorted(self.records):
            raise ValueError("its list of storages is wrong")
        for key in keys:
            record = self.records[key]
            elements = int.from_bytes(file.read(8), "little")
            start = file.tell()
            if elements * _element_size(record.dtype) != record.size or start + record.size > end:
                raise EOFError("a storage is shorter than it should be")
            record.open = functools.partial(self._open_at, start)
            file.seek(start + record.size)
        self._expect_the_end()
        return obj

    def _open_at(self, position: int) -> IO[bytes]:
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
        #: By name, less the folder that torch puts them all in.
        self._entries = {entry.filename.partition("/")[2]: entry for entry in self._zip.infolist()}
        if min((entry.header_offset for entry in self._zip.infolist()), default=0):
            raise NpuCompatError("it is several files end to end, or has lost bytes")
        if "data.pkl" not in self._entries or "constants.pkl" in self._entries:
            raise NpuCompatError("it is a zip file, but not one that torch.save wrote")
        self._without_checksum = {name for name, entry in self._entries.items() if not entry.CRC}
        for name in self._without_checksum:
            del self._entries[name].CRC  # Then zipfile does not check it.
        if self._contents("byteorder") not in (b"", b"little"):
            raise NpuCompatError("it was written on a big-endian machine")
        self.mark = int(self._contents(f".{PLAIN_ROWS}") or 0)
        self.can_be_pinned = ".format_version" in self._entries  # Both came with torch 2.7.

    def _contents(self, name: str) -> bytes:
        return self._zip.read(self._entries[name]) if name in self._entries else b""

    def _read(self, load: Load) -> Any:
        obj = load(io.BytesIO(self._contents("data.pkl")))
        for key, record in self.records.items():
            entry = self._entries[f"data/{key}"]
            if entry.file_size < record.size:
                raise EOFError("a storage is shorter than it should be")
            record.open = functools.partial(self._zip.open, entry)
        return obj

    def check_bytes(self, progress: Progress | None) -> None:
        checked = [it for name, it in self._entries.items() if name not in self._without_checksum]
        done, total = 0, sum(entry.file_size for entry in checked)
        for entry in checked:
            with self._zip.open(entry) as file:  # It compares the checksum as it reaches the end.
                while chunk := file.read(_CHUNK):
                    done += len(chunk)
                    if progress:
                        progress(done, total)

    def lacks_its_values(self) -> bool:
        # Checksums can be turned off, and the room can be filled later, so zeros are needed too.
        records = {key: record for key, record in self.records.items() if record.size}
        if not records or any(f"data/{key}" not in self._without_checksum for key in records):
            return False
        return all(_is_all_zeros(record) for record in records.values())


def _is_all_zeros(record: Record) -> bool:
    with record.open() as file:
        while chunk := file.read(_CHUNK):
            if chunk.count(0) < len(chunk):
                return False
    return True


class _Safetensors(Archive):
    """The length of a header, the header in JSON, and the values."""

    kind = "safetensors"

    def _read(self, load: Load) -> Any:
        file = self._file
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, header_size)))
        header.pop("__metadata__", None)
        ends = [tensor["data_offsets"][1] for tensor in header.values()]
        if file.tell() + max(ends, default=0) > size:
            raise EOFError("a tensor is shorter than it should be")


def _is_legacy(start: bytes) -> bool:
    return _LEGACY_MAGIC in start[:32]


def is_torch_file(start: bytes) -> bool:
    return _is_legacy(start) or (start.startswith(_ZIP) and b"/data.pkl" in start)


def is_safetensors(start: bytes) -> bool:
    return start[8:10] == b'{"'


def why_it_is_blank(start: bytes) -> str | None:
    """What a failed download, copy or write has left in a file's place, if that is what it is."""
    if not start:
        return "it is empty"
    if not any(start):
        return "it starts with nothing but zeros, as after a write that did not finish"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    return None


def open_archive(file: IO[bytes]) -> Archive:
    start = file.read(START_SIZE)
    if start.startswith(_ZIP):
        return _Zip(file)
    if is_safetensors(start):
        return _Safetensors(file)
    if cause := why_it_is_blank(start):
        raise NpuCompatError(cause)
    if not start.startswith(_PICKLE_STARTS):
        raise NpuCompatError("it is not a torch file or a pickle")
    return _Legacy(file) if _is_legacy(start) else Archive(file)
