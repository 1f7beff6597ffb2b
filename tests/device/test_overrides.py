"""What docs/overrides.md and docs/edits.md say is true of this release."""

import json
import os
import subprocess
import sys

import generate
import on_the_cpu
import overrides
import pytest
import torch_npu

from npu_compat._core import catalogue

pytestmark = pytest.mark.on_every_turn

TOOLS = overrides.ROOT / "tools"


def ask(script):
    variables = {"NPU_COMPAT": "off", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    variables["PYTHONPATH"] = str(overrides.ROOT / "tests")
    command = [sys.executable, script]
    printed = subprocess.check_output(command, env={**os.environ, **variables})
    return json.loads(printed.splitlines()[-1])


def test_the_names_that_are_called_equal_give_stock_torchs_results():
    stock = ask(on_the_cpu.__file__)
    assert json.loads(json.dumps({name: it() for name, it in on_the_cpu.CASES.items()})) == stock


def test_the_release_replaces_the_names_that_are_on_record():
    recorded = overrides.read()[torch_npu.__version__]
    assert sorted(ask(TOOLS / "list_overrides.py")) == sorted(recorded), "run tools/survey.py"


@pytest.mark.skipif(torch_npu.__version__ not in generate.MAPPED_RELEASES, reason="not in the map")
def test_the_map_has_every_edit():
    mapped = json.loads(generate.EDITS.read_text())
    for patch in (it for it in catalogue.built_in().values() if it.waits_for == "torch_npu"):
        targets = {it.target for it in patch.edits() if not it.target.startswith("npu_compat.")}
        assert targets <= set(mapped[patch.name]), "run tools/survey.py"
