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
from pathlib import Path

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
spent = {"all": 0, "theirs": 0}
def timed(key, function, *args):
    start = time.perf_counter()
    function(*args)
    spent[key] += time.perf_counter() - start
def activate(name, run_torch_npu, inner=hook._activate):
    inner(name, lambda: timed("theirs", run_torch_npu))
def load(name, inner=hook._load):
    if name == "npu_compat.simulator":  # A real job does not load it.
        timed("theirs", lambda: inner(name).install_operators())
    return inner(name)
hook._load = load
hook._activate = hook._listeners["torch_npu"] = lambda *args: timed("all", activate, *args)
start = time.perf_counter()
import torch, torch_npu
ours = spent["all"] - spent["theirs"]
print(ours, time.perf_counter() - start - ours)
import npu_compat
assert len(npu_compat.status()) >= 30
"""
DECLARATION = """
from npu_compat import Patch, Wrap
def passing(original, *args, **kwargs):
    return original(*args, **kwargs)
PATCH = Patch("extra.{0}", "is slow", lambda: [Wrap("torch.nn.functional:{0}", passing)])
"""
EXTRA = "relu elu selu celu glu silu mish softmax"


def declare_more_patches(folder: Path) -> None:
    """A package with eight, each in a module of its own."""
    info, entries = folder / "extra-1.dist-info", ["[npu_compat.patches]"]
    info.mkdir(parents=True)
    for name in EXTRA.split():
        (folder / f"extra_{name}.py").write_text(DECLARATION.format(name))
        entries.append(f"extra.{name} = extra_{name}:PATCH")
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(entries))


def medians(runs: int, *arguments: str, **variables: str) -> list[float]:
    environment = {**os.environ, "NPU_COMPAT": "", "PYTHONDONTWRITEBYTECODE": "", **variables}
    run = functools.partial(subprocess.run, env=environment, capture_output=True, check=True)
    lines = [run([sys.executable, *arguments]).stdout.splitlines()[-1] for _ in range(runs)]
    return [statistics.median(map(float, it)) for it in zip(*map(bytes.split, lines))]


def start_up(is_quick: bool) -> None:
    home = os.path.dirname(sys.modules["_npu_compat_hook"].__file__)
    (hook,) = medians(1 if is_quick else 51, "-S", "-c", START_UP, PYTHONPATH=home)
    declare_more_patches(folder := Path("extra").absolute())
    ours, theirs = medians(1 if is_quick else 7, "-c", IMPORT, PYTHONPATH=str(folder))
    print_header("start-up, with eight more patches", "added")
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
    races = [race([Way("default", it), Way("", it)], seconds) for it in operations]
    return [ratio(*times) for times in races]


def on_the_cpu(seconds: float) -> None:
    print_header("CPU tensors", "device", "deepcopy", "pickle", "save", "load")
    for count in 1, 100:
        for started in False, True:
            ratios = forked(functools.partial(cpu_ratios, count, 1024, started, seconds), True)
            cells = [f"{it:.2f}" for it in ratios]
            print_row(f"{count} x 1 KiB", "started" if started else "idle", *cells)
