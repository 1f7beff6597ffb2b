"""The cases that have no result to compare, mostly as the CPU's is no measure."""

import re

RESHAPED = "no rows|no columns|no dimensions|others with no dimensions|.*broadcasts?"
#: By the reason, patterns for the subjects and for their variants.
PASSED_OVER = {
    "the CPU does not check these shapes, and reads beyond its operands": (
        r"""
        .*batch_norm.*|_chunk_cat|_segment_reduce.*|.*pdist|.*(ctc|multi_margin)_loss
        |aten\.(_weight_norm|gru|lstm).*
        """,
        RESHAPED,
    ),
    "the CPU takes an `out` with strides for one without": (
        r"lu_unpack|linalg\.lu|nn\.functional\.avg_pool3d|narrow_copy",
        "out with strides",
    ),
    "the CPU takes an expanded operand for a dense one": (
        r".*median|native_group_norm",
        "expanded",
    ),
    "an expanded matrix is singular": (r"linalg\.(inv|solve|tensor).*", "expanded"),
    "older releases read an NPU's descriptor from the CPU's storage, and may or may not crash": (
        r"pairs\.__i?[lr]shift__",
        "tensor and CPU 0-d",
    ),
    "the CPU's fails `gradgradcheck`": (r"aten\._weight_norm.*", "second gradients"),
    "the CPU gives empty attention the shape of the query, and does not broadcast it": (
        r".*scaled_dot_product_attention",
        "no columns",
    ),
}


def is_passed_over(subject, variant):
    return any(
        re.fullmatch(subjects, subject, re.VERBOSE) and re.fullmatch(variants, variant)
        for subjects, variants in PASSED_OVER.values()
    )
