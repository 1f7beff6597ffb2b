"""Each way to install, with pip and with uv, beside the torch_npu of the Python in UNDER_TEST."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from environments import ROOT, site_packages

UV = [sys.executable, "-m", "uv"]
ACTIVATES = """
import copy, torch_npu, torch
copy.deepcopy([base := torch.zeros(8, dtype=torch.uint8).npu(), base.view(torch.half)])
"""


def run(*command, cwd=None):
    environment = {**os.environ, "UV_NATIVE_TLS": "1"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return {
        "wheel": list(folder.glob("*-py3-none-any.whl")),
        "sdist": list(folder.glob("*.tar.gz")),
        "git": [f"git+{ROOT.as_uri()}"],
        "editable": ["-e", ROOT],
    }


@pytest.fixture
def python(tmp_path):
    """An environment with torch and torch_npu, and without npu-compat."""
    theirs, python = Path(os.environ["UNDER_TEST"]), tmp_path / "venv/bin/python"
    run(theirs, "-m", "venv", "--without-pip", tmp_path / "venv")
    for path in site_packages(theirs).glob("torch*"):
        (site_packages(python) / path.name).symlink_to(path)
    return python


def test_the_wheel_is_typed_and_leaves_torch_alone(sources):
    with zipfile.ZipFile(*sources["wheel"]) as wheel:
        names = wheel.namelist()
        metadata = wheel.read(next(it for it in names if it.endswith("METADATA"))).decode()
    assert {"npu_compat/py.typed", "npu_compat.pth"} <= set(names)
    needs = [it for it in metadata.splitlines() if it.startswith("Requires-Dist: torch")]
    assert needs and all("extra ==" in it for it in needs)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git", "editable"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_activates_verifies_and_uninstalls(installer, source, sources, python, tmp_path):
    pip = [python, "-m", "pip"] if installer == "pip" else [*UV, "pip"]
    options = [] if installer == "pip" else ["--python", python]
    run(*pip, "install", *options, *sources[source], cwd=tmp_path)
    command = python.with_name("npu-compat")
    run(command, "simulate", python, "-c", ACTIVATES, cwd=tmp_path)
    table = run(command, "verify", "--simulate", "deepcopy", cwd=tmp_path).stdout
    assert ["deepcopy", "yes", "yes"] in [line.split()[:3] for line in table.splitlines()]

    run(*pip, "uninstall", *(options or ["-y"]), "npu-compat", cwd=tmp_path)
    assert [it.name for it in site_packages(python).glob("*.pth")] == ["torch.pth"]
    done = run(python, "-c", "import sys; print(*sys.modules)", cwd=tmp_path)
    assert "npu_compat" not in done.stdout and not done.stderr
