"""The ways in which attention's tensors may be laid out.

A layout names a tensor's dimensions: B is the batch, N the heads, S the sequence and D a head's
width. H is N and D in one, and T is the sequences of a batch, end to end.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor


class Layout:
    """Cuts a call's tensors into pieces in BNSD and float32, and joins such pieces again.

    There is one piece for each sequence in TND, and otherwise one in all.
    """

    def __init__(
        self,
        name: str,
        heads: int,
        query: Tensor,
        query_ends: list[int] | None,
        key_ends: list[int] | None,
    ) -> None:
        self._name = name.upper()
        if self._name not in ("BNSD", "BSND", "BSH", "SBH", "TND"):
            raise RuntimeError(f"npu_fusion_attention has no layout {name}")
        self.is_packed = self._name == "TND"
        self._axes = self._name.replace("H", "ND")
        self._heads = heads
        self._query_width = query.shape[-1]
        self._query_ends = query_ends
        self._key_ends = key_ends

    def _heads_of(self, key: Tensor) -> int:
        if "H" in self._name:
            return int(self._heads * key.shape[-1] // self._query_width)
        return int(key.shape[self._name.index("N")])

    def _pieces(self, tensor: Tensor, heads: int, ends: list[int] | None) -> list[Tensor]:
        tensor = tensor.float()
        if self.is_packed:
            return [rows.transpose(0, 1)[None] for rows in _sequences_in(tensor, ends)]
        if "H" in self._name:
            tensor = tensor.unflatten(-1, (heads, tensor.shape[-1] // heads))
        return [tensor.permute([self._axes.index(axis) for axis in "BNSD"])]

    def like_queries(self, tensor: Tensor) -> list[Tensor]:
        return self._pieces(tensor, self._heads, self._query_ends)

    def sequences(self, query: Tensor, key: Tensor, value: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """A group of query heads may share each head of the keys and values, which is repeated."""
        key_heads = self._heads_of(key)
        group = self._heads // key_heads
        keys = self._pieces(key, key_heads, self._key_ends)
        values = self._pieces(value, key_heads, self._key_ends)
        for queries, own_keys, own_values in zip(self.like_queries(query), keys, values):
            yield (
                queries,
                own_keys.repeat_interleave(group, 1),
                own_values.repeat_interleave(group, 1),
            )

    def summed_over_groups(self, piece: Tensor, key: Tensor) -> Tensor:
        """The gradient of each head that `sequences` has repeated."""
        key_heads = self._heads_of(key)
        return piece.unflatten(1, (key_heads, self._heads // key_heads)).sum(2)

    def joined(self, pieces: list[Tensor]) -> Tensor:
        if self.is_packed:
            return torch.cat(pieces, 2)[0].transpose(0, 1)
        tensor = pieces[0].permute(["BNSD".index(axis) for axis in self._axes])
        return tensor.flatten(-2) if "H" in self._name else tensor

    def joined_statistics(self, pieces: list[Tensor]) -> Tensor:
        """They are in BNSD for every layout but TND."""
        return self.joined(pieces) if self.is_packed else pieces[0]


def _sequences_in(packed: Tensor, ends: list[int] | None) -> list[Tensor]:
    """A sequence may be empty. Zeros after the last end are padding, and count as such."""
    if not ends or max(ends) != len(packed):
        raise RuntimeError("npu_fusion_attention: in TND, the lengths must be running totals of T")
    starts = [max(ends[: index + 1]) for index in range(len(ends) - 1)]
    return list(packed.tensor_split(starts))
