"""On this release, each patch mends its fault, and is gated on exactly if the fault is there."""

import functools
import json
import subprocess
import sys

import torch_npu

from npu_compat._core import catalogue
from npu_compat._verify import isolate
from npu_compat._verify.worker import trial

PATCHES = list(catalogue.built_in().values())


def test_verify_sees_each_fault_that_the_gates_name_and_sees_it_gone(tmp_path):
    command = [sys.executable, "-m", "npu_compat", "verify", "--together", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["device"] == "simulated"
    assert "[9/9]" in done.stderr
    seen = {name: (it["fault_seen"], it["fault_gone"]) for name, it in report["patches"].items()}
    assert seen == {it.name: (it.releases(torch_npu.__version__), True) for it in PATCHES}


def test_no_patch_alone_brings_on_the_fault_of_another():
    def fails(reproducer, names):
        trial = functools.partial(trial, reproducer, names)
        return isolate.is_failure(isolate.outcome(trial, seconds=60))

    sound = [(it, run) for it in PATCHES for run in it.reproducers if not fails(run, [])]
    broken = [
        (patch.name, owner.name, run.__name__)
        for patch in PATCHES
        for owner, run in sound
        if fails(run, [patch.name])
    ]
    assert sound and not broken
