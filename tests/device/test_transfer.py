import functools
import importlib
import io
import pickle
import sys

import pytest
import torch
import torch.distributed as dist
from support import casting_to_float32_on_cuda, needs_torch, our_warnings, saved

import npu_compat
from npu_compat.helpers import TRANSFER

pytestmark = pytest.mark.patch("transfer", by_itself=True)


def cuda(names="all"):
    assert npu_compat.apply(names)["transfer"].state == "active"
    importlib.import_module(TRANSFER)
    assert "failed" not in {it.state for it in npu_compat.status().values()}


@pytest.mark.guards_against_harm
def test_it_is_not_imported_for_the_patch():
    npu_compat.apply("transfer")
    assert not torch.cuda.is_available()


def test_files(tmp_path):
    cuda()
    for name in "run_cuda.pt", "run_npu.pt":
        torch.save(name, tmp_path / name)
    assert torch.load(str(tmp_path / "run_cuda.pt")) == "run_cuda.pt"
    for target, expected in ("cuda:1", "npu:1"), ("cpu", "cpu"):
        loaded = torch.load(saved(torch.ones(1).cuda()), {"cuda:0": target})
        assert str(loaded.device) == expected
    assert str(torch.load(saved(torch.ones(1)), {"cpu": "cuda:1"}).device) == "npu:1"
    torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), file := io.BytesIO())
    file.seek(0)
    assert str(torch.jit.load(file, "cuda:1").weight.device) == "npu:1"


def test_devices():
    cuda()
    one = torch.ones(1024)
    moved = [one.cuda(it) for it in (1, "cuda:1", torch.device("cuda:1"))]
    moved += [torch.asarray(one, device="cuda:1"), torch.zeros(1, device=1), one.to("cuda:1")]
    moved += [torch.signal.windows.hann(4, device="cuda:1")]
    assert {str(it.device) for it in moved} == {"npu:1"}
    assert torch.cuda.memory.memory_allocated(1) == torch.npu.memory_allocated(1) > 0


def test_autocast():
    cuda("transfer")  # `autocast` makes the same edits.
    probe = casting_to_float32_on_cuda()
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
        assert torch.get_autocast_dtype("cuda") == torch.get_autocast_gpu_dtype() == torch.bfloat16
        assert probe.apply(torch.ones(1).half().cuda()).dtype == torch.float32
    assert not torch.is_autocast_enabled()


@pytest.mark.parametrize("options", [{}, pytest.param({"device_id": 0}, marks=needs_torch("2.10"))])
@pytest.mark.guards_against_harm
def test_a_process_group(tmp_path, options):
    cuda()
    (folder := tmp_path / "nccl").mkdir()
    dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1, **options)
    dist.all_reduce(tensor := torch.ones(1).cuda())
    assert (dist.get_backend(), tensor.item()) == ("hccl", 1)


def branch(tensor):
    if tensor.sum() > 0:
        return torch.zeros(1)
    return tensor


def test_wrappers_pass_for_the_originals():
    class Names(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function

    cuda()
    with Names():
        assert torch.zeros(1) is torch.zeros
    with torch.device("meta"):
        assert torch.zeros(1).is_meta
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.Generator("cuda").device.type == "npu"
    scripted = torch.jit.script(branch)
    assert torch.jit.trace(lambda it: scripted(it), torch.ones(1))(-torch.ones(1)).item() == -1
    with our_warnings() as messages:
        assert torch.jit.script(pickle.encode_long) is pickle.encode_long
    assert "left as Python" in messages[0]


def test_no_function_loses_its_cache_methods():
    importlib.import_module("torch._inductor.compile_fx")
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "torch"]
    kind = type(functools.cache(len))
    cached = [
        (module, name)
        for module in modules
        for name, value in list(vars(module).items())
        if type(value) is kind
    ]
    assert (torch._inductor.utils, "get_gpu_type") in cached
    cuda()
    lost = [
        (module, name)
        for module, name in cached
        if not hasattr(getattr(module, name), "cache_clear")
    ]
    assert not lost, lost
    torch._inductor.utils.get_gpu_type.cache_clear()
