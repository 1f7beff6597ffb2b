"""Compiles the runtime for the installed torch_npu, and caches it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import _environ, _installed
from .._errors import Problem

SOURCES = Path(__file__).parent / "runtime"
CANN_SYMBOL = re.compile(r"(acl|Hccl|Msprof|rt[A-Z]|_ZNK?2ge|_ZNK?4gert|_ZN3tdt|_Z\d+acl)[^@]*")
# torch_npu loads these too. Each is empty, and leads to libascendcl.so.
OTHER_LIBRARIES = "hccl acl_op_compiler ge_runner graph acl_tdt_channel opapi nnopbase"
UNSUPPORTED = 207000


def build() -> Path:
    """The folder that holds the libraries for the installed torch_npu."""
    release = _installed.required_version_of("torch_npu")
    sources = [Path(__file__), *sorted(SOURCES.iterdir())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    cache = Path(_environ.read("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    home = cache / "npu-compat" / f"simulator-{platform.machine()}-{digest}"
    try:
        return _once(
            home / f"torch_npu-{release}",
            lambda folder: _link(_once(home / "runtime", _compile), folder),
        )
    except OSError as error:
        raise Problem(
            f"cannot build the simulator in {home}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from None


def _once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """A folder appears whole or not at all, so processes that race to build it do no harm."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def _run(tool: str, *arguments: object, text: str = "") -> str:
    if not shutil.which(tool):
        raise Problem(f"the simulator needs {tool}, which is not on PATH; install g++")
    command = [tool, *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise Problem(f"{tool} could not build the simulator: {cause}")
    return done.stdout


def _compile(folder: Path) -> None:
    print("Compiling the simulator, once.", file=sys.stderr, flush=True)
    # As one unit, the standard headers are parsed once.
    unit = "".join(f'#include "{path.name}"\n' for path in sorted(SOURCES.glob("*.cpp")))
    options = ["-std=c++17", "-O1", "-fPIC", "-I", SOURCES, "-c", "-x", "c++", "-"]
    _run("g++", *options, "-o", folder / "runtime.o", text=unit)


def _link(runtime: Path, folder: Path) -> None:
    main = folder / "libascendcl.so"
    stubs = "#include <stdio.h>\n" + "".join(map(_stub, _imported_symbols()))
    from_text = ["-shared", "-fPIC", "-x", "c", "-", "-x", "none"]
    options = [runtime / "runtime.o", "-pthread", f"-Wl,-soname,{main.name}"]
    _run("g++", *from_text, *options, "-o", main, text=stubs)
    first, *others = (folder / f"lib{name}.so" for name in OTHER_LIBRARIES.split())
    _run("g++", *from_text, "-Wl,--no-as-needed", main, "-o", first)
    for other in others:
        shutil.copy(first, other)


def _imported_symbols() -> list[str]:
    spec = importlib.util.find_spec("torch_npu")
    if spec is None or spec.origin is None:
        raise Problem(f"torch_npu cannot be imported by {sys.executable}")
    package = Path(os.path.dirname(spec.origin))
    binaries = [*package.glob("_C*.so"), *package.glob("lib/*.so")]
    symbols = _run("nm", "-D", "--undefined-only", *binaries).split()
    return sorted(set(filter(CANN_SYMBOL.fullmatch, symbols)))


def _stub(symbol: str) -> str:
    """A definition that gives way to the runtime's own, if it has one."""
    body = f'fputs("[simulator] {symbol} is not modelled\\n", stderr); return {UNSUPPORTED};'
    if "OperatorCreatorRegister" in symbol:  # Runs as the wheel loads.
        body = "return 0;"
    return f"__attribute__((weak)) int {symbol}() {{ {body} }}\n"
