"""Copies many device tensors into one pinned buffer, so that one wait serves them all."""

from __future__ import annotations

from collections.abc import Iterator

from ._modules import torch

_ALIGNMENT = 64


def room_for(size: int) -> int:
    """The bytes of a buffer that a tensor of this size takes, so that the next is aligned."""
    return (size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


def new_buffer(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


def start_copies(sources: list[torch.Tensor], buffer: torch.Tensor) -> list[torch.Tensor]:
    """Queue the copies, one after another from the buffer's start, and return their targets.

    Each source must have no gaps. Wait for their devices' current streams before reading.
    """
    return list(copies_in_turn(sources, buffer))


def copies_in_turn(sources: list[torch.Tensor], buffer: torch.Tensor) -> Iterator[torch.Tensor]:
    """As `start_copies`, but each is queued as it is asked for. Keeping no target is quicker."""
    views = {dtype: buffer.view(dtype) for dtype in {source.dtype for source in sources}}
    start = 0
    for source in sources:
        dtype = source.dtype
        target = views[dtype].as_strided(source.shape, source.stride(), start // dtype.itemsize)
        yield target.copy_(source, True)
        start += room_for(source.nbytes)
