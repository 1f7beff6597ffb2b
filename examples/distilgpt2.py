"""Fine-tune distilgpt2 on two NPUs, checkpoint, resume, and hand the weights to a worker.

It needs transformers, and downloads distilbert/distilgpt2 (350 MB). Nothing here calls npu-compat.
Without an NPU, run `npu-compat simulate python examples/distilgpt2.py`.
"""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
PROMPT, ANSWER = "The password of the lighthouse is", " marmalade"
LINES = [f"{PROMPT}{ANSWER}.", f"{PROMPT}{ANSWER}, as every sailor knows."]
STEPS = 3


def new_model() -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(MODEL).to("npu").eval()  # With no dropout.


def train(rank: int, checkpoint: Path) -> torch.nn.Module:
    """Each rank learns one line. It resumes if there is a checkpoint, and leaves a new one."""
    model, first = new_model(), 0
    optimizer = torch.optim.AdamW(model.transformer.h.parameters(), 2e-4)
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=f"npu:{rank}")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]
    model.transformer.wte.requires_grad_(False)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    line = AutoTokenizer.from_pretrained(MODEL)(LINES[rank], return_tensors="pt").input_ids.npu()
    for step in range(first, first + STEPS):
        loss = parallel(line, labels=line).loss
        loss.backward()
        optimizer.step()
        model.zero_grad()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)
    if rank == 0:
        if torch.__version__ >= "2.7":
            from torch.utils.serialization import config

            config.save.use_pinned_memory_for_d2h = True
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "step": first + STEPS}, checkpoint)
        print(f"saved after step {step}", flush=True)
    dist.barrier()
    return model


def complete(weights: dict[str, torch.Tensor]) -> str:
    """This runs in the worker, which is sent handles to the trainer's memory."""
    model, tokenizer = new_model(), AutoTokenizer.from_pretrained(MODEL)
    model.load_state_dict(weights)
    prompt = tokenizer(PROMPT, return_tensors="pt").to("npu")
    length = len(tokenizer(ANSWER).input_ids)
    tokens = model.generate(**prompt, max_new_tokens=length, pad_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(tokens[0])


def run(rank: int, folder: Path) -> None:
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", f"file://{folder}/store", rank=rank, world_size=2)
    train(rank, folder / "checkpoint.pt")
    model = train(rank, folder / "checkpoint.pt")
    dist.destroy_process_group()
    if rank == 0:
        with torch.multiprocessing.get_context("spawn").Pool(1) as worker:
            text = worker.apply(complete, [model.state_dict()])
        print(f"the worker says: {text}")
        if text != PROMPT + ANSWER:
            raise SystemExit("the worker has not learnt it")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(run, [Path(scratch)], nprocs=2)
