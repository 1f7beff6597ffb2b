"""What `operators` adds to a call that works, and what `fallbacks` keeps from the host."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable

import torch
from measure import MIB, Contestant, forked, print_header, print_row, race_apart, ratio, use

from npu_compat import simulator
from npu_compat.simulator import _native

COUNTERS = ("syncs", "d2h_pageable_bytes", "d2h_pinned_bytes")
Call = Callable[[], object]


CALLS_THAT_WORK: dict[str, Callable[[torch.Tensor], object]] = {
    "`x + x`": lambda x: x + x,
    "`x.mm(x)`": lambda x: x.mm(x),
    "`x.clone()`": torch.clone,
    "`x.half()`": torch.Tensor.half,
    "`torch.empty_like(x)`": torch.empty_like,
}


def costs(seconds: float) -> dict[str, list[list[float]]]:
    def prepare(call: Callable[[torch.Tensor], object]) -> Call:
        return functools.partial(call, torch.ones(4, 4).npu())

    def of_one(call: Callable[[torch.Tensor], object]) -> list[list[float]]:
        ways = [Contestant(it, functools.partial(prepare, call)) for it in ("operators", "")]
        return race_apart(ways, seconds, heats=3 if seconds else 1)

    return {name: of_one(call) for name, call in CALLS_THAT_WORK.items()}


def calls_that_fall_back() -> dict[str, Call]:
    x = torch.randn(512, 512).npu().requires_grad_()
    whole = torch.randint(8, x.shape).npu()
    x.grad = torch.ones_like(x)
    plain, lengths = x.detach(), torch.ones(512, 1).npu()
    return {
        "fused Adam": torch.optim.Adam([x], fused=True).step,
        "fused SGD": torch.optim.SGD([x], 0.1, momentum=0.9, fused=True).step,
        "`huber_loss` and its backward": lambda: torch.nn.functional.huber_loss(
            x, plain
        ).backward(),
        "`_weight_norm_interface`": lambda: torch._weight_norm_interface(plain, lengths),
        "`scatter_reduce`": lambda: plain.scatter_reduce(1, whole, plain, "amax"),
        "`hypot`": lambda: plain.hypot(plain),
        "`fmax`": lambda: plain.fmax(plain),
        "`bitwise_left_shift`": lambda: whole.bitwise_left_shift(whole),
    }


def traffic(patches: str) -> dict[str, str]:
    """The waits and the bytes to the host of each call, after one that has made any state."""
    _native.set_strict(True)  # Only then does a fallback really go through the host.
    use(patches)
    cells = {}
    for name, call in calls_that_fall_back().items():
        call()
        torch.npu.synchronize()
        before = [simulator.counter(counter) for counter in COUNTERS]
        call()
        waits, *copied = (simulator.counter(it) - old for it, old in zip(COUNTERS, before))
        cells[name] = f"{waits} waits, {sum(copied) / MIB:.0f} MiB"
    return cells


def main(seconds: float) -> None:
    print_header("a call that works", "µs unpatched", "µs added by `operators`", "ratio")
    for name, (patched, unpatched) in forked(lambda: costs(seconds), must_work=True).items():
        added = statistics.median(ours - theirs for ours, theirs in zip(patched, unpatched))
        microseconds = (f"{it * 1e6:.2f}" for it in (statistics.median(unpatched), added))
        print_row(name, *microseconds, f"{ratio(patched, unpatched):.2f}")
    if simulator.is_running():  # A real NPU has no such counters.
        print_header("a call on 1 MiB of float32", "unpatched", "with `fallbacks`")
        before, after = (forked(lambda it=it: traffic(it), True) for it in ("", "fallbacks"))
        for name, cell in before.items():
            print_row(name, cell, after[name])
