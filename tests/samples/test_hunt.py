"""A seeded part of the hunt: it finds what tools/hunt.py recorded, and no more or less."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import hunt
import pytest
import torch
import torch_npu
from hunt import composites, explained
from kernel_pages import HUNT

from npu_compat.helpers import kernels

RECORDED = json.loads(HUNT.read_text())
SEEDED_SUBJECTS = 60
PARTS = 2
#: These differ in nothing but a name for a dimension, or are covered by their functional forms.
NOT_HUNTED = r".*\.(\w*names\w*|[dD]imname\w*|dim_DimnameList|out)"


@pytest.mark.parametrize("part", range(PARTS))
def test_it_finds_what_is_recorded_and_explains_it(part):
    wrong, cann = (RECORDED[torch_npu.__version__][field] for field in ("wrong", "cann"))
    chance = random.Random(torch.__version__)
    seeded = chance.sample(sorted(hunt.SUBJECTS), SEEDED_SUBJECTS)
    seeded += chance.sample(sorted(wrong), SEEDED_SUBJECTS // 2)
    names = sorted(set(seeded))[part::PARTS]
    script = Path(__file__).with_name("run_hunt.py")
    variables = ["NPU_COMPAT=off", f"NPU_COMPAT_SIM_CANN={cann}"]
    command = ["env", *variables, sys.executable, script, "|".join(map(re.escape, names))]
    found = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert found["unexplained"] == []
    assert found["wrong"] == {name: wrong[name] for name in names if name in wrong}
    assert found["counts"]["right"] > 10 * len(names)


def test_each_explanation_accounts_for_something_on_some_release():
    used = {
        explained.explanation_of(subject, case)
        for found in RECORDED.values()
        for subject, cases in found["wrong"].items()
        for case in cases.split("; ")
    }
    assert used == {getattr(row[0], "__name__", row[0]) for row in explained.EXPLAINED}


def test_each_composition_that_torch_npu_replaces_is_a_subject():
    replaced = {
        overload.removeprefix("aten::").partition(".")[0]
        for overload in torch._C._dispatch_get_all_op_names()
        if kernels.has_kernel(overload, "CompositeImplicitAutograd")
        and overload.startswith("aten::")
        and kernels.has_torch_npus_kernel(overload)
        and not re.fullmatch(NOT_HUNTED, overload)
    }
    assert len(replaced) > 20
    assert replaced - {name.split()[0] for name in composites.CALLS} == set()
