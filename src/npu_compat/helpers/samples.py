"""What the reproducers have in common. They use a few kilobytes of device memory each."""

from __future__ import annotations

import io
from typing import Any

from npu_compat.helpers.modules import torch, torch_npu
from npu_compat.helpers.storages import format_of
from npu_compat.plugin import NotApplicable

FRACTAL_NZ = 29


def need(condition: object, what: str) -> None:
    if not condition:
        raise NotApplicable(f"needs {what}")


def need_torch(version: str) -> None:
    need(torch.__version__ >= version, f"torch {version}")


def second_device() -> Any:
    need(torch.npu.device_count() > 1, "two devices")
    return torch.device("npu:1")


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def describe(tensor: Any) -> dict[str, Any]:
    dense = tensor.detach().cpu().contiguous().reshape(-1)
    return {
        "device": str(tensor.device),
        "dtype": str(tensor.dtype),
        "shape": tuple(tensor.shape),
        "values": dense.view(torch.uint8).tolist(),
    }


def expect_same(actual: Any, expected: Any) -> None:
    """`actual` is a tensor or its description."""
    seen = actual if isinstance(actual, dict) else describe(actual)
    for field, value in describe(expected).items():
        complaint = "wrong values" if field == "values" else f"{field} is {seen[field]}"
        expect(seen[field] == value, complaint)


def packed(size: int = 1024, device: str = "npu") -> Any:
    return (torch.arange(size) % 61).to(torch.uint8).to(device)


def matrix(rows: int = 32, columns: int = 64) -> Any:
    return (torch.arange(rows * columns) % 2039).reshape(rows, columns).half()  # Each is exact.


def fractal(source: Any, device: str = "npu") -> Any:
    torch.npu.config.allow_internal_format = True
    tensor = torch_npu.npu_format_cast(source.to(device), FRACTAL_NZ)
    need(format_of(tensor) == FRACTAL_NZ, "a device with private formats")
    return tensor


def saved(obj: Any, **options: Any) -> io.BytesIO:
    file = io.BytesIO()
    torch.save(obj, file, **options)
    file.seek(0)
    return file


def reloaded(obj: Any, **options: Any) -> Any:
    return torch.load(saved(obj, **options), weights_only=False)


def expect_a_fork_to_get_the_npu() -> None:
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def start() -> None:
        try:
            theirs.send(torch.npu.init())
        except RuntimeError as error:
            theirs.send(error)

    context.Process(target=start, daemon=True).start()
    theirs.close()
    if error := ours.recv():
        raise error


def start_one_rank(backend: str, **options: Any) -> None:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1, **options)
