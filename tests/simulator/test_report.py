"""`npu-compat simulate --report`, as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.on_every_turn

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
    report = json.loads((tmp_path / "report.json").read_text())
    refused, fallback = report["findings"]
    assert report["run"]["exit_status"] == 6 and report["run"]["npu_calls"] > 12
    assert report["run"]["peak_bytes"] == {"0": 2 << 20, "1": 2 << 20}
    assert "DT_DOUBLE" in refused.pop("detail")
    assert refused == {
        "kind": "refused",
        "operator": "aten::sort",
        "where": f"{tmp_path}/job.py:4",
        "count": 6,
        "patch": "operators",
        "raised": False,
        "code": JOB.splitlines()[3].strip(),
    }
    assert (fallback["kind"], fallback["count"]) == ("cpu-fallback", 2)
    row = r"^job.py:4: refused aten::sort: .*DT_DOUBLE.* \[6 calls; \+operators mends it\]$"
    assert re.search(row, done.stderr, re.MULTILINE) and "ended with status 6" in done.stderr
    assert fallback["patch"] is None and "NPU_COMPAT=+operators mends 1 of them." in done.stderr


def test_strict_raises_and_one_line_sums_it_up(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = simulate(tmp_path, "--strict", sys.executable, "job.py")
    assert done.returncode == 7 and "DT_DOUBLE" in done.stderr
    ours = [line for line in done.stderr.splitlines() if line.startswith("npu-compat:")]
    assert ours == done.stderr.splitlines()[-1:] and "(1 refused)" in ours[0]


def test_a_job_that_never_used_the_npu_is_told_so_and_replaces_an_old_report(tmp_path):
    (tmp_path / "report.json").write_text("old")
    done = simulate(tmp_path, "--report", "report.json", "true")
    assert (done.returncode, done.stdout) == (0, "") and "never used the NPU" in done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["findings"], report["run"]["npu_calls"]) == ([], 0)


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
        assert simulate(tmp_path, "--report", "r.json", sys.executable, "job.py").returncode == 1
        findings = json.loads((tmp_path / "r.json").read_text())["findings"]
        return {[*MIXED][int(it["where"].split(":")[-1]) - 2]: it["patch"] for it in findings}

    assert patches_by_call("-operators") == MIXED
    through_the_cpu = [call for call in MIXED if "doubles, doubles)" in call or ".mm(" in call]
    left = [call for call, patch in MIXED.items() if not patch or call in through_the_cpu]
    assert patches_by_call("all") == dict.fromkeys(left)


def test_a_finding_fails_the_run_unless_it_is_let_pass(tmp_path):
    script = "import torch, torch_npu\ntry: torch.ones(2, dtype=torch.float64).npu().sort()"
    (tmp_path / "job.py").write_text(script + "\nexcept RuntimeError: pass")
    job = sys.executable, "job.py"
    done = simulate(tmp_path, "--report", "known.json", *job)
    assert done.returncode == 1 and "this fails for 1 finding" in done.stderr
    done = simulate(tmp_path, "--baseline", "known.json", *job)
    assert done.returncode == 0 and "no new findings" in done.stderr
    assert simulate(tmp_path, "--strict", *job).returncode == 0
    done = simulate(tmp_path, "--baseline", "known.json", "--report", "known.json", *job)
    assert done.returncode == 2 and "aten::sort" in (tmp_path / "known.json").read_text()
