"""Which operators a run tries: CI a seeded part, and `--all-samples` all."""

import json
import random

import known
import torch
import torch_npu
from compare import OPERATORS
from kernel_pages import SAMPLES

SAMPLES_OF_EACH = 6
OPERATORS_IN_CI = 100
#: Their faults were silent, so CI always tries them.
ALWAYS = {"true_divide", "cov", "corrcoef", "addbmm", "gather", "renorm", "stft", "matmul"}
ALWAYS |= {"mul", "remainder", "masked_select", "nn.functional.scaled_dot_product_attention"}
#: By an operator, its dtypes that fail with every patch on. CI tries these and `known`'s too.
FAILURES = {
    name: failure["dtypes"]
    for name, failure in json.loads(SAMPLES.read_text())[torch_npu.__version__]["failures"].items()
}
ALWAYS |= {*FAILURES, *known.DIFFERENCES}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        seeded = random.Random(torch.__version__).sample(sorted(OPERATORS), OPERATORS_IN_CI)
        names = OPERATORS if metafunc.config.getoption("--all-samples") else ALWAYS.union(seeded)
        metafunc.parametrize("name", sorted(names))
