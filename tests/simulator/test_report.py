"""`npu-compat simulate --report`, as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest

SIMULATE = [sys.executable, "-m", "npu_compat", "simulate"]
JOB = """\
import multiprocessing, os, torch, torch_npu
def work(rank):
    for _ in range(3):
        values = torch.tensor([2.0, 1.0], dtype=torch.float64).npu(rank).sort()[0]
    print(values.tolist(), torch.ones(1).npu().lgamma(), flush=True)
    os._exit(0)
ranks = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in (0, 1)]
for rank in ranks:
    rank.start()
    rank.join()
raise SystemExit(max(rank.exitcode for rank in ranks) + 6)
"""


def simulate(folder, *arguments):
    variables = {"NPU_COMPAT": "-operators", **os.environ, "NPU_COMPAT_SIM_STRICT": ""}
    command = [*SIMULATE, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def test_the_ranks_findings_are_merged(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = simulate(tmp_path, "--report", "report.json", sys.executable, "job.py")
    assert done.returncode == 6 and done.stdout.count("[1.0, 2.0]") == 2
    refused, fallback = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert "DT_DOUBLE" in refused.pop("detail")
    assert refused == {
        "kind": "refused",
        "operator": "aten::sort",
        "where": f"{tmp_path}/job.py:4",
        "count": 6,
        "patch": "operators",
    }
    assert (fallback["kind"], fallback["count"]) == ("cpu-fallback", 2)
    rows = [line.split() for line in done.stderr.splitlines()]
    assert ["refused", "aten::sort", "job.py:4", "6", "operators"] in rows
    assert fallback["patch"] is None and "NPU_COMPAT=+operators mends 1 of them." in done.stderr


def test_strict_raises_and_without_a_report_one_line_is_printed(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = simulate(tmp_path, "--strict", sys.executable, "job.py")
    assert done.returncode == 7 and "DT_DOUBLE" in done.stderr
    ours = [line for line in done.stderr.splitlines() if line.startswith("npu-compat:")]
    assert ours == done.stderr.splitlines()[-1:] and "(1 refused)" in ours[0]


def test_a_clean_job_prints_nothing_and_replaces_an_old_report(tmp_path):
    (tmp_path / "report.json").write_text("old")
    done = simulate(tmp_path, "--report", "report.json", "true")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert json.loads((tmp_path / "report.json").read_text()) == {"findings": []}


@pytest.mark.parametrize("report", ["missing/report.json", "."])
def test_a_report_that_cannot_be_written_stops_the_job_from_starting(tmp_path, report):
    done = simulate(tmp_path, "--report", report, "touch", "started")
    assert done.returncode == 2 and "cannot write the report" in done.stderr
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_job_and_shows_in_the_status(number):
    command = [*SIMULATE, "sh", "-c", "echo started; exec sleep 600"]
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **restore) as job:
        assert job.stdout.readline() == b"started\n"
        job.send_signal(number)
        assert job.stdout.read() == b""  # The pipe closes only once the job itself has ended.
    assert job.returncode == -number


def test_a_job_may_handle_a_signal():
    script = "trap 'exit 3' TERM; echo started; while :; do sleep 0.1; done"
    with subprocess.Popen([*SIMULATE, "sh", "-c", script], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.terminate()
    assert job.returncode == 3


def test_in_a_spawned_worker_that_runs_only_a_library_the_librarys_line_is_given(tmp_path):
    library = tmp_path / "site-packages/server.py"
    library.parent.mkdir()
    library.write_text("def serve():\n import torch, torch_npu\n torch.ones(1).npu().lgamma()")
    code = "import sys, multiprocessing; sys.path.append('site-packages'); import server\n"
    code += "multiprocessing.get_context('spawn').Process(target=server.serve).start()"
    simulate(tmp_path, "--report", "report.json", sys.executable, "-c", code)
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert finding["where"].endswith("site-packages/server.py:3")


#: Each has a finding. The patch that mends it, if any, is beside it.
MIXED = {
    "x.double()": "operators",
    "doubles.mm(doubles)": "operators",
    "torch.nn.functional.linear(doubles, doubles)": "operators",
    "x.view(1, 2, 1, 2).contiguous(memory_format=torch.channels_last)": "operators",
    "torch.ones([2] * 9).npu().transpose(0, 1).contiguous()": "operators",
    "x.hypot(x)": "fallbacks",
    "doubles.hypot(doubles)": None,
    "x.bool().fmax(x.bool())": None,
    "x.lgamma()": None,
    "torch_npu.npu_rms_norm(doubles, doubles[0])": None,
}


def test_a_patch_is_named_for_just_the_findings_that_it_ends(tmp_path):
    start = "import torch, torch_npu; x = torch.ones(2, 2).npu()"
    start += "; doubles = torch.ones(2, 2, dtype=torch.float64).npu()"
    (tmp_path / "job.py").write_text("\n".join([start, *MIXED]))

    def patches_by_call(setting):
        os.environ["NPU_COMPAT"] = setting
        assert simulate(tmp_path, "--report", "r.json", sys.executable, "job.py").returncode == 0
        findings = json.loads((tmp_path / "r.json").read_text())["findings"]
        return {[*MIXED][int(it["where"].split(":")[-1]) - 2]: it["patch"] for it in findings}

    assert patches_by_call("-operators") == MIXED
    assert patches_by_call("all") == {call: None for call, patch in MIXED.items() if not patch}
