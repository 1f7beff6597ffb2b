"""Python environments that hold a real torch_npu wheel and a torch that it runs on.

torch takes up to 5 GB, so the releases of a line share one, and each release gets a small
environment of its own that points at it.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("NPU_COMPAT_ENVS") or ROOT / ".envs").resolve()
PYTORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
RUNTIME = ["packaging", "wrapt", "xopen", "webencodings"]
RUNTIME += ["importlib-metadata; python_version < '3.10'"]
TESTING = ["pytest", "pytest-xdist", "hypothesis"]
UV = "uv==0.13.15"
# The one version that every torch_npu release has a wheel for.
PYTHON = "3.11"
# Our stand-ins are built from code objects, which change with Python, so CI runs on three versions.
PYTHON_FOR_RELEASE = {"2.6.0": "3.9", "2.10.0.post4": "3.13"}
THIS_PYTHON = "{}.{}".format(*sys.version_info)

# For these lines, the CPU build that is easiest to get is of the next patch version.
TORCH_FOR_LINE = {"2.9.0": "2.9.1", "2.12.0": "2.12.1"}


def run(*command: object, **variables: str) -> None:
    """Run a command with bytecode caching on: without it, importing torch takes 15 s."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    subprocess.run([str(part) for part in command], check=True, cwd=ROOT, env=environment)


def build_once(name: str, recipe: list[str], build: Callable[[Path], None]) -> Path:
    """Return the Python of the named environment, built anew unless this recipe built it."""
    folder, text = HOME / name, "\n".join(recipe)
    marker = folder / "complete"
    if not marker.exists() or marker.read_text() != text:
        print(f"Building {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        marker.write_text(text)
    return folder / "bin/python"


def uv(*arguments: object, **variables: str) -> None:
    def build(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--quiet", UV)

    # uv reads none of pip's settings.
    links = ",".join(os.environ.get("PIP_FIND_LINKS", "").split())
    if links:
        variables["UV_FIND_LINKS"] = links
    run(build_once("uv", [UV], build).with_name("uv"), "--quiet", *arguments, **variables)


def install(python: Path, *arguments: object, **variables: str) -> None:
    uv("pip", "install", "--python", python, *arguments, **variables)


def find_python(version: str) -> object:
    """This one, one of pyenv's, or else the version, for uv to find or fetch."""
    if version == THIS_PYTHON:
        return sys.executable
    return next(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), version)


def plain(name: str, *requirements: str, version: str = PYTHON) -> Path:
    """An environment without torch."""

    def build(folder: Path) -> None:
        uv("venv", "--python", find_python(version), folder)
        install(folder / "bin/python", *requirements)

    return build_once(name, [version, *requirements], build)


def line_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:3]))


def torch_for(release: str) -> str:
    """The build of torch for a release. Recent ones abort on import beside a CUDA build."""
    line = ".".join(map(str, line_of(release)))
    any_build = line_of(release) < (2, 9) or release in ("2.11.0rc1", "2.11.0", "2.11.0.post2")
    return TORCH_FOR_LINE.get(line, line) + ("" if any_build else "+cpu")


def install_torch(folder: Path, torch: str, python: str) -> None:
    """Take torch from the configured index, else from conda-forge, else from PyTorch's index."""

    def from_index(*options: str) -> None:
        uv("venv", "--python", find_python(python), folder)
        install(folder / "bin/python", f"torch=={torch}", *options)

    def from_conda_forge() -> None:
        packages = [f"python={python}", f"pytorch={torch.split('+')[0]}=cpu*"]
        run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages)

    for source in (from_index, from_conda_forge):
        try:
            return source()
        except (subprocess.CalledProcessError, FileNotFoundError):
            print(f"No torch {torch} there; trying the next source", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
    return from_index("--index-url", PYTORCH_CPU_INDEX)


def with_torch(release: str) -> Path:
    """The environment that the releases of a line share. It has no torch_npu."""
    torch = torch_for(release)
    python = PYTHON_FOR_RELEASE.get(release, PYTHON)
    # torch_npu imports the first three without declaring them all.
    numpy = "numpy<2" if line_of(release) < (2, 4) else "numpy"
    requirements = [numpy, "pyyaml", "setuptools<80", "pip", *RUNTIME, *TESTING]

    def build(folder: Path) -> None:
        install_torch(folder, torch, python)
        install(folder / "bin/python", *requirements)

    name = f"torch-{torch}" if python == PYTHON else f"torch-{torch}-python-{python}"
    return build_once(name, [python, *requirements], build)


def site_packages(python: Path) -> Path:
    """conda also has a link from python3.1, and a folder for the free-threaded build."""
    return next(python.parent.parent.glob("lib/python3.*[0-9]/site-packages")).resolve()


def make_beside(base: Path, folder: Path) -> Path:
    python = folder / "bin/python"
    uv("venv", "--python", base, folder)
    (site_packages(python) / "torch.pth").write_text(f"{site_packages(base)}\n")
    return python


def beside(base: Path, name: str, *wheels: str) -> Path:
    """A small environment that sees all of `base`, and has these wheels without their needs."""

    def build(folder: Path) -> None:
        python = make_beside(base, folder)
        if wheels:
            install(python, "--no-deps", *wheels)

    return build_once(name, [str(site_packages(base)), *wheels], build)


def with_torch_npu(release: str) -> Path:
    """Most wheels ask for a "+cpu" build of torch by name."""
    return beside(with_torch(release), f"torch_npu-{release}", f"torch_npu=={release}")


@functools.cache
def wheel() -> Path:
    """This checkout's wheel, built once in a run, so that what is tested is what users get."""
    shutil.rmtree(HOME / "dist", ignore_errors=True)
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", HOME / "dist", ROOT)
    return next((HOME / "dist").glob("*.whl"))


def install_project(python: Path) -> None:
    install(python, "--no-deps", "--reinstall", wheel())


def existing() -> set[str]:
    return {marker.parent.name for marker in HOME.glob("*/complete")}


def remove_all_but(names: set[str]) -> None:
    for name in existing() - names:
        shutil.rmtree(HOME / name)
