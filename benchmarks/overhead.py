"""What npu-compat costs the programs that do not need it."""

from __future__ import annotations

import copy
import functools
import io
import os
import pickle
import statistics
import subprocess
import sys

import torch
from measure import Way, forked, print_header, print_row, race, ratio

# Whole processes vary by more than these shares, so each is timed from inside.
START_UP = """
import site, time
start = time.perf_counter()
import _npu_compat_hook; _npu_compat_hook.install()
print(time.perf_counter() - start)
"""
IMPORT = """
import time, _npu_compat_hook as hook
activate, spent = hook._activate, []
def timed():
    start = time.perf_counter()
    activate()
    spent.append(time.perf_counter() - start)
hook._activate = timed
start = time.perf_counter()
import torch, torch_npu
print(sum(spent), time.perf_counter() - start - sum(spent))
"""


def medians(runs: int, *arguments: str, **variables: str) -> list[float]:
    environment = {**os.environ, "NPU_COMPAT": "", "PYTHONDONTWRITEBYTECODE": "", **variables}
    run = functools.partial(subprocess.run, env=environment, capture_output=True, check=True)
    lines = [run([sys.executable, *arguments]).stdout.splitlines()[-1] for _ in range(runs)]
    return [statistics.median(map(float, it)) for it in zip(*map(bytes.split, lines))]


def start_up() -> None:
    home = os.path.dirname(sys.modules["_npu_compat_hook"].__file__)
    (hook,) = medians(51, "-S", "-c", START_UP, PYTHONPATH=home)
    ours, theirs = medians(7, "-c", IMPORT)
    print_header("start-up", "added")
    print_row("a process that never imports torch", f"{hook * 1e3:.2f} ms")
    print_row("import torch with torch_npu", f"{ours * 1e3:.0f} ms, {ours / theirs:.2%}")


def cpu_ratios(count: int, size: int, started: bool, seconds: float) -> list[float]:
    if started:
        torch.ones(1).npu()
    tensors, file = [torch.ones(size // 4) for _ in range(count)], io.BytesIO()
    torch.save(tensors, file)
    data = file.getvalue()
    operations = (
        lambda: copy.deepcopy(tensors),
        lambda: pickle.loads(pickle.dumps(tensors)),
        lambda: torch.save(tensors, io.BytesIO()),
        lambda: torch.load(io.BytesIO(data), weights_only=True),
    )
    ways = ({"off": Way("", it), "on": Way("default", it)} for it in operations)
    races = [race(pair, seconds) for pair in ways]
    return [ratio(times["on"], times["off"]) for times in races]


def main(seconds: float) -> None:
    start_up()
    print_header("CPU tensors", "device", "deepcopy", "pickle", "save", "load")
    for count, size in (1, 1 << 10), (100, 1 << 10), (16, 1 << 20):
        for started in False, True:
            ratios = forked(functools.partial(cpu_ratios, count, size, started, seconds))
            cells = [ratios] if isinstance(ratios, str) else [f"{it:.2f}" for it in ratios]
            print_row(f"{count} x {size >> 10} KiB", "started" if started else "idle", *cells)
