import os
import subprocess
import sys

import pytest
import torch
from support import raw

from npu_compat import simulator

COMMAND = [sys.executable, "-m", "npu_compat"]


def test_two_processes_build_at_once_and_pass_on_the_exit_status(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    command = [
        *COMMAND,
        "simulate",
        "sh",
        "-c",
        'test -f "${LD_LIBRARY_PATH%%:*}/libhccl.so" && exit 7',
    ]
    builders = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [it.wait() for it in builders] == [7, 7]
    assert len(list(tmp_path.glob("npu-compat/*/*"))) == 2
    command[4] = "/bin/sh"
    assert subprocess.run(command, env={**environment, "PATH": ""}).returncode == 7


def test_it_is_never_a_silent_fallback():
    environment = {**os.environ, "LD_LIBRARY_PATH": ""}
    done = subprocess.run([*COMMAND, "verify"], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "without an NPU, add --simulate" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.bool])
def test_casts_round_as_on_the_cpu(dtype):
    values = torch.tensor([0, -0.0, 1e-7, 6e-5, 1 / 3, 1.00390625, 2049, 2051, -65504, 65520, 1e9])
    assert raw(values.npu().to(dtype)) == raw(values.to(dtype))


def test_an_unknown_counter_is_an_error():
    with pytest.raises(ValueError, match="no counter 'bytes'"):
        simulator.counter("bytes")
