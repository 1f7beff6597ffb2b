"""Sharing, deep copies and pinned saves of NPU tensors, against the same without npu-compat."""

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

State = dict[str, torch.Tensor]
#: The way without npu-compat, and the way with it.
Ways = tuple[Way, Way]


def _unpatched_and_patched(run: Callable[[], object]) -> Ways:
    return Way("", run), Way("default", run)


def ipc(state: State) -> Ways:
    """The sending side: unpatched, a process cannot load what it has sent."""
    os.environ["NPU_COMPAT_SHARE"] = "ipc"
    return _unpatched_and_patched(functools.partial(ForkingPickler.dumps, state))


def by_value(state: State) -> Ways:
    """There and back. Small tensors go in one message, and large ones in one each."""
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    is_small = sum(it.nbytes for it in state.values()) < 64 * MIB
    messages = [state] if is_small else [{name: it} for name, it in state.items()]

    def by_hand() -> None:
        for message in messages:
            arrived = pickle.loads(pickle.dumps({name: it.cpu() for name, it in message.items()}))
            arrived = {name: it.npu() for name, it in arrived.items()}

    def patched() -> None:
        for message in messages:
            ForkingPickler.loads(ForkingPickler.dumps(message))

    return Way("", by_hand), Way("default", patched)


def deepcopy(state: State) -> Ways:
    return _unpatched_and_patched(lambda: (copy.deepcopy(state), torch.npu.synchronize()))


def pinned(state: State) -> Ways:
    from torch.utils.serialization import config

    config.save.use_pinned_memory_for_d2h = True

    def save() -> None:
        torch.save(state, "state.pt")

    return tuple(
        it._replace(tidy=lambda: os.remove("state.pt")) for it in _unpatched_and_patched(save)
    )


#: A path, how many tensors, and the bytes of each.
CASES = [(it, 2000, 4096) for it in (ipc, by_value, deepcopy, pinned)]
CASES += [(it, 640, 4 * MIB) for it in (by_value, deepcopy, pinned)] + [(pinned, 5, 512 * MIB)]
Path = Callable[[State], Ways]


def prepare(path: Path, count: int, size: int) -> Ways:
    source = torch.ones(size // 2, dtype=torch.float16)
    return path({f"experts.{index}.weight": source.npu() for index in range(count)})


def counters() -> list[int]:
    return [simulator.counter(it) if simulator.is_running() else 0 for it in ("syncs", "copies")]


def costs(path: Path, count: int, size: int, index: int) -> list[int]:
    """The waits, copies and peak host MiB of one call, in a process that has made none."""
    way, peak = prepare(path, count, size)[index], {}
    use(way.patches)
    before = counters()
    with peak_host_memory(peak):
        way.run()
    way.tidy()
    return [*(now - then for now, then in zip(counters(), before)), round(peak["host"] / MIB)]


def report(path: Path, count: int, size: int, seconds: float) -> None:
    amount = f"{size // MIB} MiB" if size >= MIB else f"{size >> 10} KiB"
    label = path.__name__, f"{count} x {amount}"
    both = [forked(functools.partial(costs, path, count, size, it)) for it in (0, 1)]
    if failures := [it for it in both if isinstance(it, str)]:
        return print_row(*label, *failures)  # Some releases cannot do it unpatched.
    theirs, ours = forked(lambda: race(prepare(path, count, size), seconds), must_work=True)
    if path is pinned and size >= MIB:  # Growing the page cache doubles some rounds, either way.
        theirs, ours = [min(theirs)], [min(ours)]
    speed = f"{ratio(ours, theirs):.2f}", f"{statistics.median(ours) * 1e3:.0f}"
    print_row(*label, *speed, *(f"{old} -> {new}" for old, new in zip(*both)))


def main(paths: list[str], is_quick: bool, seconds: float) -> None:
    print_header("path", "tensors", "time ratio", "ms", "waits", "copies", "peak host MiB")
    for path, count, size in CASES:
        if path.__name__ in paths:
            report(path, *((2, 4096) if is_quick else (count, size)), seconds)
