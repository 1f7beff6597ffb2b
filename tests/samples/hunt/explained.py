"""Why each wrong result of the hunt is wrong. Each was judged against op-plugin's source."""

import re

from npu_compat.faults import errors, forms, gradients, values
from npu_compat.faults._declaration import Fault

ANY = ".*"
BITS = "(conjugate|negative) bit"
#: A fault of docs/faults.md, or why the difference is none; and patterns for subjects and variants.
#: A variant may be followed by a dtype. The first row that matches counts.
EXPLAINED = [
    (
        gradients.forward_gradient_of_repeat_interleave,
        r"""
        .*(repeat_interleave|kl_div|inverse|slogdet|stft|softm..|renorm|attention|affine_grid).*
        |fft\..*|bfloat16|half|c?double|cfloat|.*with_logits|aten.fill_diagonal_|linalg.inv
        """,
        "forward gradients",
    ),
    (
        gradients.second_gradient_of_bce_with_logits,
        r".*(with_logits|repeat_interleave|kl_div|renorm|conv_tbc|affine_grid).*",
        "second gradients",
    ),
    (forms.magnitude_of_complex_numbers, "aten.slogdet", ".*, complex64"),
    (values.repeats_of_a_negated_view, ".*repeat_interleave.*|aten.slogdet", BITS),
    (gradients.gradient_of_a_matrix_times_a_batch, "aten.matmul", ANY),
    (gradients.gradient_through_a_filled_diagonal, "aten.fill_diagonal_", ANY),
    (gradients.gradient_of_slogdet, "aten.slogdet", ANY),
    (gradients.gradient_of_inverse, "aten.inverse|linalg.inv", ANY),
    (gradients.gradient_of_the_target_of_kl_div, ".*kl_div.*", ANY),
    (gradients.gradient_of_the_target_of_bce_with_logits, ".*with_logits", ANY),
    (
        gradients.gradient_of_a_solve_with_a_transposed_matrix,
        r"linalg\.(solve(_ex)?|tensorsolve|det.singular)",
        "strides|expanded|second gradients",
    ),
    (values.fused_adamw_after_an_overflow, "optim.AdamW", "fused, with a scaler"),
    (values.padding_of_a_packed_sequence, r"aten\.(_pad_packed_sequence|lstm.packed)", ANY),
    (values.a_cast_that_must_copy, "aten.to.*", "side effects"),
    (values.a_number_over_small_integers, "pairs.(div|true_divide|/)", "(number|CPU 0-d) and .*"),
    (values.triangular_solve_of_a_conjugate, "linalg.solve_triangular", BITS),
    (values.a_range_of_integers_from_a_fraction, "arange", "plain"),
    (values.shift_of_a_conjugate, ".*fftshift", BITS),
    ("the CPU leaves an `out` with strides unwritten", "nn.functional.gelu", "out with strides"),
    (values.gelu_that_must_be_exact, "nn.functional.gelu", ANY),
    (forms.variance_into_an_empty_tensor, "var|std", "out that is empty"),
    (
        forms.magnitude_of_complex_numbers,
        r"abs|.*l1_loss|linalg\.norm.*|(var|std)(_mean)?",
        ".*, complex64",
    ),
    (values.variance_with_a_fractional_correction, "(var|std)(_mean)?", ANY),
    (forms.a_cast_to_float64, "to|double|float_power", ANY),
    (forms.indices_of_pooling, ".*max_pool.d", ANY),
    (forms.isin_into_an_empty_tensor, "isin", "out that is empty"),
    (forms.norms_of_a_list, "_foreach_norm", ANY),
    (forms.statistics_of_an_empty_layer_norm, "native_layer_norm", "(?!16 bits).*"),
    (forms.remainder_of_integers_by_a_fraction, "pairs.fmod", "tensor and number"),
    (forms.a_right_shift_of_two_dtypes, "pairs.__rshift__", "tensor and tensor"),
    (forms.ones_like_on_a_named_device, "ones_like", ANY),
    (forms.dropout_gradient_of_integers, "native_dropout_backward|exp|erfc", ANY),
    (errors.softmax_into_an_empty_tensor, r".*softmax.*|linalg\.svd.*", "out that is empty"),
    ("`channels_last` is ignored, and the tensor itself is given", "float", "side effects"),
    (
        "the statistics that only backward reads have another dtype, or are not empty in eval",
        "_?native_(batch|group|layer)_norm.*",
        ANY,
    ),
    (
        "torch wraps a number with no dimensions round to the other's dtype, and CANN promotes",
        "pairs.*",
        "tensor and (CPU )?0-d|(CPU )?0-d and tensor",
    ),
]


#: The faults that no patch mends, as they are within the rounding of bfloat16.
_NOT_MENDED = [values.gelu_that_must_be_exact]


def should_be_mended(explanation):
    faults = [row[0] for row in EXPLAINED if isinstance(row[0], Fault)]
    return explanation in [fault.__name__ for fault in faults if fault not in _NOT_MENDED]


def explanation_of(subject, case):
    """`case` is a variant and a dtype, such as "strides, float32"."""
    for explanation, subjects, variants in EXPLAINED:
        is_of_the_variant = re.fullmatch(rf"({variants})(, \w+)?", case)
        if is_of_the_variant and re.fullmatch(subjects, subject, re.VERBOSE):
            return getattr(explanation, "__name__", explanation)
    return None
