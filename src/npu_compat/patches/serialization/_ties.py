"""Keeps the tensors of one save tied, on the releases that copy each to the host by itself.

Those that overlap in memory become views of one copy. Any other is saved small, as it is unpatched.
That two overlap may show only after the first has been pickled. The save then starts again, before
anything is written, and knows of it.
"""

from __future__ import annotations

import bisect
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npu_compat import record_use
from npu_compat.helpers import storages, torch, torch_npu
from npu_compat.helpers.storages import Reduction

from ._picklers import with_mixin


@dataclass
class _Span:
    """The elements of a storage from `start` up to `end`."""

    start: int
    end: int
    #: Whether a tensor within it can be a view of its copy. A compact one of a slice has gaps.
    is_flat: bool
    is_shared: bool = False
    #: A typed storage on the host.
    copy: Any = None

    def __lt__(self, other: _Span) -> bool:
        return self.start < other.start


def _span_of(tensor: torch.Tensor) -> _Span:
    start = tensor.storage_offset()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return _Span(start, start + last + 1, tensor.is_contiguous())


class _Storage:
    """What a save has seen of one storage, under one dtype."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._kept = storage  # Or another could get its address.
        #: In order, and apart.
        self.spans: list[_Span] = []
        #: Whether a tensor with attributes has it, which torch saves with all of its storage.
        self.is_saved_whole = False

    def place(self, span: _Span) -> _Span | None:
        """The span that holds this one, or None if it has had to be joined with others."""
        first = last = bisect.bisect(self.spans, span)
        if first and self.spans[first - 1].end > span.start:
            first -= 1
        while last < len(self.spans) and self.spans[last].start < span.end:
            last += 1
        met = self.spans[first:last]
        if not met:
            self.spans.insert(first, span)
            return span
        start, end = min(met[0].start, span.start), max(met[-1].end, span.end)
        if met[0].is_flat and (start, end) == (met[0].start, met[0].end):
            met[0].is_shared = True
            return met[0]
        self.spans[first:last] = [_Span(start, end, is_flat=True, is_shared=True)]
        return None


class Ties:
    """Those of one save."""

    def __init__(self) -> None:
        self._storages: dict[tuple[int, torch.dtype], _Storage] = {}
        self.must_start_again = False

    def _seen_of(self, tensor: torch.Tensor) -> _Storage:
        storage = tensor.untyped_storage()
        return self._storages.setdefault((storage._cdata, tensor.dtype), _Storage(storage))

    def note_whole(self, tensor: torch.Tensor) -> None:
        seen = self._seen_of(tensor)
        self.must_start_again |= bool(seen.spans)
        seen.is_saved_whole, seen.spans = True, []

    def is_saved_whole(self, tensor: torch.Tensor) -> bool:
        return self._seen_of(tensor).is_saved_whole

    def reduce(self, tensor: torch.Tensor, by_itself: Callable[[], Reduction]) -> Reduction:
        """`by_itself` is torch_npu's reduction, whose first argument is a compact copy."""
        span = self._seen_of(tensor).place(_span_of(tensor))
        if span is None:
            self.must_start_again = True
        if span is None or not span.is_shared:
            rebuild, args = by_itself()
            if span and span.is_flat:
                span.copy = args[0]
            return rebuild, args
        record_use("save")
        if span.copy is None:
            span.copy = _flat_copy(tensor.detach(), span)
        place = tensor.storage_offset() - span.start, tuple(tensor.shape), tensor.stride()
        npu_format = torch_npu.get_npu_format(tensor)
        args = span.copy, *place, tensor.requires_grad, OrderedDict(), npu_format
        return torch_npu.utils.storage._rebuild_npu_tensor, args


def _flat_copy(tensor: torch.Tensor, span: _Span) -> torch.TypedStorage:
    base = storages.private_base_of(tensor.untyped_storage())
    source = tensor if base is None else base.cpu()  # Only a whole base is untiled right.
    flat = source.as_strided([span.end - span.start], [1], span.start).to("cpu", copy=True)
    return storages.typed(flat.untyped_storage(), flat.dtype)


class _Thread(threading.local):
    ties: Ties | None = None


thread = _Thread()


class _StartAgain(Exception):
    pass


class _StartingAgainMixin:
    def dump(self, obj: Any) -> None:
        super().dump(obj)  # type: ignore[misc]
        if thread.ties and thread.ties.must_start_again:
            raise _StartAgain


def save_with(pickle_module: Any, save: Callable[[Any], Any]) -> Any:
    """`save` takes a pickle module, and writes nothing until it has pickled everything."""
    outer, thread.ties = thread.ties, Ties()
    try:
        try:
            return save(with_mixin(pickle_module, _StartingAgainMixin))
        except _StartAgain:
            pass
        return save(pickle_module)
    finally:
        thread.ties = outer
