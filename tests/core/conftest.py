"""Tests of the parts that need no torch. They run in environments that have none."""

import json
import os
import subprocess
import sys

import pytest
from subjects import Subject

MADE_UP = """
from npu_compat import Patch
always = Patch("x.always", "is at fault", tuple, symptoms=["Error: dtype … is not a toy"])
old = Patch("x.old", "is old", tuple, releases="<2.7.1.post8", symptoms=["an old complaint"])
extra = Patch("x.extra", "is plain", tuple, default=False, symptoms=["an extra complaint"])
needy = Patch("x.needy", "is needy", tuple, requires=["x.extra"], default=False)
gated = Patch("x.gated", "is picky", tuple, packages={"flash": "<2"})
"""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NPU_COMPAT")]:
        monkeypatch.delenv(name)


class Machine:
    """Runs Python where packages' metadata can be installed. No torch_npu can be imported there."""

    def __init__(self, folder):
        self.folder = folder
        self.lock = folder / "npu-compat.lock"

    def add(self, name, version, patches=()):
        info = self.folder / f"{name}-0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text("\n".join(["[npu_compat.patches]", *patches]))

    def install(self, torch_npu, torch="2.7.1"):
        self.add("torch_npu", torch_npu)
        self.add("torch", torch)
        (self.folder / "made_up.py").write_text(MADE_UP)
        names = "always", "old", "extra", "needy", "gated"
        self.add("made_up", "1", [f"x.{it} = made_up:{it}" for it in names])

    def python(self, *arguments, input=None, **variables):
        environment = {**os.environ, "PYTHONPATH": str(self.folder), **variables}
        command = [sys.executable, *map(str, arguments)]
        options = {"cwd": self.folder, "capture_output": True, "text": True, "input": input}
        return subprocess.run(command, env=environment, **options)

    def cli(self, *arguments, **variables):
        return self.python("-m", "npu_compat", *arguments, **variables)

    def states(self, **variables):
        patches = json.loads(self.cli("status", "--json", **variables).stdout)["patches"]
        return {name: it["state"] for name, it in patches.items()}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def subject(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return Subject(tmp_path)
