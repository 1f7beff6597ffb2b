"""The operators whose samples do not give the CPU's results on the simulator, and why."""

import torch

#: Their results are random or uninitialised, so only shapes and dtypes are compared.
UNREPEATABLE = r"""
    (new_)?empty.*|rand.*|normal.*|uniform|bernoulli|cauchy|exponential|geometric|log_normal
    |multinomial|.*dropout.*|.*rrelu|.*fractional_max_pool.*|.*_lowrank|resize_.*
"""

#: Unpatched, and with the CPU's values: by an operator, its dtypes that differ, and why. A test
#: fails if one of them does not. tools/samples.json has the same for `--kernels`, with the patches.
DIFFERENCES = {
    "nn.functional.binary_cross_entropy_with_logits": (
        "float32 bfloat16 float64",
        "torch_npu gives the target no gradient",
    ),
    "scatter_reduce.prod": ("float64", "torch_npu's cast to float64, in backward, gives float32"),
    "index_reduce.prod": ("float64", "torch_npu's cast to float64, in backward, gives float32"),
    "tensor_split": (
        "float32 bfloat16 int64 bool complex64 float64",
        "its sample needs a tensor to stay on the CPU",
    ),
}

#: By an operator and a dtype, why a patch may change samples that seem right without it.
NOT_THE_SAME_BITS = {
    ("cdist", torch.float64): "older releases call an `aclop` kernel, which no trial checks",
    ("histc", torch.bfloat16): "its kernel reads a value first, which ends the trial",
    ("histc", torch.float64): "its kernel reads a value first, which ends the trial",
    ("linalg.lstsq", torch.float32): "LAPACK's gelsy differs from call to call",
    ("linalg.lstsq.grad_oriented", torch.float32): "LAPACK's gelsy differs from call to call",
    ("nn.functional.binary_cross_entropy_with_logits", torch.bfloat16): (
        "the target's missing gradient is within the tolerance"
    ),
}
