"""On this release, each patch mends its fault, and is gated on exactly if the fault is there."""

import json
import subprocess
import sys

import torch_npu

from npu_compat.patches import PATCHES


def test_verify_sees_each_fault_that_the_gates_name_and_sees_it_gone(tmp_path):
    command = [sys.executable, "-m", "npu_compat", "verify", "--together", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["device"] == "simulated"
    assert "[9/9]" in done.stderr
    seen = {name: (it["fault_seen"], it["fault_gone"]) for name, it in report["patches"].items()}
    assert seen == {it.name: (it.affects(torch_npu.__version__), True) for it in PATCHES}
