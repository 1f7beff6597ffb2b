"""What each operator does on the simulated device.

Every one comes in by the door in native/dispatch, which tries torch_npu's own kernel and then takes
the values from torch's CPU kernel. Those that have none have a formula in one of the modules here.
"""

from __future__ import annotations

import importlib
import importlib.util

from ...helpers import kernels
from .. import _formulas, _native
from . import _traits

#: Importing one declares its formulas.
_FAMILIES = """
    activation attention batch_norm cache dropout experts gradients inference_attention norm
    products quantization recurrent rotary routing sampling
"""


def install() -> None:
    for family in _FAMILIES.split():
        importlib.import_module(f"{__name__}.{family}")
    if importlib.util.find_spec("vllm_ascend"):
        importlib.import_module(f"{__name__}.vllm_ascend")
    _formulas.define()
    for trait, name in _traits.of_every_operator():
        _native.kernels().simulator_add_trait(trait.encode(), name.encode())
    _native.enable_trials()
    _native.kernels().simulator_install_kernels()
    # torch_npu's kernel for one operator may call another, which a patch has now mended.
    on_a_takeover = _native.kernels().simulator_forget_verdicts
    kernels.listen(on_a_takeover, _native.record_detour, _native.record_unchecked)
    _formulas.load_other_packages()
