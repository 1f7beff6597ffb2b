import bz2
import gzip
import json
import lzma

import pytest

from npu_compat import Patch
from npu_compat._diagnose import logs, symptoms

LINE = "Error: dtype torch.bfloat16 is not a toy"
LOGS = {
    "plain": f"step 1\n{LINE}\n".encode(),
    "rank": f"[rank3]: Type{LINE}".encode(),
    "ray": f"\x1b[36m(Worker pid=7)\x1b[0m {LINE}\x1b[32m [repeated 7x]\x1b[0m".encode(),
    "colours": b"\x1b[1;35mError\x1b[0m: \x1b[35mdtype torch.bfloat16 is not a toy\x1b[0m",
    "windows": f"第一步\r\n{LINE}\r\n".encode("utf-16"),
    "pasted from a page": LINE.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "other encodings": "第一步\n".encode("gbk") + b"\xff\0\r" + LINE.encode(),
}


@pytest.mark.parametrize("kind", LOGS)
def test_a_log_as_it_comes(machine, kind):
    machine.install("2.7.1")
    (machine.folder / "job.log").write_bytes(LOGS[kind])
    done = machine.cli("explain", "job.log", "--json")
    found = json.loads(done.stdout)["patches"]
    assert (done.returncode, list(found)) == (0, ["x.always"])
    assert (found["x.always"]["state"], found["x.always"]["matches"]) == ("active", [LINE])


def test_the_advice_fits_the_state(machine):
    machine.install("2.8.0")
    log = "an old complaint\nan extra complaint"
    text = machine.cli("explain", input=log).stdout
    assert "x.old (not-needed)" in text and "Turn it on with NPU_COMPAT=+x.extra" in text
    machine.cli("lock")
    locked = machine.cli("explain", input=log, NPU_COMPAT_LOCK=str(machine.lock))
    assert "The lock leaves it off" in locked.stdout


@pytest.mark.parametrize("log", ["", "Error: dtype\nis not a toy"])
def test_no_symptom_gives_status_1(machine, log):
    machine.install("2.7.1")
    done = machine.cli("explain", "--json", input=log)
    assert (done.returncode, json.loads(done.stdout)["patches"]) == (1, {})


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_log_is_read_whatever_its_name_and_a_cut_one_is_refused(machine, module):
    machine.install("2.7.1")
    data = module.compress(LOGS["windows"])
    (machine.folder / "job.log.1").write_bytes(data)
    assert LINE in machine.cli("explain", "job.log.1").stdout
    (machine.folder / "job.log.1").write_bytes(data[:-9])
    done = machine.cli("explain", "job.log.1")
    assert done.returncode == 2 and "cannot read job.log.1" in done.stderr


@pytest.mark.parametrize(
    ("word", "status", "answer"),
    [
        ("507015", 0, "ASCEND_LAUNCH_BLOCKING"),
        ("ez1001", 0, "bad-argument"),
        ("out-of-memory", 0, "expandable_segments"),
        ("operators", 0, "refuses or miscomputes"),
        ("123456", 1, "is not known here"),
        ("train.log", 2, "cannot read train.log: No such file"),
    ],
)
def test_a_code_or_a_name_can_be_asked_for(machine, word, status, answer):
    done = machine.cli("explain", word)
    assert done.returncode == status and answer in done.stdout + done.stderr


@pytest.mark.parametrize("cut", range(1, len(LOGS["colours"]), 7))
def test_a_symptom_may_straddle_two_reads(cut):
    patches = {"p": Patch("p", "", tuple, symptoms=["Error: dtype … is not a toy"])}
    text, reader = LOGS["colours"].decode(), symptoms.Symptoms(patches)
    logs.show(["." * logs.CHUNK + text[:cut], text[cut:]], reader)
    assert [it.match for it in reader.by_patch()["p"].values()] == [LINE]
