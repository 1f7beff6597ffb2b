"""Compiles C++ against the installed torch, once for all processes. It imports no torch."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from ..plugin import setting
from . import installed
from .errors import NpuCompatError


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise NpuCompatError(f"{package} cannot be imported by {sys.executable}")
    return Path(spec.origin).parent


def torch_library(name: str) -> Path:
    return folder_of("torch") / "lib" / f"lib{name}.so"


def cache_for(prefix: str, files: Iterable[Path], facts: object = None) -> Path:
    """Where the build of these files for this torch belongs. `facts` are what else goes into it."""
    digest = hashlib.sha256(repr(facts).encode())
    # Builds of one version of torch differ, in their C++ ABI for one, and so does this library.
    for path in *files, Path(__file__), torch_library("c10"):
        digest.update(path.read_bytes())
    torch = installed.required_version_of("torch")
    cache = Path(setting("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    return cache / f"{prefix}{platform.machine()}-torch-{torch}-{digest.hexdigest()[:12]}"


def torch_headers() -> list[Path]:
    """conda keeps torch's headers and libraries in its prefix, and links to the libraries."""
    prefix = torch_library("c10").resolve().parent.parent
    return [folder_of("torch") / "include", prefix / "include"]


def options_for_torch() -> list[str]:
    """They let the code read torch's private members, as there is no other way to its kernels."""
    has_new_abi = bool(re.search(rb"torchCheckFail\w*__cxx11", torch_library("c10").read_bytes()))
    return [
        "-fPIC",
        "-fno-access-control",
        f"-D_GLIBCXX_USE_CXX11_ABI={has_new_abi:d}",
        # As system headers, torch's give no warnings.
        *(f"-isystem{folder}" for folder in torch_headers()),
    ]


def once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """A folder appears whole or not at all, and one process builds it while the others wait."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                fill(draft)
                draft.rename(folder)
    return folder


def need(product: str, tool: str) -> None:
    if not shutil.which(tool):
        raise NpuCompatError(f"{product} needs {tool}, which is not on PATH; install g++")


def run(
    product: str, tool: str, *arguments: object, source: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a compiler or one of its tools. `product` is what it builds, such as "the gate"."""
    need(product, tool)
    command = [tool, *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise NpuCompatError(f"{tool} could not build {product}: {cause}")
    return done
