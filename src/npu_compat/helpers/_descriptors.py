"""Two facts about a storage that only torch_npu's C++ has, read through ctypes.

Both rely on the Itanium C++ ABI, which torch is built with on x86-64 and on Arm.
"""

from __future__ import annotations

import ctypes
import functools

from ._modules import torch

_WORD = ctypes.sizeof(ctypes.c_void_p)
#: `at_npu::native::get_npu_storage_sizes(const at::Tensor&)`, which is in every release's C++ API.
_GET_STORAGE_SIZES = "_ZN6at_npu6native21get_npu_storage_sizesERKN2at6TensorE"


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def has_descriptor(storage: torch.UntypedStorage) -> bool:
    """Whether an NPU storage is of torch_npu's class, rather than torch's own.

    One from DLPack or a raw pointer may be of torch's. torch_npu does not check, and reads
    whatever lies beyond the end of the object as its descriptor.
    """
    return not _is_torchs_class(_word_at(storage._cdata))


@functools.cache
def _is_torchs_class(virtual_table: int) -> bool:
    type_info = _word_at(virtual_table - _WORD)
    return ctypes.string_at(_word_at(type_info + _WORD)) == b"N3c1011StorageImplE"


class _Vector(ctypes.Structure):
    """A `std::vector<int64_t>`."""

    _fields_ = (
        ("begin", ctypes.c_size_t),
        ("end", ctypes.c_size_t),
        ("end_of_capacity", ctypes.c_size_t),
    )


def stored_shape(tensor: torch.Tensor) -> list[int]:
    """The shape of the tensor's storage in its own format, tiles and padding included."""
    library = ctypes.CDLL("libtorch_npu.so")
    get_sizes, delete = library[_GET_STORAGE_SIZES], library["_ZdlPv"]
    get_sizes.restype = _Vector
    # An `at::Tensor` is one pointer, which `_cdata` gives.
    vector = get_sizes(ctypes.byref(ctypes.c_void_p(tensor._cdata)))
    sizes = [_word_at(address) for address in range(vector.begin, vector.end, _WORD)]
    delete(ctypes.c_void_p(vector.begin))
    return sizes
