"""Times several ways of doing one thing in turn, and samples their memory."""

from __future__ import annotations

import contextlib
import gc
import io
import json
import mmap
import os
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import npu_compat
from npu_compat._verify import isolate

MIB = 1 << 20


class Way(NamedTuple):
    patches: str
    run: Callable[[], object]


def forked(function: Callable[[], Any]) -> Any:
    """What the function returns in a process of its own, or a line that says how it failed."""

    def quietly() -> str:
        with contextlib.redirect_stdout(io.StringIO()):  # torch_npu prints its warnings.
            return "=" + json.dumps(function())

    answer = isolate.outcome(quietly, seconds=3600)
    return json.loads(answer[1:]) if answer.startswith("=") else answer


def use(patches: str) -> None:
    npu_compat.revert()
    npu_compat.apply(patches)


def _seconds_a_call(way: Way) -> float:
    """Quick calls are repeated, after one that warms what switching the patches has chilled."""
    use(way.patches)
    gc.collect()
    for least in 0, 0.02:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < least:
            way.run()
            calls += 1
        spent = time.perf_counter() - start
        if spent > 0.1:
            break
    return spent / calls


def race(ways: dict[str, Way], seconds: float) -> dict[str, list[float]]:
    """Each way's seconds a call, in every round. The order alternates, and one round warms up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    order, end = list(ways), time.monotonic() + seconds
    gc.collect()
    gc.freeze()
    while len(times[order[0]]) < 6 or time.monotonic() < end:
        for name in order:
            times[name].append(_seconds_a_call(ways[name]))
        order.reverse()
    return {name: samples[1:] for name, samples in times.items()}


def ratio(times: list[float], baseline: list[float]) -> float:
    """The median over rounds, so that a machine whose speed drifts does not matter."""
    return statistics.median(ours / theirs for ours, theirs in zip(times, baseline))


def _host_bytes(pid: int) -> int:
    """Resident memory, less the shared memory that the simulator uses as device memory."""
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * (int(fields["VmRSS"].split()[0]) - int(fields["RssShmem"].split()[0]))


@contextlib.contextmanager
def peak_host_memory(result: dict[str, float]) -> Iterator[None]:
    """Samples from another process, as a thread would wait for the interpreter's lock."""
    pid, peak = os.getpid(), mmap.mmap(-1, 8)
    sampler = os.fork()
    while not sampler:
        try:
            peak[:] = struct.pack("q", max(struct.unpack("q", peak)[0], _host_bytes(pid)))
        except (OSError, KeyError):
            os._exit(0)
    while not any(peak[:]):
        time.sleep(0.001)
    before = _host_bytes(pid)
    try:
        yield
    finally:
        os.kill(sampler, 9)
        os.waitpid(sampler, 0)
    result["host"] = max(0, struct.unpack("q", peak)[0] - before, _host_bytes(pid) - before)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
