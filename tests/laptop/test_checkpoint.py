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
import subprocess
import sys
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


def tiled(values, width):
    """As op-plugin lays out a matrix: [tile column, tile row, row in the tile, column in it]."""
    rows, columns = values.shape
    padded = torch.nn.functional.pad(values, (0, -columns % width, 0, -rows % 16))
    return torch.cat(padded.split(width, 1)).flatten()


class InFormat:
    """Pickles as an NPU tensor does whose storage holds these elements."""

    def __init__(self, stored, shape, name="FRACTAL_NZ"):
        sizes = "/".join(map(str, shape))
        keys = f"npu_format_/{name}", f"base_sizes_/{sizes}/", f"storage_sizes_/{sizes}/"
        place = 0, shape, (shape[1], 1)
        self.args = stored._typed_storage(), *place, False, {}, dict.fromkeys(keys, True)

    def __reduce__(self):
        return torch._utils._rebuild_tensor_v2, self.args


def save_tiled(columns, width, dtype=torch.int32, name="FRACTAL_NZ"):
    """Beside a float16 matrix, whose tiles are 16 wide whatever the user says."""
    values = torch.arange(32 * columns).view(32, columns).to(dtype)
    state = [InFormat(tiled(values, width), values.shape, name)]
    state.append(InFormat(tiled(rows("whole").half(), 16), (16, 32)))
    torch.save(state, "in.pt", _use_new_zipfile_serialization=False)
    return [values.tolist(), rows("whole").tolist()]


def converted(path="out.pt"):
    return [tensor.tolist() for tensor in torch.load(path)]


@pytest.mark.parametrize(
    ("columns", "width", "dtype", "name"),
    [
        (24, 8, torch.int32, "FRACTAL_NZ"),
        (40, 16, torch.int32, "FRACTAL_NZ"),
        (36, 8, torch.float32, "FRACTAL_NZ"),
        (40, 32, torch.float16, "FRACTAL_NZ"),
        (32, 2, torch.int32, "FRACTAL_NZ_C0_2"),
        (64, 32, torch.float32, "FRACTAL_NZ_C0_32"),
    ],
)
def test_a_width_that_the_size_or_the_name_tells(columns, width, dtype, name):
    expected = save_tiled(columns, width, dtype, name)
    assert checkpoint.inspect("in.pt")["in.pt"]["verdict"] == "repairable"
    checkpoint.convert("in.pt", "out.pt")
    assert converted() == expected


@pytest.mark.parametrize("width", [8, 16, 32])
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_a_width_that_the_file_cannot_tell_is_asked_for(width, dtype, capsys):
    expected = save_tiled(64, width, dtype)
    report = checkpoint.inspect("in.pt")["in.pt"]
    assert report["verdict"] == "suspect" and "8 or 16 or 32 wide" in report["tensors"]["0"]
    for untile in False, True:
        with pytest.raises(NpuCompatError, match="--untile WIDTH"):
            checkpoint.convert("in.pt", "out.pt", untile=untile)
        assert not Path("out.pt").exists()
    assert main(["checkpoint", "convert", "--untile", str(width), "in.pt", "out.pt"]) == 0
    assert (converted(), capsys.readouterr().err) == (expected, "")


def test_inspect_checks_the_checksums_and_shows_its_progress(capsys):
    torch.save([torch.ones(40 << 20), torch.ones(4)], "large.pt")
    assert main(["checkpoint", "inspect", "large.pt"]) == 0
    assert capsys.readouterr().err.splitlines()[-1] == "100%: 160 of 160 MiB"
    Path("in.pt").write_bytes(with_a_flipped_value(Path(SOUND).read_bytes()))
    report = checkpoint.inspect("in.pt")["in.pt"]
    assert report["verdict"] is None and "Bad CRC" in report["error"]


def test_a_width_that_cannot_be_is_refused():
    save_tiled(32, 8)
    with pytest.raises(NpuCompatError, match="8 or 16 or 32 wide, not 12"):
        checkpoint.convert("in.pt", "out.pt", untile=12)


@pytest.mark.parametrize("position", [0, 1, 2])
def test_untile_needs_no_width_wherever_it_stands(position):
    name = "2.10.0.post4/unpatched/pickle-whole.pt"
    arguments = [name, "out.pt"]
    arguments.insert(position, "--untile")
    assert main(["checkpoint", "convert", *arguments]) == 0
    assert torch.load("out.pt")["tiles"].equal(rows(name).half())


@pytest.mark.parametrize(("mark", "verdict"), [("", "suspect"), ("1", "suspect"), ("2", "sound")])
@pytest.mark.parametrize("columns", [32, 20])
def test_int32_that_the_device_cast_is_vouched_for_only_by_the_second_mark(mark, verdict, columns):
    values = torch.arange(32 * columns).int()
    torch.save(InFormat(values, (32, columns)), "in.pt")
    if mark:
        with zipfile.ZipFile("in.pt", "a") as file:
            file.writestr("in/.plain_rows", mark)
    assert checkpoint.inspect("in.pt")["in.pt"]["verdict"] == verdict
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert checkpoint.load("in.pt").flatten().equal(values)


@pytest.fixture
def run():
    Path("run").mkdir()
    Path(SOUND).rename("run/good.pt")
    return Path("run")


BLANKS = {
    "it is empty": lambda path: path.touch(),
    "nothing but zeros": lambda path: path.write_bytes(bytes(4096)),
    "No such file": lambda path: path.symlink_to("gone"),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs"),
}


