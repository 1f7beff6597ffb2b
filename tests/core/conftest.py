"""Tests of the parts that need no torch. They run in environments that have none."""

import os
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NPU_COMPAT")]:
        monkeypatch.delenv(name)


class Machine:
    """Runs Python where packages' metadata can be installed. No torch_npu can be imported there."""

    def __init__(self, folder):
        self.folder = folder
        self.lock = folder / "npu-compat.lock"

    def install(self, torch_npu, torch="2.7.1"):
        for name, version in ("torch_npu", torch_npu), ("torch", torch):
            info = self.folder / f"{name}-0.dist-info"
            info.mkdir(exist_ok=True)
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def python(self, *arguments, **variables):
        environment = {**os.environ, "PYTHONPATH": str(self.folder), **variables}
        command = [sys.executable, *map(str, arguments)]
        options = {"cwd": self.folder, "capture_output": True, "text": True}
        return subprocess.run(command, env=environment, **options)

    def cli(self, *arguments, **variables):
        return self.python("-m", "npu_compat", *arguments, **variables)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
