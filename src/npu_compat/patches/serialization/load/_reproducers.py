"""The faults that `load` mends."""

from __future__ import annotations

import io
import mmap
import os
import pickle
from collections import OrderedDict
from typing import Any

from npu_compat.helpers import formats, samples, torch, torch_npu


class _AsWrittenBy271:
    """Pickles as torch_npu 2.7.1 pickles an NPU tensor."""

    def __init__(self, host: torch.Tensor, requires_grad: bool = False) -> None:
        place = (0, tuple(host.shape), host.stride())
        self.args: Any = (host._typed_storage(), *place, requires_grad, OrderedDict(), formats.ND)

    def __reduce__(self) -> tuple[Any, ...]:
        return torch_npu.utils.storage._rebuild_npu_tensor, self.args


def old_file_with_weights_only() -> None:
    samples.need_torch("2.4")
    file = samples.saved(_AsWrittenBy271(samples.matrix()))
    samples.expect_same(torch.load(file, weights_only=True), samples.matrix().npu())


def old_file_with_requires_grad() -> None:
    loaded = samples.reloaded(_AsWrittenBy271(samples.matrix(), requires_grad=True))
    samples.expect(loaded.requires_grad and loaded.is_leaf, "it is no leaf that requires grad")


def old_file_onto_second_device() -> None:
    device, file = samples.second_device(), samples.saved(_AsWrittenBy271(samples.matrix()))
    loaded = torch.load(file, map_location=device, weights_only=False)
    samples.expect_same(loaded, samples.matrix().to(device))


def mmap_from_path_object() -> None:
    import pathlib
    import tempfile

    with tempfile.NamedTemporaryFile() as file:
        torch.save(samples.matrix(), file.name)
        samples.expect_same(torch.load(pathlib.Path(file.name), mmap=True), samples.matrix())


def shared_mmap_writes_through() -> None:
    import tempfile

    samples.need_torch("2.4")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "zeros.pt")
        torch.save(torch.zeros(4), path)
        torch.serialization.set_default_mmap_options(mmap.MAP_SHARED)
        torch.load(path, mmap=True).add_(1)
        samples.expect(torch.load(path).tolist() == [1] * 4, "the writes were lost")


def module_in_legacy_file() -> None:
    file, module = io.BytesIO(), torch.nn.Linear(2, 2)
    torch.serialization._legacy_save(module, file, pickle, 2)
    file.seek(0)
    loaded = torch.load(file, map_location="npu:0", weights_only=False)
    samples.expect_same(loaded.weight, module.weight.to("npu:0"))


def keeps_the_real_error() -> None:
    samples.need_torch("2.5")
    missing = f"npu:{torch.npu.device_count()}"
    try:
        torch.load(samples.saved(torch.ones(2)), map_location=missing, weights_only=True)
    except RuntimeError:
        return
    raise AssertionError(f"it loaded onto {missing}, which does not exist")


ALL = (
    old_file_with_weights_only,
    old_file_with_requires_grad,
    old_file_onto_second_device,
    mmap_from_path_object,
    shared_mmap_writes_through,
    module_in_legacy_file,
    keeps_the_real_error,
)