@pytest.mark.parametrize("cause", BLANKS)
@pytest.mark.parametrize("name", ["pytorch_model-00001-of-00002.bin", "weights.bin", "it.pth.tar"])
def test_what_is_left_of_a_checkpoint_is_reported(run, name, cause):
    BLANKS[cause](run / name)
    assert cause in checkpoint.inspect(run)[f"run/{name}"]["error"]
    assert main(["checkpoint", "inspect", "run"]) == 2


def test_other_files_are_passed_over_unless_their_name_is_a_checkpoints(run):
    for name, text in ("tokens.bin", "text"), (".done", ""), ("pytorch_model.bin", "<html>"):
        (run / name).write_text(text)
    reports = checkpoint.inspect(run)
    assert list(reports) == ["run/good.pt", "run/pytorch_model.bin"]
    assert "not a torch file" in reports["run/pytorch_model.bin"]["error"]


def test_linked_folders_are_searched_once(run):
    (run / "step").mkdir()
    Path(REPAIRABLE).rename(run / "step/it.pt")
    links = {"latest": "step", "loop": ".", "elsewhere": "../2.7.1/unpatched", "lost": "nowhere"}
    for name, target in links.items():
        (run / name).symlink_to(target)
    elsewhere = {f"run/elsewhere/{path.name}" for path in Path("2.7.1/unpatched").iterdir()}
    assert elsewhere
    assert set(checkpoint.inspect(run)) == {"run/good.pt", "run/step/it.pt", "run/lost", *elsewhere}


def test_a_folder_that_cannot_be_read_is_reported(run, tmp_path):
    (run / "private").mkdir(mode=0)
    tmp_path.chmod(0o755)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root could read it.
    try:
        reports = checkpoint.inspect(run)
    finally:
        os.seteuid(user)
    assert reports["run/private"]["error"] == "cannot read run/private: Permission denied"


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_file_without_its_values_is_suspect(has_checksums, request):
    torch.serialization.set_crc32_options(has_checksums)
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    with torch.serialization.skip_data():
        torch.save({"weight": torch.ones(100)}, "skipped.pt")
    torch.save({"bias": torch.zeros(100), "weight": torch.ones(100)}, "whole.pt")
    reports = checkpoint.inspect("skipped.pt", "whole.pt")
    assert [report["verdict"] for report in reports.values()] == ["suspect", "sound"]
    assert "skip_data" in reports["skipped.pt"]["tensors"]["weight"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_no_draft(number):
    code = f"""
import signal
from npu_compat import checkpoint
signal.signal({number}, signal.default_int_handler if {number} == 2 else signal.SIG_DFL)
checkpoint.convert({SOUND!r}, "out.pt", progress=lambda *_: signal.raise_signal({number}))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == -number
    assert not os.path.exists("out.pt") and not list(Path().glob(".*"))


@pytest.mark.parametrize("value", [torch.ones(2), "mine"])
def test_a_key_named_format_goes_to_safetensors(value):
    torch.save({"format": value}, "in.pt")
    checkpoint.convert("in.pt", "out.safetensors")
    with safetensors.safe_open("out.safetensors", "pt") as file:
        if torch.is_tensor(value):
            assert file.get_tensor("format").equal(value) and file.metadata() == {"format": "pt"}
        else:
            assert file.metadata() == {"format": "pt", "format.value": '"mine"'}


@pytest.mark.parametrize("target", ["out/", "out/."])
def test_a_folders_name_makes_no_file(target):
    with pytest.raises(NpuCompatError, match="names a folder"):
        checkpoint.convert(SOUND, target)
    assert not os.path.exists("out")


def test_convert_uses_nothing_that_torch_warns_of():
    command = [sys.executable, "-m", "npu_compat", "checkpoint", "convert", SOUND, "out.pt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def shard():
    from torch.distributed import checkpoint as distributed

    state = {"step": argparse.Namespace(), **{name: torch.ones(4096) for name in "abcd"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        distributed.save(state, checkpoint_id="sharded", no_dist=True)
    return Path("sharded/__0_0.distcp")


def test_a_whole_shard_is_sound_however_it_is_named(shard):
    for path in shard, shard.parent, shard.with_name(".metadata"):
        (report,) = checkpoint.inspect(path).values()
        assert (report["verdict"], report["format"]) == ("sound", "distcp")
    with pytest.raises(NpuCompatError, match="one shard of a folder"):
        checkpoint.load(shard)
    with pytest.raises(NpuCompatError, match="several files end to end"):
        checkpoint.load(shard.rename("renamed.pt"))


def zero_some(path):
    data = bytearray(path.read_bytes())
    data[9000:10000] = bytes(1000)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (zero_some, "its item a: it is cut short or damaged"),
        (lambda it: os.truncate(it, it.stat().st_size - 1), "the file ends before it does"),
        (Path.unlink, "No such file"),
        (lambda it: it.with_name(".metadata").unlink(), "it was not checked"),
        (lambda it: it.with_name(".metadata").write_bytes(b""), ".metadata"),
    ],
)
def test_a_damaged_or_unfinished_folder_of_shards_has_no_verdict(shard, damage, error):
    damage(shard)
    for path in shard, shard.parent:
        reports = checkpoint.inspect(path).values()
        assert all(report["verdict"] is None and error in report["error"] for report in reports)
