"""Compiles gate.cpp for the installed torch, into the user's cache."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from .. import compiling, installed
from ..errors import NpuCompatError

SOURCE = Path(__file__).with_name("gate.cpp")
_LIBRARY = "libnpu_compat_gate.so"


class CannotBeCached(NpuCompatError):
    pass


def library() -> Path:
    """It is compiled unless it is there. The error says what is lacking, and the cure."""
    try:
        folder = compiling.cache_for("npu-compat/gate-", [SOURCE, Path(__file__)])
        return compiling.once(folder, compile_into) / _LIBRARY
    except NpuCompatError:
        raise
    except (OSError, RuntimeError) as error:  # A user with no home gives the RuntimeError.
        raise CannotBeCached(
            f"the gate cannot be cached ({error}); "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from None


def compile_into(folder: Path, how_often: str = "once for this torch") -> Path:
    headers = compiling.torch_headers()
    if not any((include / "torch/library.h").exists() for include in headers):
        raise NpuCompatError(f"the gate needs torch's headers in {headers[0]}; reinstall torch")
    compiling.need("the gate", "g++")
    if sys.stderr:
        line = f"npu-compat: compiling the gate for operators, {how_often}."
        print(line, file=sys.stderr, flush=True)
    torch = tuple(map(int, re.findall(r"\d+", installed.required_version_of("torch"))[:2]))
    # Old hosts have old compilers, so it asks for no more than torch's headers do.
    standard = "-std=c++20" if torch >= (2, 12) else "-std=c++17"
    options = [standard, "-O2", "-shared", *compiling.options_for_torch()]
    libraries = [compiling.torch_library(name) for name in ("torch_cpu", "c10")]
    try:
        compiling.run("the gate", "g++", *options, SOURCE, *libraries, "-o", folder / _LIBRARY)
    except NpuCompatError as error:
        raise NpuCompatError(f"{error}; install a g++ that has {standard}") from None
    if not (folder / _LIBRARY).exists():  # A process that ignores SIGCHLD is told of no failure.
        raise NpuCompatError("g++ could not build the gate; run `npu-compat build` to see why")
    return folder / _LIBRARY
