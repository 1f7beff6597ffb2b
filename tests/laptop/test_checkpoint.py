"""`npu-compat checkpoint`, where there is torch and no torch_npu.

tests/data/checkpoints.zip holds RELEASE/WRITER/WAY-SHAPE.pt, written on the simulator by real
wheels, unpatched and with npu-compat 0.1. Each is {"tiles": a FRACTAL_NZ matrix, "more": [row, 3]}.
"""

import argparse
import importlib.util
import json
import os
import pickle
import resource
import signal
import warnings
import zipfile
from pathlib import Path

import pytest
import safetensors
import torch

from npu_compat import NpuCompatError, checkpoint
from npu_compat.cli import main

assert not importlib.util.find_spec("torch_npu")
STORED = zipfile.ZipFile(Path(__file__).parent.parent / "data/checkpoints.zip")
FILES = [name for name in STORED.namelist() if name.endswith(".pt")]
REPAIRABLE, SUSPECT = "2.13.0/unpatched/legacy-padded.pt", "2.13.0/unpatched/pinned-whole.pt"
SOUND = "2.13.0/unpatched/zip-padded.pt"


@pytest.fixture(autouse=True)
def in_a_folder_with_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    STORED.extractall()


def rows(name):
    return torch.arange(512).view(16, 32) if "whole" in name else torch.arange(340).view(17, 20)


def expected_verdict(name):
    if name.startswith("2.7.1") or "unpatched/legacy" in name or "unpatched/pickle-padded" in name:
        return "repairable"
    return "suspect" if "whole" in name and "legacy" not in name else "sound"


@pytest.mark.parametrize("name", FILES)
def test_a_stored_file_converts_to_its_values_unless_it_is_suspect(name):
    report, before = checkpoint.inspect(name)[name], Path(name).read_bytes()
    assert report["verdict"] == expected_verdict(name)
    assert ("tiles" in report["tensors"]) == (report["verdict"] != "sound")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        checkpoint.convert(name, "out.pt")
    assert ["is suspect" in str(it.message) for it in caught] == [True] * (
        report["verdict"] == "suspect"
    )
    state = torch.load("out.pt", weights_only=True)
    is_scrambled = report["verdict"] == "suspect" and "unpatched/pi" in name
    assert state["tiles"].equal(rows(name).half()) != is_scrambled
    assert (state["more"][0].tolist(), state["more"][1]) == (rows(name)[0].tolist(), 3)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", FILES)
def test_it_knows_whether_stock_torch_opens_a_file(name):
    try:
        if "pickle" in name:
            pickle.loads(Path(name).read_bytes())
        else:
            torch.load(name, "cpu", weights_only=False)
        opens = True
    except (ModuleNotFoundError, RuntimeError):
        opens = False
    assert checkpoint.inspect(name)[name]["opens_in_stock_torch"] == opens


def test_untile_repairs_a_pickle_on_the_users_word():
    name = "2.10.0.post4/unpatched/pickle-whole.pt"
    assert main(["checkpoint", "convert", name, "out.pt", "--untile"]) == 0
    assert torch.load("out.pt")["tiles"].equal(rows(name).half())


@pytest.mark.parametrize(
    ("paths", "status"),
    [([SOUND], 0), ([SOUND, REPAIRABLE], 1), (["2.13.0"], 1), ([SUSPECT, "missing.pt"], 2)],
)
def test_exit_status_and_json(paths, status, capsys):
    assert main(["checkpoint", "inspect", *paths]) == status
    assert paths[0] in capsys.readouterr().out
    assert main(["checkpoint", "inspect", "--json", *paths]) == status
    found = [it for it in FILES if it.startswith("2.13.0")] if paths == ["2.13.0"] else paths
    assert sorted(json.loads(capsys.readouterr().out)) == sorted(found)


def test_a_folder_is_searched_by_content_too():
    Path("run").mkdir()
    Path("run/config.json").write_text("{}")
    torch.save(argparse.Namespace(), "run/training_args.bin")
    Path(SOUND).rename("run/pytorch_model.bin")
    reports = checkpoint.inspect("run", trust=True)
    assert list(reports) == ["run/pytorch_model.bin", "run/training_args.bin"]


def variety():
    base, weight = torch.arange(12.0), torch.nn.Parameter(torch.ones(2, 2))
    views = [base, base[2:8].view(2, 3).t(), torch.empty(0, 3), torch.tensor(1j).conj()]
    others = {"sparse": torch.eye(2).to_sparse(), "float8": torch.ones(2).to(torch.float8_e5m2)}
    plain = {3: (1.5, None, b"\xff", {1}), "size": base.shape, "dtype": torch.half}
    return {
        "views": views,
        "tied": [weight, weight],
        "model": torch.nn.Linear(1, 1).state_dict(),
        **others,
        **plain,
    }


