"""Copy, save and send a published model with tied weights, and compare it with its CPU original.

It needs transformers, and downloads distilbert/distilgpt2 (350 MB). Without an NPU, run
`npu-compat simulate python examples/distilgpt2.py`.
"""

import copy
import hashlib
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import torch_npu  # noqa: F401

State = dict[str, torch.Tensor]


def fingerprints(state: State) -> dict[str, tuple[object, ...]]:
    return {
        name: (it.dtype, it.shape, hashlib.sha256(it.cpu().numpy().tobytes()).hexdigest())
        for name, it in state.items()
    }


def on_npu(state: State) -> dict[str, tuple[object, ...]]:
    if any(tensor.device.type != "npu" for tensor in state.values()):
        raise RuntimeError("a tensor has left the NPU")
    return fingerprints(state)


def deep_copied(model: torch.nn.Module, folder: Path) -> State:
    clone = copy.deepcopy(model)
    if clone.lm_head.weight is not clone.transformer.wte.weight:
        raise RuntimeError("the weights are no longer tied")
    return clone.state_dict()


def saved_pinned(model: torch.nn.Module, folder: Path) -> State:
    if torch.__version__ >= "2.7":  # The setting is new in torch 2.7.
        from torch.utils.serialization import config

        config.save.use_pinned_memory_for_d2h = True
    torch.save(model.state_dict(), folder / "model.pt")
    return torch.load(folder / "model.pt")


def through_safetensors(model: torch.nn.Module, folder: Path) -> State:
    safetensors.torch.save_model(model, str(folder / "model.safetensors"))
    blank = copy.deepcopy(model)
    for tensor in blank.state_dict().values():
        tensor.zero_()
    safetensors.torch.load_model(blank, folder / "model.safetensors", device="npu:0")
    return blank.state_dict()


def main() -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    original = fingerprints(model.state_dict())
    model.to("npu")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for way in deep_copied, saved_pinned, through_safetensors:
            results[way.__name__] = on_npu(way(model, Path(folder)))
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        results["sent_to_another_process"] = pool.apply(on_npu, [model.state_dict()])
    for way, result in results.items():
        equal = sum(result.get(name) == it for name, it in original.items())
        print(f"{way}: {equal} of {len(original)} tensors equal the original bit for bit")
    raise SystemExit(any(result != original for result in results.values()))


if __name__ == "__main__":
    main()
