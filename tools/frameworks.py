"""Runs the frameworks' jobs on the CPU and on the simulator, and compares what they give.

Frameworks whose pins agree form a group, which has an environment. The groups share one torch.
"""

from __future__ import annotations

import functools
import json
import math
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import environments
from environments import PYTORCH_CPU_INDEX, ROOT, RUNTIME, TESTING, install, run, uv

RELEASE = "2.10.0.post4"
TORCH, TORCHVISION = "2.10.0", "0.25.0"
#: The newest that vllm-ascend has a wheel for.
PYTHON = "3.12"
TESTS = ROOT / "tests/frameworks"
REQUIREMENTS = TESTS / "requirements"


def _with_torchvision() -> Path:
    versions = {"torch": TORCH, "torchvision": TORCHVISION, "torchaudio": TORCH}
    requirements = ["numpy", "pyyaml", "setuptools<80", "pip", *RUNTIME, *TESTING]

    def build(folder: Path) -> None:
        if shutil.which("micromamba"):
            packages = [f"{name}={version}=cpu*" for name, version in versions.items()]
            packages[0] = f"py{packages[0]}"  # conda-forge's name for torch.
            channel = ["-c", "conda-forge"]
            run(
                "micromamba", "create", "-qy", "-p", folder, *channel, f"python={PYTHON}", *packages
            )
        else:
            uv("venv", "--python", environments.find_python(PYTHON), folder)
            wheels = [f"{name}=={version}+cpu" for name, version in versions.items()]
            install(folder / "bin/python", *wheels, "--index-url", PYTORCH_CPU_INDEX)
        install(folder / "bin/python", *requirements)

    recipe = [PYTHON, str(versions), *requirements]
    return environments.build_once(f"torchvision-{TORCHVISION}", recipe, build)


def environment_for(group: str) -> Path:
    base = _with_torchvision()
    files = sorted(REQUIREMENTS.glob(f"{group}*.txt"))
    pins = TESTS / f"pins/{group}.txt"

    def build(folder: Path) -> None:
        python = environments.make_beside(base, folder)
        install(python, "--no-deps", f"torch_npu=={RELEASE}")
        for file in files:
            without = ["--excludes", REQUIREMENTS / "left-out.txt"]
            options = ["--no-deps"] if file.stem.endswith("no-deps") else without
            # DeepSpeed is built from source, and must not look for a device as it is.
            variables = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "DS_ACCELERATOR": "cpu"}
            install(python, "--requirements", file, "--constraints", pins, *options, **variables)

    recipe = [str(base), RELEASE, *(file.read_text() for file in [*files, pins])]
    return environments.build_once(f"frameworks-{group}", recipe, build)


class Job(NamedTuple):
    #: Its script is tests/frameworks/jobs/<name>_job.py.
    name: str
    group: str
    #: The cases that CI runs.
    in_ci: tuple[str, ...] = ()
    #: The findings that it may have. With none, it is strict.
    baseline: Path | None = None
    devices: int = 1
    #: "cuda" for one that is written for GPUs. It runs with that patch, and not unpatched.
    device: str = "npu"
    #: One on the hub. It is fetched first, since the job itself may talk to no other machine.
    model: str = ""


JOBS = [
    # Tokens can be held to the CPU's only in float32, which a chip refuses for this attention.
    Job("vllm", "vllm", in_ci=("graphs_on_two",), baseline=TESTS / "vllm-baseline.json", devices=2),
    Job("deepspeed", "training", in_ci=("zero_3",), devices=2),
    Job("trl", "training", in_ci=("sft_float16", "sft_packed_bfloat16", "grpo")),
    Job("transformers", "training"),
    Job("diffusers", "training"),
    Job("lightning", "training", in_ci=("trainer_bfloat16",), devices=2, device="cuda"),
    Job("timm", "training", device="cuda"),
    Job("whisper", "training", device="cuda", model="openai/whisper-tiny"),
    Job("llamafactory", "llamafactory"),
    Job("swift", "swift"),
]
#: The cases that need a patch. Each must fail without.
NEED_A_PATCH = {("trl", "sft_float16")}
VARIABLES = {
    # Nothing is reported or fetched, and every rendezvous is on loopback.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_ASCEND_ENABLE_NZ": "0",
    "NPU_COMPAT_SIM_MEMORY": "2G",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPATH": os.pathsep.join(map(str, [TESTS / "offline", TESTS / "jobs", TESTS.parent])),
}
WAYS = {
    "cpu": {"WITHOUT_TORCH_NPU": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
    "patched": {"NPU_COMPAT": "default"},
    "as CUDA": {"NPU_COMPAT": "+cuda"},
    "unpatched": {"NPU_COMPAT": "off"},
}
#: By a case: its `values`, the `patches` that it used and its `waits`, or else its `error`.
Outcomes = dict[str, dict[str, Any]]


@functools.cache
def fetch(python: Path, model: str) -> str:
    """The folder that has its settings, tokenizer and safetensors."""
    patterns = ["*.json", "*.txt", "*.safetensors"]
    call = f"snapshot_download({model!r}, allow_patterns={patterns})"
    code = f"from huggingface_hub import snapshot_download; print({call})"
    variables = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output([python, "-c", code], env=variables, text=True).strip()


def run_job(job: Job, way: str, cases: tuple[str, ...]) -> tuple[Outcomes, str]:
    """With no cases named, it runs them all. It also gives the job's log."""
    python = environment_for(job.group)
    device = "cpu" if way == "cpu" else job.device
    command = [python, TESTS / f"jobs/{job.name}_job.py", device, *cases]
    if way != "cpu":
        simulate = [python, "-m", "npu_compat", "simulate", "--devices", str(job.devices)]
        simulate += ["--baseline", job.baseline] if job.baseline else ["--strict"]
        simulate += ["--fail-on", "none"] if way == "unpatched" else []
        command = [*simulate, *command]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        caches = dict.fromkeys(["VLLM_CACHE_ROOT", "HF_HOME", "MODELSCOPE_CACHE"], folder)
        variables = {**os.environ, **VARIABLES, **WAYS[way], **caches, "RESULTS": str(results)}
        variables["MODEL_FOLDER"] = job.model and fetch(python, job.model)
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=folder, env=variables, text=True, **options)
        if done.returncode or not results.exists():
            raise SystemExit(f"{done.stdout}\n{job.name} did not run, or has a new finding ({way})")
        return json.loads(results.read_text()), done.stdout


