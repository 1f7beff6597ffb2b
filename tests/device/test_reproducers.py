"""On this release, each patch mends its fault, and is gated on exactly if the fault is there."""

import functools
import json
import re
import subprocess
import sys
import traceback

import outcomes
import pytest
import torch_npu

from npu_compat import __version__, faults
from npu_compat._core import catalogue
from npu_compat._diagnose import symptoms
from npu_compat._diagnose.logs import show
from npu_compat._verify import isolate
from npu_compat._verify.worker import trial

pytestmark = pytest.mark.on_every_turn

PATCHES = list(catalogue.built_in().values())


def test_verify_sees_each_fault_that_the_gates_name_and_sees_it_gone(tmp_path):
    command = [sys.executable, "-m", "npu_compat", "verify", "--together", "--json"]
    command += [it.name for it in PATCHES]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["device"] == "simulated"
    assert (report["npu_compat"], f"[{len(PATCHES)}/" in done.stderr) == (__version__, True)
    seen = {name: (it["fault_seen"], it["fault_gone"]) for name, it in report["patches"].items()}
    assert seen == {it.name: (it.releases(torch_npu.__version__), True) for it in PATCHES}


def test_the_faults_of_the_kernels_are_those_that_the_survey_recorded(tmp_path):
    command = [sys.executable, "-m", "npu_compat", "verify", "--faults", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    rows = outcomes.read()[torch_npu.__version__]
    recorded = {it.reproducer: it.outcome for it in rows if it.patch == outcomes.OF_KERNELS}
    assert report["patches"] == {}
    assert {name: outcomes.verdict([it]) for name, it in report["faults"].items()} == {
        name: outcomes.verdict([it]) for name, it in recorded.items()
    }


def test_no_patch_of_copies_or_files_alone_brings_on_the_fault_of_another():
    def fails(reproducer, names):
        return isolate.is_failure(isolate.outcome(functools.partial(trial, reproducer, names), 60))

    patches = [it for it in PATCHES if it.name in "deepcopy share pinned save load pickle"]
    sound = [run for it in patches for run in it.reproducers if not fails(run, [])]
    broken = [(it.name, run.__name__) for it in patches for run in sound if fails(run, [it.name])]
    assert sound and not broken


#: Each symptom is in the survey's record, or in a whole log from 2.7.1 or from the release here.
WITNESSES = {"GLOBAL": "2.6.0", "not a zipfile": "2.10.0.post4", "from_dlpack": "2.13.0"}
WITNESSES["DT_FLOAT8"] = "2.10.0.post4"


def log_of(reproducer):
    def run():
        try:
            return trial(reproducer, [])
        except Exception:
            return traceback.format_exc()

    return isolate.outcome(run, 120)


def found(log, patch):
    reader = symptoms.Symptoms({patch.name: patch})
    show([log], reader)
    return reader.by_patch().get(patch.name, {})


@pytest.mark.parametrize("patch", [it for it in PATCHES if it.symptoms], ids=lambda it: it.name)
def test_the_symptoms_are_those_of_the_real_tracebacks(patch):
    # The errors of these say nothing that could tell them from a user's own mistake.
    logs = [log_of(it) for it in patch.reproducers if it not in faults.ALL]
    # A reproducer asserts, or turns a warning into an error, where the fault gives no error.
    errors = [it for it in logs if not re.search(r"^(ok|n/a|AssertionError|\w+Warning)", it, re.M)]
    # Python 3.9 names no class in this message, so nothing in it points to a patch.
    errors = [it for it in errors if "TypeError: __init__() got" not in it]
    assert [it for it in errors if not found(it, patch)] == []
    rows = [row for rows in outcomes.read().values() for row in rows]
    logs += [row.outcome for row in rows if row.patch == patch.name]
    for symptom in patch.symptoms:
        release = next((it for text, it in WITNESSES.items() if text in symptom), "2.7.1")
        last_line = symptom.rpartition("\n")[2]  # The record has no more of a traceback.
        is_seen = found("\n".join(logs), patch._replace(symptoms=[last_line]))
        assert is_seen or release != torch_npu.__version__
