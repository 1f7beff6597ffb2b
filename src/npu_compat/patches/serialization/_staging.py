"""Brings storages to the host in batches, through at most two pinned buffers."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Generator, Iterator
from typing import NamedTuple

from npu_compat.helpers import pinned, storages, torch

#: Storages are copied this many bytes at a time, behind one wait.
_BATCH_SIZE = 16 << 20
#: A buffer must hold a whole storage. Above this size there is one buffer, and no overlap.
_LARGEST_OF_TWO = 32 << 20

#: The tensors that span some storages.
Bases = list["torch.Tensor"]


class _Copies(NamedTuple):
    """A batch that is on its way to the host."""

    buffer: torch.Tensor
    #: Of each storage, in the order in which they lie in the buffer.
    sizes: list[int]
    streams: list[torch.npu.Stream]


def _copyable(base: torch.Tensor) -> torch.Tensor:
    """A tensor whose copy has the bytes that the file is to hold."""
    if base.is_contiguous() and base.dtype not in storages.dtypes_without_storage_class():
        return storages.readable(base)
    return base if storages.is_private(base) else storages.as_bytes(base)


class DoubleBuffer:
    """Two buffers that take turns, so that one can be filled while the other is being written."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.can_overlap = size <= _LARGEST_OF_TWO
        #: The one that has been unused for longest is first.
        self._buffers: list[torch.Tensor] = []

    def start(self, batch: Bases) -> _Copies:
        """Queue the copies of a batch. The oldest batch's bytes are no longer valid after this."""
        if len(self._buffers) < (2 if self.can_overlap else 1):
            buffer = pinned.new_buffer(self._size)
        else:
            buffer = self._buffers.pop(0)
        self._buffers.append(buffer)
        sources = [_copyable(base) for base in batch]
        sizes = [target.nbytes for target in pinned.copies_in_turn(sources, buffer)]
        devices = {base.get_device() for base in batch}
        streams = [torch.npu.current_stream(index) for index in devices]
        for stream in streams:
            stream.query()  # This hands the copies to the device, so that they run meanwhile.
        return _Copies(buffer, sizes, streams)

    def wait(self, copies: _Copies) -> None:
        for stream in copies.streams:
            stream.synchronize()


def _one_by_one(copies: _Copies) -> Iterator[torch.UntypedStorage]:
    """Each storage of a batch that has arrived, as a storage that says that it is pinned.

    torch_npu knows pinned memory only by the address at which its block starts. So each is moved
    to the start of the buffer, over those that have been written.
    """
    buffer = copies.buffer.untyped_storage()
    first_bytes = functools.cache(functools.partial(storages.first_bytes, buffer))
    start = address = buffer.data_ptr()
    for size in copies.sizes:
        if address != start:
            ctypes.memmove(start, address, size)
        yield first_bytes(size)
        address += pinned.room_for(size)


def _in_batches(bases: Bases, rooms: list[int], buffer_size: int) -> list[Bases]:
    batches: list[Bases] = [[]]
    used = 0
    for base, room in zip(bases, rooms):
        if used + room > buffer_size:
            batches.append([])
            used = 0
        batches[-1].append(base)
        used += room
    return batches


def through_shared_buffers(bases: Bases) -> Generator[torch.UntypedStorage, None, None]:
    """Each storage's bytes on the host, which stay valid until the next is asked for."""
    rooms = [pinned.room_for(base.nbytes) for base in bases]
    buffer_size = min(sum(rooms), max(_BATCH_SIZE, *rooms))
    buffers = DoubleBuffer(buffer_size)
    first, *later = _in_batches(bases, rooms, buffer_size)
    coming = buffers.start(first)
    for batch in later:
        arrived = coming
        buffers.wait(arrived)
        if buffers.can_overlap:
            coming = buffers.start(batch)
            yield from _one_by_one(arrived)
        else:
            yield from _one_by_one(arrived)
            coming = buffers.start(batch)
    buffers.wait(coming)
    yield from _one_by_one(coming)


def through_own_buffers(bases: Bases) -> Generator[torch.UntypedStorage, None, None]:
    """Each storage's bytes on the host, for a writer that keeps what it is given."""
    for base in bases:
        yield from through_shared_buffers([base])
