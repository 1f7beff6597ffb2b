"""Other parts of torch and torch_npu work as well with the patches as without."""

import copy
import io
import pickle
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch_npu
from support import Peer, describe, matrix, packed, python, raw, saved
from torch._subclasses import FakeTensorMode

import npu_compat


def compiled(folder):
    def step(tensor, module):
        return tensor.clone().add_(module.bias)

    module, tensor = torch.nn.Linear(2, 2), torch.ones(2)
    module.bias.data.fill_(2)
    whole = torch.compile(lambda it: it.clone().add_(1), backend="eager", fullgraph=True)
    module = copy.deepcopy(module).to("npu").requires_grad_(False)
    total = torch.compile(step, backend="eager")(tensor.npu(), module)
    return raw(whole(tensor.npu())), raw(total)


def compiled_optimizer(folder):
    torch.ones(1).npu()
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    torch.compile(torch.optim.SGD([weight], lr=0.5).step, backend="eager")()
    return weight.tolist()


def compiled_copies(folder):
    def step(tensor):
        return copy.deepcopy(tensor.add_(1)).add_(1)

    return raw(torch.compile(step, backend="eager")(torch.ones(2).npu()))


def fake_tensors(folder):
    file = saved(matrix())
    with FakeTensorMode():
        tensor = torch.empty(3, 4, device="npu")
        results = [copy.deepcopy(tensor), torch.load(file, weights_only=False)]
        results.append(copy.deepcopy(torch.nn.Linear(2, 3, device="npu")).weight)
    return [(type(it).__name__, str(it.device), it.shape) for it in results]


def distributed_checkpoint(folder):
    state = {"weight": matrix().npu(), "row": packed()[8:16], "step": 3}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, per_thread_copy_ahead=0))
    target = {"weight": torch.zeros(33, 40).half().npu(), "row": packed(8), "step": 0}
    dcp.load(target, checkpoint_id=folder)
    return describe(target["weight"]), describe(target["row"]), target["step"]


def save_async(folder):
    torch_npu.utils.save_async({"weight": matrix().npu()}, str(folder / "async.pt"))
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    return raw(torch.load(folder / "async.pt", weights_only=False)["weight"])


def pickled_functions(folder):
    functions = [torch.load, torch.storage._load_from_bytes, torch.nn.Module.npu]
    return [pickle.loads(pickle.dumps(it)) is it for it in functions]


def torchscript(folder):
    module, file = torch.jit.trace(torch.nn.ReLU(), torch.ones(2)), io.BytesIO()
    torch.jit.save(copy.deepcopy(module), file)
    file.seek(0)
    return torch.load(file, weights_only=False)(torch.ones(2)).tolist()


USES = [compiled, compiled_optimizer, compiled_copies, fake_tensors, distributed_checkpoint]
USES += [save_async, pickled_functions, torchscript]


@pytest.mark.parametrize("use", USES)
def test_the_result_is_the_same(use, tmp_path):
    (tmp_path / "unpatched").mkdir()
    expected = Peer()(use, tmp_path / "unpatched")
    npu_compat.apply("all", force=True)
    assert use(tmp_path) == expected


@pytest.mark.parametrize("setting", ["all", "off"], ids=["patched first", "patched last"])
def test_transfer_to_npu(setting):
    code = """
import copy, io, torch, torch_npu, npu_compat
from torch_npu.contrib import transfer_to_npu
npu_compat.apply("all")
base = torch.zeros(8, dtype=torch.uint8).cuda()
view = copy.deepcopy([base, base.view(torch.half)])[1]
file, pickler = io.BytesIO(), torch.multiprocessing.reducer.ForkingPickler
torch.save(view, file)
file.seek(0)
print(
    torch.load(file, map_location="cuda:1").device,
    pickler.loads(pickler.dumps(view)).device,
    torch.nn.Linear(2, 2).cuda(1).weight.device,
    torch.nn.Linear(2, 2).cuda("cuda:1").weight.device,
    "failed" in {it.state for it in npu_compat.status().values()},
)
"""
    assert python(code, NPU_COMPAT=setting).stdout.endswith("npu:1 npu:0 npu:1 npu:1 False\n")
