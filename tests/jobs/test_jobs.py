"""Each job runs three ways: with the default patches, with none, and on the CPU."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import JOBS, trainer_losses
from support import Peer
from torch.utils._pytree import tree_leaves

import npu_compat


def run(name, device, patches, folder):
    folder.mkdir()
    os.chdir(folder)
    npu_compat.apply(patches)
    return tree_leaves(next(it for it in JOBS if it.__name__ == name)(device))


@pytest.mark.parametrize("name", [it.__name__ for it in JOBS])
def test_a_job_gives_the_cpus_results_patched_and_unpatched(name, tmp_path):
    on_cpu = Peer()(run, name, "cpu", "", tmp_path / "cpu")
    patched = Peer()(run, name, "npu", "default", tmp_path / "patched")
    tolerance = 2e-3 if name == "loss_scaling" else 1e-4  # It computes in float16.
    assert patched == pytest.approx(on_cpu, rel=tolerance, abs=1e-5)
    assert patched == Peer()(run, name, "npu", "", tmp_path / "unpatched")


@pytest.mark.patch("scaler")
def test_trainer_in_float16_with_its_default_optimizer(tmp_path):
    options = {"optim": "adamw_torch_fused", "learning_rate": 1e-2}
    on_cpu = Peer()(functools.partial(trainer_losses, "cpu", tmp_path / "cpu", **options))
    on_npu = trainer_losses("npu", tmp_path / "npu", fp16=True, **options)
    assert on_npu == pytest.approx(on_cpu, rel=2e-3)


@pytest.mark.parametrize("chip", ["910A", "310P"])
def test_a_job_runs_in_jit_mode(chip, tmp_path):
    os.environ["NPU_COMPAT_SIM_CHIP"] = chip
    for name in "convolutions", "data_parallel":
        on_cpu = Peer()(run, name, "cpu", "", tmp_path / f"{name} on the cpu")
        patched = Peer()(run, name, "npu", "default", tmp_path / name)
        assert patched == pytest.approx(on_cpu, rel=1e-4, abs=1e-5)


def test_ray_actors_pass_weights_under_a_lock(tmp_path):
    lock = tmp_path / "npu-compat.lock"
    subprocess.run([sys.executable, "-m", "npu_compat", "lock", "share", "-o", lock], check=True)
    script = Path(__file__).with_name("ray_job.py")
    variables = {**os.environ, "NPU_COMPAT_LOCK": str(lock)}
    done = subprocess.run(
        [sys.executable, script, tmp_path], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "the engine has ['share'] on, and follows the trainer" in done.stdout


def test_torchrun_on_four_devices(tmp_path):
    (tmp_path / "train.py").write_text("""
import os, torch, torch_npu
torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("hccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).npu())
model(torch.tensor([float(torch.distributed.get_rank())]).npu()).backward()
os.write(1, f"gradient {model.module.weight.grad.item()}\\n".encode())
torch.distributed.destroy_process_group()
""")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "4"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(20000 + os.getpid() % 10000)]
    command = [sys.executable, "-m", "npu_compat", "simulate", "--devices", "4", *torchrun]
    variables = {**os.environ, "NPU_COMPAT": "off"}
    done = subprocess.run([*command, "train.py"], cwd=tmp_path, env=variables, capture_output=True)
    assert (done.returncode, done.stdout.count(b"gradient 1.5\n")) == (0, 4), done.stderr.decode()
