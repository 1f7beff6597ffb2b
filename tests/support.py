"""Tensors, comparisons and other processes for the device tests."""

import collections
import contextlib
import io
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import warnings
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import pytest
import torch
import torch_npu

import npu_compat
from npu_compat import simulator
from npu_compat._core.takeover import gate, points
from npu_compat.helpers import formats, samples
from npu_compat.helpers.storages import format_of as format_of
from npu_compat.simulator import _native

NZ = formats.FRACTAL_NZ
packed, fractal, saved = samples.packed, samples.fractal, samples.saved
HAS_IPC = hasattr(torch_npu._C, "_share_npu_")
#: 2.7.1 and 2.8.0, which save a host copy of each tensor.
SAVES_COPIES = torch.Tensor.__reduce_ex__.__module__.startswith("torch_npu")

needs_ipc = pytest.mark.skipif(not HAS_IPC, reason="this release has no IPC")


def needs_torch(version):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"new in torch {version}")


class Tagged(torch.Tensor):
    def clone(self):  # deepcopy needs these two.
        return super().clone().as_subclass(Tagged)

    def new_empty(self, *args, **kwargs):
        return super().new_empty(*args, **kwargs).as_subclass(Tagged)


def matrix(rows=33, columns=40):
    return samples.matrix(rows, columns)


def int4_weights(rows=32, columns=256, device="npu"):
    """Weights as `npu_convert_weight_to_int4pack` tiles them, and their values in rows."""
    source = (torch.arange(rows * columns) * 7 % 13 - 6).int().view(rows, columns)
    pack = torch_npu.npu_convert_weight_to_int4pack
    return pack(fractal(source, device)), pack(source.to(device)).cpu()


def raw(tensor):
    """The bytes of the tensor's values."""
    tensor = tensor.detach().as_subclass(torch.Tensor)
    if tensor.dtype.itemsize == 1 and tensor.dtype.is_floating_point:
        tensor = tensor.view(torch.uint8)  # Not every release can copy float8.
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.cpu())
    return dense.reshape(-1).view(torch.uint8).numpy().tobytes()


def describe(tensor):
    kind = type(tensor).__name__, str(tensor.device), str(tensor.dtype), tensor.requires_grad
    return *kind, tuple(tensor.shape), raw(tensor)


def assert_same(actual, expected):
    assert describe(actual) == describe(expected)


def saved_legacy(obj):
    """Some releases ignore the argument of `torch.save` that asks for this format."""
    file = io.BytesIO()
    torch.serialization._legacy_save(obj, file, pickle, 2)
    file.seek(0)
    return file


def reloaded(obj, **options):
    return torch.load(saved(obj), **{"weights_only": False, **options})


def dumps(obj):
    return bytes(ForkingPickler.dumps(obj))


def round_trip(obj):
    return ForkingPickler.loads(dumps(obj))


def pin_saves(on=True):
    from torch.utils.serialization import config

    config.save.use_pinned_memory_for_d2h = on


@contextlib.contextmanager
def counting():
    """How far each of the simulator's counters has moved, once the block ends."""
    names = ["d2h_pinned_bytes", "d2h_pageable_bytes", "h2d_bytes", "d2d_bytes"]
    names += ["pinned_allocated_bytes", "syncs", "device_syncs", "copies"]
    torch.npu.synchronize()
    moved, before = collections.Counter(), {name: simulator.counter(name) for name in names}
    yield moved
    device_syncs = simulator.counter("device_syncs") - before["device_syncs"]
    syncs = simulator.counter("syncs") - before["syncs"]
    torch.npu.synchronize()
    moved.update({name: simulator.counter(name) - before[name] for name in names})
    moved["device_syncs"], moved["syncs"] = device_syncs, syncs
    moved["host_bytes"] = sum(moved[name] for name in names[:3])


@contextlib.contextmanager
def our_warnings():
    """The messages of npu-compat's warnings, once the block ends."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(it.message) for it in caught if "npu-compat" in str(it.message)]


class Peer:
    """Another process, which calls functions for this one. Make it before the device starts."""

    def __init__(self, patched=True):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, patched))
        self.process.start()
        theirs.close()

    def _serve(self, connection, patched):
        self.connection.close()
        if not patched:
            npu_compat.revert()
        while True:
            message = connection.recv_bytes()
            try:
                function, args = ForkingPickler.loads(message)
                connection.send((function(*args), None))
            except Exception as error:
                connection.send((None, error))
            args = None

    def __call__(self, function, *args):
        self.connection.send((function, args))
        result, error = self.connection.recv()
        if error:
            raise error
        return result

    def kill(self):
        self.process.kill()
        self.process.join()


def python(code, *options, check=True, **variables):
    """Run code in a new interpreter."""
    if disabled := os.environ.get("DISABLED_PATCH"):
        variables["NPU_COMPAT"] = f"{variables.get('NPU_COMPAT', 'default')},-{disabled}"
    done = subprocess.run(
        [sys.executable, *options, "-c", code],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stderr
    return done


def casting_to_float32_on_cuda():
    """A function under `custom_fwd`. Make it after `transfer_to_npu` is imported."""

    class Probe(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, tensor):
            return tensor

    return Probe


def go_without_the_gate():
    """Be a machine that cannot build it. Call this before any kernel is taken over."""
    gate.library.cache_clear()
    points._kind_of_slot.cache_clear()
    with mock.patch.dict(os.environ, XDG_CACHE_HOME="/dev/null/cache", PATH=""), our_warnings():
        assert points._kind_of_slot() is not gate.GateSlot


def files_entered_by(work):
    """Those of the patches and their engine. A first call may set things up."""
    work()
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        work()
    finally:
        sys.setprofile(None)
    of_the_simulator = r"/simulator/|/helpers/(caller|gradients|kernels)|/takeover/dispatch"
    return {it for it in files if "/npu_compat/" in it and not re.search(of_the_simulator, it)}


@contextlib.contextmanager
def lenient():
    """The simulator as users run it. Our tests are strict otherwise."""
    _native.set_strict(False)
    try:
        yield
    finally:
        _native.set_strict(True)


@contextlib.contextmanager
def findings_during():
    """What the simulator has found in the block, once it ends."""
    found, before = [], simulator.findings()
    yield found
    found += [finding for finding in simulator.findings() if finding not in before]
