"""Times several ways of doing one thing in turn, and samples their memory."""

from __future__ import annotations

import contextlib
import gc
import io
import json
import mmap
import multiprocessing
import os
import random
import signal
import statistics
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import npu_compat
from npu_compat import simulator
from npu_compat._verify import isolate

MIB = 1 << 20
_ROUND_SECONDS = 0.05


class Way(NamedTuple):
    patches: str
    run: Callable[[], object]
    #: Called after each run, and not timed.
    tidy: Callable[[], object] = tuple


def forked(function: Callable[[], Any], must_work: bool = False) -> Any:
    """What the function returns in a process of its own, or a line that says how it failed."""

    def quietly() -> str:
        with contextlib.redirect_stdout(io.StringIO()):  # torch_npu prints its warnings.
            return "=" + json.dumps(function())

    answer = isolate.outcome(quietly, seconds=3600)
    if must_work and not answer.startswith("="):
        raise SystemExit(answer)
    return json.loads(answer[1:]) if answer.startswith("=") else answer


def use(patches: str) -> None:
    npu_compat.revert()
    npu_compat.apply(patches)


def _seconds_a_call(way: Way) -> float:
    """Quick calls are repeated, after one that warms what switching the patches has chilled."""
    use(way.patches)
    gc.collect()
    for least in 0, 0.02:
        spent, calls = 0.0, 0
        while not calls or spent < least:
            start = time.perf_counter()
            way.run()
            spent, calls = spent + time.perf_counter() - start, calls + 1
            way.tidy()
        if spent > 0.1:
            break
    return spent / calls


def race(ways: Sequence[Way], seconds: float) -> list[list[float]]:
    """Each way's seconds a call, in every round. The order alternates, and one round warms up."""
    times: list[list[float]] = [[] for _ in ways]
    order, end = list(zip(ways, times)), time.monotonic() + seconds
    gc.collect()
    gc.freeze()
    while len(times[0]) < (6 if seconds else 2) or time.monotonic() < end:
        for way, samples in order:
            samples.append(_seconds_a_call(way))
        order.reverse()
    return [samples[1:] for samples in times]


class Contestant(NamedTuple):
    patches: str
    #: Called once in the contestant's own process. It gives the function that is timed.
    prepare: Callable[[], Callable[[], object]]


def _serve_rounds(contestant: Contestant, connection: Connection) -> None:
    if simulator.is_running():  # Where its threads happen to run would outweigh what is measured.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    statuses = npu_compat.apply(contestant.patches)
    for name in statuses.keys() & contestant.patches.split(","):
        if statuses[name].state != "active":
            raise SystemExit(f"{name} cannot be measured. {statuses[name].reason}")
    run = contestant.prepare()
    run()
    start = time.perf_counter()
    run()
    is_quick = time.perf_counter() - start < _ROUND_SECONDS
    gc.collect()
    gc.freeze()
    while connection.recv():
        if is_quick:
            run()  # Another process has had the caches.
        start, calls = time.perf_counter(), 0
        while time.perf_counter() < start + _ROUND_SECONDS:
            run()
            calls += 1
        connection.send((time.perf_counter() - start) / calls)


def race_apart(contestants: Sequence[Contestant], seconds: float, heats: int) -> list[list[float]]:
    """As `race`, with each in a process that has had no other patch, as a revert can leave kernels.

    One process can be a little faster than its twin for good, so each heat has new ones.
    """
    npu_compat.revert()
    context = multiprocessing.get_context("fork")
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(heats):
        order, workers = [], []
        for contestant, samples in zip(contestants, times):
            ours, theirs = context.Pipe()
            workers.append(context.Process(target=_serve_rounds, args=(contestant, theirs)))
            workers[-1].start()
            theirs.close()
            ours.send(True)
            ours.recv()  # It is ready, and warm.
            # torch_npu's queue has a thread that polls, and would take time from the others.
            os.kill(workers[-1].pid, signal.SIGSTOP)
            order.append((workers[-1].pid, ours, samples))
        rounds, end = 0, time.monotonic() + seconds / heats
        while rounds < 2 or time.monotonic() < end:
            for pid, connection, samples in order:
                os.kill(pid, signal.SIGCONT)
                connection.send(True)
                samples.append(connection.recv())
                os.kill(pid, signal.SIGSTOP)
            random.shuffle(order)
            rounds += 1
        for worker in workers:
            worker.kill()
            worker.join()
    return times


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
