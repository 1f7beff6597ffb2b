"""The ways in which SGLang and verl send weights to their inference workers."""

import base64
import io
import os
import pickle

import pytest
import torch
import torch_npu
from support import Peer, describe, dumps, fractal, matrix, needs_ipc, raw

pytestmark = pytest.mark.patch("share")


class AllowList(pickle.Unpickler):
    """As SGLang, which loads nothing but tensors and plain containers."""

    MODULES = ("torch", "torch._utils", "torch.storage", "torch.nn.parameter", "collections")

    def find_class(self, module, name):
        assert module in (*self.MODULES, "torch_npu.multiprocessing.reductions"), (module, name)
        return super().find_class(module, name)


def load_update(text):
    weights = AllowList(io.BytesIO(base64.b64decode(text))).load()
    return [(name, describe(tensor)) for name, tensor in weights]


@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_sglang_loads_named_tensors_from_text_through_an_allow_list(mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    worker = Peer()
    weights = [("dense", torch.nn.Parameter(matrix().npu())), ("tiled", fractal(matrix()))]
    text = base64.b64encode(dumps(weights)).decode()
    assert worker(load_update, text) == [(name, describe(it)) for name, it in weights]


replaced = {}


def reduce_with_device_name(tensor):
    rebuild, args = replaced["reduce"](tensor)
    return rebuild, (*args[:6], f"card-{args[6]}", *args[7:])


def rebuild_from_device_name(*args):
    return replaced["rebuild"](*args[:6], int(args[6].removeprefix("card-")), *args[7:])


def patch_as_sglang():
    reductions, theirs = torch.multiprocessing.reductions, torch_npu.multiprocessing.reductions
    replaced.update(reduce=reductions.reduce_tensor, rebuild=theirs.rebuild_npu_tensor)
    reductions.reduce_tensor = reduce_with_device_name
    theirs.rebuild_npu_tensor = rebuild_from_device_name
    reductions.init_reductions()


@needs_ipc
def test_sglang_replaces_the_reducer_and_the_rebuild_function():
    patch_as_sglang()
    worker, tensor = Peer(), matrix().to("npu:1")
    message = dumps(tensor)
    assert b"rebuild_from_device_name" in message and b"card-1" in message
    assert worker(describe, tensor) == describe(tensor)
    assert pickle.loads(message).data_ptr() == tensor.data_ptr()


bucket = {}


def open_bucket(rebuild, args):
    bucket["buffer"] = rebuild(*args[:6], torch.npu.current_device(), *args[7:])


def read_bucket(offset, shape, dtype):
    size = shape.numel() * dtype.itemsize
    return raw(bucket["buffer"][offset : offset + size].view(dtype).view(shape).clone())


@needs_ipc
@pytest.mark.parametrize("mode", ["auto", "copy"])
@pytest.mark.guards_against_harm
def test_verl_sends_a_buffers_handle_once_and_then_rewrites_it(mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    worker, buffer = Peer(), torch.zeros(4096, dtype=torch.uint8, device="npu")
    worker(open_bucket, *torch.multiprocessing.reductions.reduce_tensor(buffer))
    for step in range(3):
        weight = (matrix() + step).npu()
        buffer[64 : 64 + weight.nbytes].copy_(weight.view(-1).view(torch.uint8))
        torch.npu.synchronize()
        assert worker(read_bucket, 64, weight.shape, weight.dtype) == raw(weight)