def fault_of(case: str, outcome: dict[str, Any], on_the_cpu: dict[str, Any]) -> str:
    """How it differs from the CPU's, or "". Tokens are whole numbers, and must be the same."""
    if error := outcome.get("error") or on_the_cpu.get("error"):
        return str(error)
    actual, expected = outcome["values"], on_the_cpu["values"]
    tolerance = 0.03 if "float16" in case else 1e-3
    is_close = functools.partial(math.isclose, rel_tol=tolerance, abs_tol=1e-4)
    if expected and len(actual) == len(expected) and all(map(is_close, actual, expected)):
        return ""
    return f"it gave {actual}, and the CPU {expected}"


def check(job: Job, is_quick: bool) -> bool:
    """Print a line for each case and way, and say whether all are as they should be."""
    cases = job.in_ci if is_quick else ()
    on_the_cpu, cpus_log = run_job(job, "cpu", cases)
    is_sound = True
    waits: dict[str, list[int]] = defaultdict(list)
    ways = ["as CUDA"] if job.device == "cuda" else ["patched", "unpatched"]
    for way in ways[:1] if is_quick else ways:
        outcomes, log = run_job(job, way, cases)
        for line in log.splitlines():
            if "npu-compat" in line and "through the CPU" in line and "float64" not in line:
                is_sound = False
                print(f"{job.name}, {way}: {line}")
        for case, outcome in outcomes.items():
            waits[case] += [outcome["waits"]] if "waits" in outcome else []
            fault = fault_of(case, outcome, on_the_cpu[case])
            should_fail = way == "unpatched" and (job.name, case) in NEED_A_PATCH
            if bool(fault) != should_fail:
                is_sound = False
                print((cpus_log if "error" in on_the_cpu[case] else log)[-20000:])
                cpus_log = log = ""  # Once is enough.
            used = ", ".join(outcome.get("patches", [])) or "no patch"
            print(f"{job.name} {case}, {way}: {fault or f'as the CPU, with {used}'}", flush=True)
    for case, counts in waits.items():
        if counts != sorted(counts):
            is_sound = False
            print(f"{job.name} {case} waits {counts[0]} times patched, and {counts[1]} unpatched")
    return is_sound


def run_the_example() -> None:
    python = environment_for("vllm")
    simulate = [python, "-m", "npu_compat", "simulate", "--strict"]
    run(*simulate, python, "examples/train_and_serve.py", HF_HUB_DISABLE_TELEMETRY="1")


def main(names: list[str], is_quick: bool) -> None:
    if unknown := set(names) - {job.name for job in JOBS}:
        raise SystemExit(f"no job {min(unknown)}; choose from {[job.name for job in JOBS]}")
    jobs = [job for job in JOBS if job.name in names or not names]
    jobs = [job for job in jobs if job.in_ci or not is_quick]
    for group in dict.fromkeys(job.group for job in jobs):
        environments.install_project(environment_for(group))
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(functools.partial(check, is_quick=is_quick), jobs))
    if "vllm" in [job.name for job in jobs] and not is_quick:
        run_the_example()
    if failed := [job.name for job, is_sound in zip(jobs, verdicts) if not is_sound]:
        raise SystemExit(f"Failed: {', '.join(failed)}")
