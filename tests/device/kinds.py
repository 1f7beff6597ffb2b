"""Many kinds of tensor, for test_harm.py. Those on the NPU are on its second device."""

import io

import torch
import torch_npu
from support import Tagged, fractal, int4_weights, matrix, packed
from torch.utils import dlpack

DEVICE = "npu:1"
#: What the tensors that only point at memory point at.
_kept = []


def plain():
    return matrix(32, 64).to(DEVICE)


def keep(tensor):
    _kept.append(tensor)
    return tensor


def through_dlpack(tensor):
    return dlpack.from_dlpack(dlpack.to_dlpack(keep(tensor)))


def over(storage, dtype=torch.half):
    return torch.empty(0, dtype=dtype, device=DEVICE).set_(storage)


def raw_pointer():
    owner = keep(plain())
    make = torch._C._construct_storage_from_data_pointer
    return make(owner.data_ptr(), owner.device, owner.nbytes)


def redirected():
    """As the fused optimizers leave a parameter."""
    tensor = torch.empty(64, dtype=torch.half, device=DEVICE)
    torch_npu.npu_change_data_ptr(tensor, keep(plain()), 128)
    return tensor


def loaded_view():
    file = io.BytesIO()
    torch.save(packed(64, DEVICE).view(4, 16).clone().view(torch.int16), file)
    file.seek(0)
    return torch.load(file, weights_only=False).to(DEVICE)


def with_attribute():
    tensor = plain()
    tensor.note = "kept"
    return tensor


KINDS = {
    "plain": plain,
    "scalar": lambda: torch.tensor(3.0).to(DEVICE),
    "bool": lambda: torch.tensor([True, False]).to(DEVICE),
    "empty": lambda: torch.empty(0, 3, device=DEVICE),
    "slice": lambda: plain()[2:5, ::2],
    "transposed base": lambda: matrix().t().to(DEVICE),
    "expanded": lambda: plain()[0].expand(3, -1),
    "dtype view": lambda: packed(1024, DEVICE)[512:576].view(torch.half),
    "loaded dtype view": loaded_view,
    "conjugated": lambda: torch.tensor([1 + 2j, 3j]).to(DEVICE).conj(),
    "float8": lambda: packed(64, DEVICE).view(torch.float8_e4m3fn),
    "whole tiles": lambda: fractal(matrix(32, 64), DEVICE),
    "padded tiles": lambda: fractal(matrix(), DEVICE),
    "int32 tiles": lambda: fractal(matrix(32, 64).int(), DEVICE),
    "int4 tiles": lambda: int4_weights(device=DEVICE)[0],
    "parameter": lambda: torch.nn.Parameter(plain()),
    "subclass": lambda: plain().as_subclass(Tagged),
    "with attribute": with_attribute,
    "dlpack": lambda: through_dlpack(plain()),
    "dlpack of a row": lambda: through_dlpack(plain()[1]),
    "raw pointer": raw_pointer,
    "storage slice": lambda: over(keep(plain()).untyped_storage()[128:256]),
    "redirected": redirected,
    "cpu": matrix,
    "cpu subclass": lambda: matrix().as_subclass(Tagged),
    "meta": lambda: torch.empty(3, 4, device="meta"),
    "sparse": lambda: torch.eye(3).to_sparse(),
}
#: Those whose memory torch_npu may not know as its own.
FOREIGN = {"dlpack", "dlpack of a row", "raw pointer"}
#: The values of those that `.cpu()` cannot be trusted to give.
VALUES = {
    "int4 tiles": lambda: int4_weights(device=DEVICE)[1],
    "dlpack": lambda: matrix(32, 64),
    "dlpack of a row": lambda: matrix(32, 64)[1],
    "raw pointer": lambda: matrix(32, 64),
}
