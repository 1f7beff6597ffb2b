"""`inspect` and `convert`, against `torch.load` and `torch.save`, at two sizes."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable

import torch
from measure import MIB, forked, peak_host_memory, print_header, print_row

from npu_compat import checkpoint

#: 320 MiB, about distilgpt2's weights.
USUAL = [32 * MIB, *[4 * MIB] * 72]


def write(sizes: list[int]) -> None:
    tensors = (torch.ones(size, dtype=torch.uint8).npu() for size in sizes)
    torch.save({f"layers.{index}": it for index, it in enumerate(tensors)}, "in.pt")


def through_torch() -> None:
    torch.save(torch.load("in.pt", map_location="cpu", weights_only=False), "out.pt")
    with open("out.pt", "rb") as file:
        os.fsync(file.fileno())  # As `convert` does.


def cost(function: Callable[[], object]) -> tuple[float, float]:
    """Memory is sampled in a run of its own, as the sampler takes a core."""
    peak: dict[str, float] = {}
    with peak_host_memory(peak):
        function()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start, peak["host"] / MIB


def main(is_quick: bool) -> None:
    print_header("checkpoint", "way", "time ratio", "s", "peak host MiB")
    ways = {
        "load and save": through_torch,
        "inspect": lambda: checkpoint.inspect("in.pt"),
        "convert": lambda: checkpoint.convert("in.pt", "out.pt"),
    }
    for sizes in [[MIB]] if is_quick else [USUAL, USUAL * 10]:
        forked(functools.partial(write, sizes), must_work=True)
        costs = [forked(functools.partial(cost, it), must_work=True) for it in ways.values()]
        for name, (seconds, peak) in zip(ways, costs):
            figures = f"{seconds / costs[0][0]:.3f}", f"{seconds:.2f}", f"{peak:.0f}"
            print_row(f"{sum(sizes) // MIB} MiB", name, *figures)
