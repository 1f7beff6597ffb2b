"""What each operator does on the simulated device.

Most run torch's CPU kernel, through native/dispatch. Those that have none have a formula in one of
the modules here, and the few that are listed below stay torch_npu's own code.
"""

from __future__ import annotations

import ctypes

from . import _formulas, activation, attention, dropout, norm, recurrent, rotary

__all__ = ["activation", "attention", "dropout", "install", "norm", "recurrent", "rotary"]

#: Allocation, copies, views and formats are what patches are tested against, so they are not
#: simulated. Each is a regular expression for an operator's whole name.
LEFT_TO_TORCH_NPU = (
    "aten::(copy_|_copy_from.*|_to_copy|to|clone|contiguous)",
    "aten::((new_)?empty.*|_empty.*|_efficientzerotensor)",
    "aten::(set_|resize_.*|_resize_output_|is_set_to|_has_compatible_shallow_copy_type)",
    "aten::(is_pinned|_?pin_memory|_local_scalar_dense|item|record_stream)",
    "aten::.*(sparse|nested|quantize|mkldnn).*",
    "npu::(_?npu_(format|dtype)_cast.*|npu_convert_weight_to_int4pack)",
    "npu::(npu_(slice|indexing|broadcast|reshape|transpose)|npu_(stride|view)_copy|copy_memory_)",
    "npu::(.*empty_with.*|get_(npu_format|storage_size)|npu_change_data_ptr|_npu_storage_resize)",
)


def install() -> None:
    left_alone = f"^({'|'.join(LEFT_TO_TORCH_NPU)})$"
    ctypes.CDLL("libsimulator_kernels.so").simulator_install_kernels(left_alone.encode())
    _formulas.install()
