"""Sharing, deep copies and pinned saves: patched, unpatched and by hand."""

from __future__ import annotations

import copy
import functools
import os
import pickle
import statistics
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

import torch
from measure import MIB, Way, forked, peak_host_memory, print_header, print_row, race, ratio, use

from npu_compat import simulator

#: How many tensors, and the bytes of each.
LOADS = {
    "1 MiB": [(1, MIB), (256, 4096)],
    "256 MiB": [(2, 128 * MIB), (64, 4 * MIB), (4096, 64 << 10)],
    "2.5 GiB": [(5, 512 * MIB), (640, 4 * MIB)],
}
COUNTERS = ("d2h_pinned_bytes", "d2h_pageable_bytes", "h2d_bytes", "d2d_bytes", "syncs")

Tensors = list[torch.Tensor]


def by_value(tensors: Tensors) -> dict[str, Way]:
    os.environ["NPU_COMPAT_SHARE"] = "copy"

    def ours() -> None:
        for tensor in tensors:
            ForkingPickler.loads(ForkingPickler.dumps(tensor))

    def by_hand() -> None:
        for tensor in tensors:
            pickle.loads(pickle.dumps(tensor.cpu())).npu()

    return {"by hand": Way("", by_hand), "patched": Way("default", ours)}


def small_view(tensors: Tensors) -> dict[str, Way]:
    """4 KiB of each tensor, against sending all of it."""
    views = [tensor[:2048] for tensor in tensors]
    return {"its storage": by_value(tensors)["by hand"], "patched": by_value(views)["patched"]}


def ipc(tensors: Tensors) -> dict[str, Way]:
    """The sending side: unpatched, a process cannot load what it has sent."""
    os.environ["NPU_COMPAT_SHARE"] = "ipc"
    send = functools.partial(ForkingPickler.dumps, tensors)
    return {"unpatched": Way("", send), "patched": Way("default", send)}


def deepcopy(tensors: Tensors) -> dict[str, Way]:
    def copies(how: Callable[[Tensors], object]) -> None:
        how(tensors)
        torch.npu.current_stream().synchronize()

    deep = functools.partial(copies, copy.deepcopy)
    clones = functools.partial(copies, lambda them: [it.clone() for it in them])
    return {"unpatched": Way("", deep), "patched": Way("default", deep), "by hand": Way("", clones)}


def pinned(tensors: Tensors) -> dict[str, Way]:
    from torch.utils.serialization import config

    config.save.use_pinned_memory_for_d2h = True
    save = functools.partial(torch.save, tensors, os.devnull)

    def by_hand() -> None:
        staged = [
            torch.empty(it.shape, dtype=it.dtype, pin_memory=True).copy_(it) for it in tensors
        ]
        torch.save(staged, os.devnull)

    return {
        "unpatched": Way("", save),
        "patched": Way("default", save),
        "by hand": Way("", by_hand),
    }


PATHS = (by_value, small_view, ipc, deepcopy, pinned)
Path = Callable[[Tensors], dict[str, Way]]


def prepare(path: Path, count: int, size: int) -> dict[str, Way]:
    source = torch.ones(size // 2, dtype=torch.float16)
    return path([source.npu() for _ in range(count)])


def counters() -> dict[str, int]:
    return {name: simulator.counter(name) for name in COUNTERS if simulator.is_running()}


def costs(path: Path, count: int, size: int, name: str) -> dict[str, float]:
    """Of one call, in a process that has made none."""
    way, result = prepare(path, count, size)[name], {}
    use(way.patches)
    before = counters()
    with peak_host_memory(result):
        way.run()
    return {**result, **{key: value - before[key] for key, value in counters().items()}}


def report(path: Path, count: int, size: int, seconds: float) -> None:
    label = (
        path.__name__,
        f"{count} x {size / MIB:g} MiB" if size >= MIB else f"{count} x {size >> 10} KiB",
    )
    names = forked(lambda: list(prepare(path, 1, 4096)))
    if isinstance(names, str):
        return print_row(*label, names)
    cost = {name: forked(functools.partial(costs, path, count, size, name)) for name in names}
    working = [name for name in names if not isinstance(cost[name], str)]

    def timed() -> dict[str, list[float]]:
        ways = prepare(path, count, size)
        return race({name: ways[name] for name in working}, seconds)

    times = forked(timed)
    for name in names:
        if name not in working or isinstance(times, str):
            print_row(*label, name, times if name in working else cost[name])
            continue
        median, it = statistics.median(times[name]), cost[name]
        moved = [f"{it[key] / MIB:.0f}" if key in it else "-" for key in COUNTERS[:-1]]
        speed = f"{median * 1e3:.2f}", f"{median / count * 1e6:.0f}"
        relative = f"{ratio(times[name], times[working[0]]):.3g}"
        print_row(
            *label, name, relative, *speed, f"{it['host'] / MIB:.0f}", *moved, it.get("syncs", "-")
        )


def main(paths: list[str], totals: list[str], seconds: float) -> None:
    print_header(
        *("path", "tensors", "way", "time ratio", "ms", "µs a tensor", "peak host MiB"),
        *("to pinned MiB", "to pageable MiB", "to device MiB", "on device MiB", "syncs"),
    )
    for path in (it for it in PATHS if it.__name__ in paths):
        for count, size in (load for total in totals for load in LOADS[total]):
            if path is not small_view or count <= 5:
                report(path, count, size, seconds)
