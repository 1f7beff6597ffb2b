"""A training step: with patches against none, and on the NPU against the CPU."""

from __future__ import annotations

import functools
import importlib
import os
import statistics
import warnings
from collections.abc import Callable

import torch
from measure import Contestant, forked, print_header, print_row, race_apart, ratio

from npu_compat import simulator
from npu_compat._core.takeover import gate
from npu_compat.helpers import TRANSFER

DISTILGPT2 = {"n_layer": 6}
#: So small that the time is nearly all Python's, where any cost of a patch would show.
TINY = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 97}


Step = Callable[[], float]


def gpt2_step(sizes: dict[str, int], device: str) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(**sizes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    loader = torch.utils.data.DataLoader(torch.randint(97, (2, 64)), batch_size=2)

    def step() -> float:
        batch = next(iter(loader)).to(device)
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def encoder_step(device: str) -> Step:
    model = torch.nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    batch = torch.randn(2, 16, 32).to(device)

    def step() -> float:
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


SMALL_MODELS = {
    "one encoder layer": encoder_step,
    "a tiny GPT-2": functools.partial(gpt2_step, TINY),
}


def times(step_on: Callable[[str], Step], seconds: float, heats: int) -> list[list[float]]:
    on_npu, on_cpu = functools.partial(step_on, "npu"), functools.partial(step_on, "cpu")

    def without_the_gate() -> Step:
        gate.library.cache_clear()
        os.environ.update(XDG_CACHE_HOME="/dev/null/cache", PATH="")
        return on_npu()

    ways = [("", on_npu), ("default", on_npu), ("all", on_npu), ("all", without_the_gate)]
    return race_apart([Contestant(*way) for way in [*ways, ("", on_cpu)]], seconds, heats)


def compare_the_simulators_ways(is_quick: bool, seconds: float) -> None:
    def with_kernels(step_on: Callable[[str], Step]) -> Step:
        simulator.run_kernels()
        return step_on("npu")

    print_header("a step on the simulator", "ms", "with `--kernels`")
    for name, step_on in SMALL_MODELS.items():
        ways = [functools.partial(step_on, "npu"), functools.partial(with_kernels, step_on)]
        contestants = [Contestant("", way) for way in ways]
        measure = functools.partial(race_apart, contestants, 4 * seconds, 1 if is_quick else 4)
        usual, kernels = forked(measure, must_work=True)
        print_row(name, f"{statistics.median(usual) * 1e3:.1f}", f"{ratio(kernels, usual):.2f}")


def compare_the_translators(is_quick: bool, seconds: float) -> None:
    def with_transfer(step_on: Callable[[str], Step]) -> Step:
        with warnings.catch_warnings(record=True):
            importlib.import_module(TRANSFER)
        return step_on("cuda")

    titles = "`cuda` alone", "with the default set"
    print_header('a step that says "cuda"', "ms under `transfer_to_npu`", *titles)
    for name, step_on in list(SMALL_MODELS.items())[: 1 if is_quick else None]:
        prepare = functools.partial(with_transfer, step_on)
        contestants = [Contestant(patches, prepare) for patches in ("", "cuda", "default,cuda")]
        measure = functools.partial(race_apart, contestants, 12 * seconds, 1 if is_quick else 8)
        theirs, *ours = forked(measure, must_work=True)
        ratios = (f"{ratio(each, theirs):.3f}" for each in ours)
        print_row(name, f"{statistics.median(theirs) * 1e3:.1f}", *ratios)


def main(is_quick: bool, seconds: float) -> None:
    import transformers.models.gpt2.modeling_gpt2  # noqa: F401  Or each process would import it.

    titles = "the default set", "every patch", "every patch, without the gate"
    print_header("a training step", "ms unpatched", *titles, "unpatched, against the CPU")
    models = [
        *((name, step_on, 8) for name, step_on in SMALL_MODELS.items()),
        ("distilgpt2", functools.partial(gpt2_step, DISTILGPT2), 1),
    ]
    for name, step_on, heats in models[: 2 if is_quick else None]:
        measure = functools.partial(times, step_on, 12 * seconds, 1 if is_quick else heats)
        unpatched, *patched, on_cpu = forked(measure, must_work=True)
        ratios = [*(ratio(each, unpatched) for each in patched), ratio(unpatched, on_cpu)]
        print_row(
            name, f"{statistics.median(unpatched) * 1e3:.1f}", *(f"{it:.3f}" for it in ratios)
        )
