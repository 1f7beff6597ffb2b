"""An emulated aarch64 machine with pages of 64 KiB, and real wheels of torch and torch_npu on it.

It needs Debian 12 on x86-64. Debian's packages are only unpacked, so the machine is left as it is.
The compiler is a cross compiler, which runs at full speed.
"""

from __future__ import annotations

import shlex
import subprocess
import tempfile
import zipfile
from pathlib import Path

import environments
from environments import run

#: Its wheel gives every source file one name, as those from 2.5.1 to 2.9.0 do.
RELEASE = "2.7.1"
SUITE, PYTHON = "bookworm", "3.11"
PAGE_BYTES = 64 * 1024
#: As a Kunpeng 920 is, it is Armv8.2 without SVE.
PROCESSOR = "neoverse-n1"
WHEELS = [
    f"torch=={RELEASE}",
    f"torch_npu=={RELEASE}",
    "numpy",
    "pyyaml",
    "setuptools<80",
    "pytest",
]
WHEELS += environments.RUNTIME


def debian_mirror() -> str:
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = subprocess.check_output([*query, f"Release: {SUITE}"], text=True).split()
    if not mirrors:
        raise SystemExit(f"The emulated machine needs apt's sources for Debian {SUITE}.")
    return mirrors[0]


def unpack(folder: Path, architecture: str, *packages: str) -> None:
    """The packages and all that they need, in a folder named for the architecture."""
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        for part in "lists", "archives":
            (state / part / "partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb {debian_mirror()} {SUITE} main\n")
        settings = {
            "Dir::State": state,
            "Dir::State::status": "/dev/null",
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Acquire::Languages": "none",
            "Debug::NoLocking": 1,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        for package in (state / "archives").glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder / architecture)


def write_command(path: Path, *words: object) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)


def write_commands(folder: Path) -> None:
    host, guest, commands = folder / "amd64", folder / "arm64", folder / "bin"
    commands.mkdir()
    qemu = [host / "usr/bin/qemu-aarch64-static", "-cpu", PROCESSOR, "-p", PAGE_BYTES, "-L", guest]
    # With -0, this script is `sys.executable`, so a child is emulated too.
    python = commands / "python"
    write_command(python, *qemu, "-0", python, guest / f"usr/bin/python{PYTHON}")
    cross = ["env", f"LD_LIBRARY_PATH={host}/usr/lib/x86_64-linux-gnu"]
    tools = f"{host}/usr/bin/aarch64-linux-gnu-"
    write_command(commands / "g++", *cross, f"{tools}g++", f"--sysroot={host}")
    write_command(commands / "nm", *cross, f"{tools}nm")


def site_packages(folder: Path) -> Path:
    return folder / f"lib/python{PYTHON}/site-packages"


def build(folder: Path) -> None:
    folder.mkdir(parents=True)
    unpack(folder, "amd64", "qemu-user-static", "g++-aarch64-linux-gnu")
    unpack(folder, "arm64", f"python{PYTHON}", "libstdc++6")
    write_commands(folder)
    (folder / "pyvenv.cfg").write_text(f"home = {folder}/arm64/usr/bin\n")
    native = environments.plain("bytecode", "pip", version=PYTHON)
    platform = ["--python-platform", "aarch64-manylinux_2_28", "--only-binary", ":all:"]
    # Bytecode is the same on every processor, and would take minutes to make under emulation.
    target = ["--target", site_packages(folder), "--compile-bytecode"]
    environments.install(native, *platform, *target, *WHEELS)
    run(native, "-m", "compileall", "-qq", folder / f"arm64/usr/lib/python{PYTHON}")


def with_project() -> Path:
    """The emulated Python. Its folder must be first on PATH, for the compiler."""
    python = environments.build_once("aarch64", [Path(__file__).read_text()], build)
    with zipfile.ZipFile(environments.wheel()) as wheel:
        wheel.extractall(site_packages(python.parent.parent))
    return python
