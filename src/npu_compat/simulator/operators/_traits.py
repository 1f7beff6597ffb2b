"""The operators that the door treats apart. Each entry is a regular expression for a whole name."""

from __future__ import annotations

import re
from collections.abc import Iterator

import torch

_PATTERNS = {
    # Allocation, copies, views and formats are what patches are tested against, so torch_npu's own
    # code runs them for real.
    "is_left_to_torch_npu": (
        "aten::(copy_|_copy_from.*|_to_copy|to|clone|contiguous)",
        "aten::((new_)?empty.*|_empty.*|_efficientzerotensor)",
        "aten::(set_|resize_.*|_resize_output_|is_set_to|_has_compatible_shallow_copy_type)",
        "aten::(is_pinned|_?pin_memory|_local_scalar_dense|item|record_stream)",
        "aten::.*(sparse|nested|quantize|mkldnn).*",
        "npu::(_?npu_(format|dtype)_cast.*|npu_convert_weight_to_int4pack)",
        "npu::(npu_(slice|indexing|broadcast|reshape|transpose)|npu_(stride|view)_copy)",
        "npu::(.*empty_with.*|get_(npu_format|storage_size)|npu_change_data_ptr)",
        "npu::(copy_memory_|_npu_storage_resize)",
    ),
    # torch_npu's kernel calls only other operators, so it gives the right values here.
    "is_composed_by_torch_npu": (
        "npu::((fft_r2c|fft_c2r|stft|npu_gather|matmul_double)_backward)",
    ),
    # torch_npu's way is checked, and the values come from its fused form or torch's composition.
    # Its attention fills a mask of four million entries for each call, which is slow on a CPU.
    "keeps_torchs_autograd": ("aten::scaled_dot_product_attention",),
    # Only backward reads these operators' later results, so it is no finding if they differ.
    "saves_later_results": (
        "aten::(_?native_batch_norm.*|native_(layer|group)_norm|_fused_rms_norm)",
        "aten::(.*_forward|_ctc_loss|_embedding_bag.*|_thnn_fused_.*_cell)",
    ),
    # Only autograd gets these operators' results, and it casts them as it needs.
    "has_private_results": (".*(_backward|_grad).*",),
    # They are given the CPU's form of what their forward saved, which torch_npu's kernel would
    # refuse. So they are not tried; their forward was, with the same dtypes.
    "takes_saved_results": (
        "aten::(max_pool.d_with_indices|adaptive_max_pool.d|native_dropout)_backward",
    ),
    # Nothing stands in for ATB's functions, or for those that measure a workspace.
    "is_never_tried": ("atb::.*", "npu::.*_workspace"),
    # They call an operator with two results, and drop the one that differs on a chip.
    "hides_later_results": ("aten::(dropout|max_pool.d)",),
    # CANN takes dtypes for these that torch's checks refuse, such as int32 for a target.
    "takes_more_dtypes": (
        "aten::(nll_loss.*|multilabel_margin_loss.*|gather|scatter.*|put_?)",
        "aten::(mean|sub_?|_softmax_backward_data)",
    ),
    # In 16 bits, the CPU rounds their steps, and op-plugin's tests show that a chip is more exact.
    # So the strict simulator computes them in float32.
    "rounds_only_once": (
        "aten::(.*conv.*|grid_sampler.*|upsample_.*linear.*|matmul_backward)",
        "(aten::|npu::npu_)binary_cross_entropy_with_logits.*",
    ),
    # torch_npu's kernel reads neither `grad_scale` nor `found_inf`, and nor does a strict run.
    "ignores_the_scaler": ("aten::_fused_adamw_",),
    # torch_npu's kernels for several layers keep every value, and so does a strict run.
    "ignores_dropout": ("aten::(lstm|gru)",),
    # torch_npu has no gradient for these. Unless it is strict, the simulator gives the formula's.
    "lacks_gradient": ("npu::(npu_add_rms_norm|.*_backward.*|.*_grad)",),
    # The gradient comes from the formula: torch_npu's needs a workspace of its own kernel's.
    "has_own_gradient": ("aten::(_thnn_fused_(lstm|gru)_cell|lstm)",),
}


def of_every_operator() -> Iterator[tuple[str, str]]:
    """Each trait, with the name of each operator that has it."""
    overloads = torch._C._dispatch_get_all_op_names()
    names = {overload.partition(".")[0] for overload in overloads}
    for trait, patterns in _PATTERNS.items():
        for name in filter(re.compile("|".join(patterns)).fullmatch, names):
            yield trait, name
