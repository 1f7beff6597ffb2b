"""Families of tensors over shared storages, which can be built on the NPU or on the CPU."""

from typing import NamedTuple

import torch
from hypothesis import strategies as st
from support import Tagged, format_of, fractal, raw

DTYPES = [torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float32]
VIEWS = {
    "same": lambda t: t.detach(),
    "offset": lambda t: t[1:] if t.dim() else t,
    "strided": lambda t: t[..., ::2] if t.dim() else t,
    "transposed": lambda t: t.transpose(0, -1),
    "expanded": lambda t: t.expand(2, *t.shape),
    "empty": lambda t: t[:0] if t.dim() else t,
    "scalar": lambda t: t[(0,) * t.dim()] if t.numel() else t,
    "conjugated": lambda t: t.conj(),
}
# The simulator cannot slice a private format.
PRIVATE_VIEWS = ["same", "transposed"]


class Member(NamedTuple):
    dtype: torch.dtype
    views: list
    kind: str


class Family(NamedTuple):
    shape: tuple
    dtype: torch.dtype
    device: str
    private: bool
    members: list


@st.composite
def _family(draw, mixed_dtypes, subclasses, private_formats):
    private = private_formats and draw(st.integers(0, 4)) == 0
    any_dtype = st.sampled_from([*DTYPES, torch.complex64])
    dtype = torch.float16 if private else draw(any_dtype)
    shapes = [(16, 32), (3, 8)] if private else [(3, 8), (8,), (2, 2, 16), (0, 8)]
    dtypes = st.just(dtype) if private else st.just(dtype) | any_dtype
    members = st.builds(
        Member,
        dtypes if mixed_dtypes else st.just(draw(dtypes)),
        st.lists(st.sampled_from(PRIVATE_VIEWS if private else list(VIEWS)), max_size=2),
        st.sampled_from(
            ["tensor", "leaf", "parameter", "with attribute"] + ["subclass"] * subclasses
        ),
    )
    shape, device = draw(st.sampled_from(shapes)), draw(st.sampled_from(["npu:0", "npu:1"]))
    return Family(shape, dtype, device, private, draw(st.lists(members, min_size=1, max_size=3)))


def families(mixed_dtypes=True, subclasses=True, private_formats=True):
    return st.lists(_family(mixed_dtypes, subclasses, private_formats), min_size=1, max_size=2)


def build(family, on_npu):
    size = torch.Size(family.shape).numel() * family.dtype.itemsize
    base = (torch.arange(size) % 59 + 1).to(torch.uint8)  # No dtype reads these as NaN.
    base = base.view(family.dtype) if size else torch.empty(0, dtype=family.dtype)
    base = base.reshape(family.shape).clone()
    if on_npu:
        torch.npu.config.allow_internal_format = True
        base = fractal(base, family.device) if family.private else base.to(family.device)
    return [_member(base, member, family.private) for member in family.members]


def _member(base, member, private):
    tensor = base.detach() if member.dtype == base.dtype else base.view(member.dtype)
    # Nor can it clone one that is transposed, as Parameter's deepcopy does.
    for view in [] if private and member.kind == "parameter" else member.views:
        tensor = VIEWS[view](tensor)
    tensor = tensor.detach()
    has_grad = tensor.is_floating_point()
    if member.kind == "parameter":
        return torch.nn.Parameter(tensor, has_grad)
    if member.kind == "subclass":
        return tensor.as_subclass(Tagged)
    if member.kind == "with attribute":
        tensor.note = "kept"
    return tensor.requires_grad_(has_grad and member.kind == "leaf")


def observe(tensors):
    """All that a program can see of the tensors, as a list of their values for each aspect."""
    places = [it.untyped_storage()._cdata if it.numel() else None for it in tensors]
    return {
        "values": [(it.dtype, tuple(it.shape), raw(it)) for it in tensors],
        "class": [type(it) for it in tensors],
        "requires_grad": [(it.requires_grad, it.is_leaf) for it in tensors],
        "attributes": [getattr(it, "note", None) for it in tensors],
        "layout": [(it.stride(), it.storage_offset()) if it.numel() else None for it in tensors],
        "ties": [place and places.index(place) for place in places],
        "device": [str(it.device) for it in tensors],
        "format": [it.device.type == "npu" and format_of(it) == 29 for it in tensors],
    }