@pytest.mark.parametrize("is_zip", [True, False])
def test_nesting_ties_and_kinds_are_kept(is_zip):
    source = variety()
    if not is_zip:
        del source["float8"]  # torch cannot read it back from a legacy file.
    torch.save(source, "in.pt", _use_new_zipfile_serialization=is_zip)
    checkpoint.convert("in.pt", "out.pt")
    for state in torch.load("out.pt", weights_only=True), checkpoint.load("in.pt"):
        assert repr(state) == repr(source)
        assert state["tied"][0] is state["tied"][1]
        assert state["views"][1].data_ptr() == state["views"][0].data_ptr() + 8
        assert state["model"]._metadata == source["model"]._metadata


def test_safetensors():
    checkpoint.convert(REPAIRABLE, "out.safetensors")
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.get_tensor("tiles").equal(rows(REPAIRABLE).half())
        assert (sorted(file.keys()), file.metadata()["more.1"]) == (["more.0", "tiles"], "3")
    assert checkpoint.inspect("out.safetensors")["out.safetensors"]["verdict"] == "sound"


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


@pytest.mark.parametrize(
    "save", [torch.save, lambda obj, name: Path(name).write_bytes(pickle.dumps(obj))]
)
def test_no_code_runs_unless_the_file_is_trusted(save):
    save([torch.ones(1), RunsCode()], "in.pt")
    assert "posix.mkdir" in checkpoint.inspect("in.pt")["in.pt"]["error"]
    assert checkpoint.inspect("in.pt", trust=True)["in.pt"]["verdict"] == "sound"
    with pytest.raises(NpuCompatError, match=r"names posix\.mkdir.*--trust"):
        checkpoint.convert("in.pt", "out.pt")
    assert not os.path.exists("it ran") and not os.path.exists("out.pt")
    checkpoint.load("in.pt", trust=True)
    assert os.path.exists("it ran")


def test_a_trusted_module_converts_with_a_warning():
    torch.save(module := torch.nn.Linear(2, 2), "in.pt")
    with pytest.warns(RuntimeWarning, match=r"still names torch\.nn\.modules\.linear\.Linear"):
        checkpoint.convert("in.pt", "out.pt", trust=True)
    assert torch.load("out.pt", weights_only=False).weight.equal(module.weight)


def with_a_flipped_value(data):
    values = rows(SOUND).half().numpy().tobytes()
    return data.replace(values, values[::-1])


DAMAGE = {
    "it is empty": (SOUND, lambda data: b""),
    "cut short or damaged": (SOUND, lambda data: data[:-200]),
    "shorter than it should be": (REPAIRABLE, lambda data: data[:-10]),
    "Bad CRC": (SOUND, with_a_flipped_value),
    "Git LFS pointer": (SOUND, lambda data: b"version https://git-lfs"),
    "not a torch file": (SOUND, lambda data: b"<html>"),
    "more follows": (REPAIRABLE, lambda data: data * 2),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_gets_one_line_and_leaves_the_old_result(cause, capsys):
    name, damage = DAMAGE[cause]
    Path("in.pt").write_bytes(damage(Path(name).read_bytes()))
    Path("out.pt").write_text("old")
    assert main(["checkpoint", "convert", "in.pt", "out.pt"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and "in.pt" in line
    assert Path("out.pt").read_text() == "old" and not list(Path().glob(".*"))


def test_inspect_reads_no_tensor_of_a_zip():
    Path("in.pt").write_bytes(with_a_flipped_value(Path(SOUND).read_bytes()))
    assert checkpoint.inspect("in.pt")["in.pt"]["verdict"] == "sound"


def test_it_never_writes_over_its_input():
    os.symlink(SOUND, "link.pt")
    with pytest.raises(NpuCompatError, match="the file to be read"):
        checkpoint.convert(SOUND, "link.pt")


@pytest.mark.parametrize("target", ["out.pt", "out.safetensors"])
def test_a_full_disk_leaves_no_half_file(target):
    torch.save([torch.ones(1 << 18)], "in.pt")
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, limits[1]))
    try:
        with pytest.raises(NpuCompatError, match=target):
            checkpoint.convert("in.pt", target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not os.path.exists(target) and not list(Path().glob(".*"))


def test_a_large_file_shows_progress(capsys):
    torch.save([torch.zeros(16 << 20, dtype=torch.uint8) for _ in range(10)], "in.pt")
    assert main(["checkpoint", "convert", "in.pt", "out.pt"]) == 0
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[-1]) == (10, "100%: 160 of 160 MiB")
