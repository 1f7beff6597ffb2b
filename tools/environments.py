"""Python environments that hold a real torch_npu wheel and a torch that it runs on.

torch takes up to 5 GB, so the releases of a line share one, and each release gets a small
environment of its own that points at it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("NPU_COMPAT_ENVS") or ROOT / ".envs").resolve()
PYTORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
RUNTIME = ["wrapt", "packaging", "importlib-metadata"]
TESTING = ["pytest", "pytest-xdist", "hypothesis"]
UV = "uv==0.13.15"
# The one version that every torch_npu release has a wheel for.
PYTHON = "3.11"
THIS_PYTHON = "{}.{}".format(*sys.version_info)

# For these lines, the CPU build that is easiest to get is of the next patch version.
TORCH_FOR_LINE = {"2.9.0": "2.9.1", "2.12.0": "2.12.1"}


def run(*command: object, **variables: str) -> None:
    """Run a command with bytecode caching on: without it, importing torch takes 15 s."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    subprocess.run([str(part) for part in command], check=True, cwd=ROOT, env=environment)


def install(python: Path, *arguments: object) -> None:
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments)


def build_once(name: str, build: Callable[[Path], None]) -> Path:
    """Return the Python of the named environment, built anew unless an earlier build finished."""
    folder = HOME / name
    if not (folder / "complete").exists():
        print(f"Building {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        (folder / "complete").touch()
    return folder / "bin/python"


def find_python(version: str) -> Path:
    """This one, another that is installed, or else one that uv fetches."""
    if version == THIS_PYTHON:
        return Path(sys.executable)
    from_pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for python in filter(None, [*from_pyenv, shutil.which(f"python{version}")]):
        if not subprocess.run([python, "-V"], capture_output=True).returncode:
            return Path(python)
    uv = plain("uv", UV, version=THIS_PYTHON), "-m", "uv", "venv", "--python", version
    return build_once(f"python-{version}", lambda folder: run(*uv, folder))


def plain(name: str, *requirements: str, version: str = PYTHON) -> Path:
    """An environment without torch."""

    def build(folder: Path) -> None:
        run(find_python(version), "-m", "venv", folder)
        install(folder / "bin/python", *requirements)

    return build_once(name, build)


def line_of(release: str) -> tuple[int, ...]:
    return tuple(int(part) for part in release.split("rc")[0].split(".")[:3])


def torch_for(release: str) -> str:
    """The build of torch for a release. Recent ones abort on import beside a CUDA build."""
    line = ".".join(map(str, line_of(release)))
    any_build = line_of(release) < (2, 9) or release in ("2.11.0", "2.11.0.post2")
    return TORCH_FOR_LINE.get(line, line) + ("" if any_build else "+cpu")


def build_torch(folder: Path, torch: str) -> None:
    """Take torch from the configured index, else from conda-forge, else from PyTorch's index."""
    python, version = folder / "bin/python", torch.split("+")[0]

    def from_index(*options: str) -> None:
        run(find_python(PYTHON), "-m", "venv", folder)
        install(python, f"torch=={torch}", *options)

    def from_conda_forge() -> None:
        packages = [f"python={PYTHON}", f"pytorch={version}=cpu*", "pip"]
        run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages)

    for source in (from_index, from_conda_forge):
        try:
            source()
            break
        except (subprocess.CalledProcessError, FileNotFoundError):
            print(f"No torch {torch} there; trying the next source", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
    else:
        from_index("--index-url", PYTORCH_CPU_INDEX)
    # torch_npu imports these without declaring them all.
    numpy = "numpy<2" if line_of(version) < (2, 4) else "numpy"
    install(python, numpy, "pyyaml", "setuptools<80", *RUNTIME, *TESTING)


def site_packages(python: Path) -> Path:
    return next(python.parent.parent.glob("lib/python3.??/site-packages"))


def with_torch_npu(release: str) -> Path:
    torch = torch_for(release)
    base = build_once(f"torch-{torch}", lambda folder: build_torch(folder, torch))

    def build(folder: Path) -> None:
        python = folder / "bin/python"
        run(base, "-m", "venv", "--without-pip", folder)
        (site_packages(python) / "torch.pth").write_text(f"{site_packages(base)}\n")
        # Most wheels ask for a "+cpu" build of torch by name.
        install(python, "--no-deps", f"torch_npu=={release}")

    return build_once(f"torch_npu-{release}", build)


def install_project(python: Path) -> None:
    """Build this checkout's wheel and install it, so that what runs is what users get."""
    install(python, "--no-deps", "--force-reinstall", ROOT)


def existing() -> set[str]:
    return {marker.parent.name for marker in HOME.glob("*/complete")}


def shared_by(release: str | None) -> set[str]:
    """The environments that the release shares with others."""
    return {f"torch-{torch_for(release)}"} if release else set()


def remove_all_but(names: set[str]) -> None:
    for name in existing() - names:
        shutil.rmtree(HOME / name)
