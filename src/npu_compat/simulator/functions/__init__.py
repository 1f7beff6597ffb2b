"""What each of CANN's aclnn functions computes, for `--kernels`.

A formula works on CPU tensors over the device's memory, while torch_npu's own kernel runs above it.
Its arguments are those of CANN 9.0.1's header. Where it speaks of "the manual", that is the page
`docs/aclnn<Name>.md` of that version, in the repository ops-math, ops-nn or ops-cv.
"""

from __future__ import annotations

import functools
import importlib

from .. import _native
from . import _calls, _registry

#: Importing one declares its formulas.
_FAMILIES = """
    activations arithmetic attention foreach fused indexing losses norms optimizers plain pooling
    products random ranges reductions resampling
"""


@functools.cache
def install() -> None:
    for family in _FAMILIES.split():
        importlib.import_module(f"{__name__}.{family}")
    _calls.define()
    for name, function in _registry.every_function().items():
        texts = name.encode(), function.letters.encode(), function.overload.encode()
        _native.kernels().simulator_add_function(*texts, function.is_in_place)
