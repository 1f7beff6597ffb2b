"""What the survey found. Written by tools/generate.py."""

KNOWN = (
    "2.1.0.post8",
    "2.1.0.post10",
    "2.1.0.post12",
    "2.1.0.post13",
    "2.1.0.post17",
    "2.3.1.post2",
    "2.3.1.post4",
    "2.3.1.post6",
    "2.4.0",
    "2.4.0.post2",
    "2.4.0.post4",
    "2.5.1",
    "2.5.1.post1",
    "2.6.0",
    "2.6.0.post3",
    "2.6.0.post5",
    "2.7.1",
    "2.7.1.post2",
    "2.7.1.post4",
    "2.7.1.post6",
    "2.7.1.post8",
    "2.7.1.post10",
    "2.7.1.post11",
    "2.8.0",
    "2.8.0.post2",
    "2.8.0.post4",
    "2.8.0.post5",
    "2.9.0",
    "2.9.0.post2",
    "2.9.0.post4",
    "2.9.0.post6",
    "2.9.0.post8",
    "2.9.0.post9",
    "2.9.1",
    "2.10.0",
    "2.10.0.post2",
    "2.10.0.post4",
    "2.10.0.post6",
    "2.10.0.post7",
    "2.11.0rc1",
    "2.11.0",
    "2.11.0.post2",
    "2.11.0.post3",
    "2.12.0rc1",
    "2.12.0",
    "2.12.0.post2",
    "2.12.0.post3",
    "2.13.0",
    "2.14.0",
)
#: For each patch, and each reproducer that gates a row, the releases without the fault.
SOUND = {
    "deepcopy": "",
    "share": "",
    "pinned": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
    """,
    "restart": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "save": "",
    "load": "",
    "optimizer": "",
    "pickle": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.9.0 2.9.0.post9 2.10.0.post7 2.11.0.post3 2.12.0.post3 2.13.0 2.14.0
    """,
    "module": "",
    "logs": "",
    "dataloader": "",
    "arguments": "",
    "scaler": "",
    "compile": "",
    "process": "",
    "layers": "",
    "convert": "",
    "autocast": "",
    "priority": "",
    "transfer": "",
    "fused": "",
    "accelerator": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.13.0 2.14.0
    """,
    "matmul": """
        2.6.0.post5 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8
        2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1
        2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "gradients": "",
    "values": "",
    "operators": "",
    "fallbacks": "",
    "oom": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "parallel": """
        2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0
        2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "cuda": "",
    "gradients.gradient_of_inverse": """
        2.1.0.post17 2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8
        2.7.1.post10 2.7.1.post11 2.8.0 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2
        2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "gradients.gradient_of_nanmean": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8
        2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1
        2.11.0 2.11.0.post2 2.11.0.post3 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "gradients.gradient_over_a_named_dimension": """
        2.13.0 2.14.0
    """,
    "gradients.gradient_of_a_solve_with_a_transposed_matrix": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.a_number_over_small_integers": """
        2.6.0.post5 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8
        2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1
        2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.remainder_of_integers_by_a_fraction": """
        2.6.0.post5 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8
        2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1
        2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.a_range_of_integers_from_a_fraction": "",
    "values.smooth_l1_loss_of_two_dtypes": """
        2.1.0.post13 2.1.0.post17 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0 2.8.0.post2
        2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9
        2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0
        2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.addcmul_of_two_dtypes": """
        2.1.0.post13 2.1.0.post17 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0 2.8.0.post2
        2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9
        2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0
        2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.foreach_addcdiv_of_a_long_list": """
        2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post6 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0
        2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10
        2.7.1.post11 2.8.0 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4
        2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6
        2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "values.a_right_shift_of_two_dtypes": "",
    "values.fourier_transform_of_a_column": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.7.1 2.7.1.post2 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0 2.8.0.post2 2.9.0
        2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0
        2.11.0.post2 2.11.0.post3 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.a_cast_that_must_copy": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "values.searchsorted_on_the_right_side": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "values.isin_into_an_empty_tensor": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.variance_with_a_fractional_correction": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "values.variance_into_an_empty_tensor": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.8.0 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0
        2.9.0.post2 2.9.0.post4 2.9.1 2.10.0 2.10.0.post2 2.11.0rc1 2.12.0rc1
    """,
    "values.norms_of_a_list": """
        2.1.0.post17 2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8
        2.7.1.post10 2.7.1.post11 2.8.0 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2
        2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "values.statistics_of_an_empty_layer_norm": "",
    "operators.a_power_of_a_number_on_the_cpu": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.a_number_on_the_cpu_beside_a_tensor": "",
    "operators.softmax_into_an_empty_tensor": "",
    "operators.addcmul_into_another_dtype": "",
    "operators.gradient_of_distances_with_strides": """
        2.11.0rc1
    """,
    "operators.fused_sgd_with_no_momentum": """
        2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5 2.7.1 2.7.1.post2 2.7.1.post4 2.7.1.post6
        2.7.1.post8 2.7.1.post10 2.8.0 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2
        2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6
        2.11.0rc1 2.11.0 2.11.0.post2 2.12.0rc1 2.12.0 2.12.0.post2
    """,
    "operators.ones_like_on_a_named_device": """
        2.6.0.post5 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11
        2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8
        2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1
        2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.magnitude_of_complex_numbers": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.a_complex_number_is_read": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.gradient_of_the_target_of_kl_div": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.attention_takes_one_row_of_mask": """
        2.4.0 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.attention_takes_a_float32_mask": "",
    "operators.grouped_attention_with_a_bias": """
        2.4.0 2.4.0.post2 2.4.0.post4 2.6.0.post5 2.7.1.post2 2.7.1.post4 2.7.1.post6 2.7.1.post8
        2.7.1.post10 2.7.1.post11 2.8.0.post2 2.8.0.post4 2.8.0.post5 2.9.0 2.9.0.post2
        2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.a_transposed_tensor_on_the_host_is_filled": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0
        2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.a_copy_of_a_zero_tensor": """
        2.7.1.post8 2.7.1.post10 2.7.1.post11 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.10.0.post4
        2.10.0.post6 2.10.0.post7 2.11.0 2.11.0.post2 2.11.0.post3 2.12.0rc1 2.12.0 2.12.0.post2
        2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.integers_are_averaged_over_ranks": "",
    "operators.a_sum_over_ranks_is_multiplied_first": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
    "operators.logspace_gives_float64": """
        2.7.1.post4 2.7.1.post6 2.7.1.post8 2.7.1.post10 2.7.1.post11 2.8.0.post4 2.8.0.post5
        2.9.0.post2 2.9.0.post4 2.9.0.post6 2.9.0.post8 2.9.0.post9 2.9.1 2.10.0 2.10.0.post2
        2.10.0.post4 2.10.0.post6 2.10.0.post7 2.11.0rc1 2.11.0 2.11.0.post2 2.11.0.post3
        2.12.0rc1 2.12.0 2.12.0.post2 2.12.0.post3 2.13.0 2.14.0
    """,
}
#: The releases on which a patch's reproducers could not run.
UNKNOWN: dict[str, str] = {
    "transfer": """
        2.12.0rc1
    """,
    "operators": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "fallbacks": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "cuda": """
        2.12.0rc1
    """,
    "gradients.gradient_of_a_solve_with_a_transposed_matrix": """
        2.1.0.post8 2.1.0.post10 2.3.1.post2 2.3.1.post4 2.4.0 2.4.0.post2
    """,
    "values.a_right_shift_of_two_dtypes": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6 2.4.0 2.4.0.post2 2.4.0.post4 2.5.1 2.5.1.post1 2.6.0 2.6.0.post3 2.6.0.post5
        2.7.1 2.7.1.post2 2.8.0 2.8.0.post2 2.9.0
    """,
    "operators.a_power_of_a_number_on_the_cpu": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.a_number_on_the_cpu_beside_a_tensor": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.softmax_into_an_empty_tensor": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.addcmul_into_another_dtype": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.gradient_of_distances_with_strides": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.fused_sgd_with_no_momentum": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.ones_like_on_a_named_device": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.magnitude_of_complex_numbers": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.a_complex_number_is_read": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.gradient_of_the_target_of_kl_div": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.attention_takes_one_row_of_mask": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.attention_takes_a_float32_mask": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.grouped_attention_with_a_bias": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.a_transposed_tensor_on_the_host_is_filled": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.a_copy_of_a_zero_tensor": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.integers_are_averaged_over_ranks": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.a_sum_over_ranks_is_multiplied_first": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
    "operators.logspace_gives_float64": """
        2.1.0.post8 2.1.0.post10 2.1.0.post12 2.1.0.post13 2.1.0.post17 2.3.1.post2 2.3.1.post4
        2.3.1.post6
    """,
}
