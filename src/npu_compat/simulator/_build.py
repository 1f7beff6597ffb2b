"""Compiles the simulator for the installed torch and torch_npu, and caches it."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import _npu_compat_hook as hook

from .. import NpuCompatError
from ..helpers import chips, compiling, formats, packages

NATIVE = Path(__file__).parent / "native"
#: `runtime` stands in for CANN. `dispatch` gives torch's operators kernels, and needs torch_npu.
PARTS = ("runtime", "dispatch")
KERNELS = "libsimulator_kernels.so"
#: Packages with an extension that is linked to CANN. It loads if the package is installed.
EXTENSIONS = ("vllm_ascend",)
CANN_SYMBOL = re.compile(
    r"(acl|Hccl|Msprof|rt[A-Z]|_ZNK?2ge|_ZNK?4gert|_ZN3tdt|_Z\d+acl|_ZN3atb|Atb"
    r"|mmGet|CheckLog|Dlog|_ZNK?2fe|_ZN3Adx|Adump|(mem|str|sn?print|vsn?print)\w*_s\b)[^@]*"
)
#: These are called as a library loads or logs, and have nothing to do here.
IDLE_SYMBOL = re.compile(
    r"OperatorCreatorRegister|^(CheckLog|Dlog|Adump|MsprofRegister|aclrtBinary|rt\w*[Rr]egister)"
)
KERNEL_LAUNCH = re.compile(r"rt\w*KernelLaunch|aclrtLaunchKernel")
# torch_npu and the extensions load these too. Each is empty, and leads to libascendcl.so.
OTHER_LIBRARIES = """
    hccl hcomm acl_op_compiler ge_runner graph acl_tdt_channel opapi nnopbase atb runtime register
    platform ascendalog error_manager profapi ge_common_base unified_dlog mmpa ascend_dump c_sec
    ascend_hal
"""
ACLNN_FUNCTION = re.compile(rb"(acl(?:nn\w+?|Stft))GetWorkspaceSize\0")
#: torch_npu looks for these, and no header or manual of CANN's has them, up to 9.2.
NOT_IN_CANN = {"aclnnLessScalar"}
# A newer compiler may find more to warn of, which must not stop a user. CI asserts there is none.
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]


def build() -> Path:
    """The folder that holds the libraries for the installed torch_npu."""
    release = packages.required_version_of("torch_npu")
    sources = sorted(path for path in NATIVE.rglob("*") if path.is_file())
    home = compiling.cache_for(hook.SIMULATOR_FOLDER, [Path(__file__), *sources], _definitions())

    def link(folder: Path) -> None:
        objects = compiling.once(home / "objects", _compile)  # The releases of a line share these.
        _link(objects, folder)

    extensions = [f"{name}-{packages.version_of(name)}" for name in _installed_extensions()]
    try:
        return compiling.once(home / "-".join([f"torch_npu-{release}", *extensions]), link)
    except OSError as error:
        raise NpuCompatError(
            f"cannot build the simulator in {home}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from None


def _installed_extensions() -> list[str]:
    return [name for name in EXTENSIONS if importlib.util.find_spec(name)]


def _definitions() -> list[str]:
    """The facts that are stated in Python or in data files, as macros for the C++."""
    rows = [
        f'{{"{chip.name}", "{chip.soc_name}", {json.dumps(chip.starts_in_jit_mode)}}}'
        for chip in map(chips.read, chips.names())
    ]
    return [f"-DCHIPS={', '.join(rows)}", f"-DBASE_FORMATS={', '.join(map(str, formats.BASE))}"]


_run = functools.partial(compiling.run, "the simulator")


def _compile(folder: Path) -> None:
    print("Compiling the simulator, once for this torch.", file=sys.stderr, flush=True)
    options = ["-std=c++20", "-O1", *compiling.options_for_torch(), f"-I{NATIVE}"]
    options += WARNINGS + _definitions()
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(_compile_part, folder, options), PARTS))


def _compile_part(folder: Path, options: list[str], part: str) -> None:
    # As one unit, torch's headers are parsed once.
    unit = "".join(f'#include "{path}"\n' for path in sorted((NATIVE / part).rglob("*.cpp")))
    done = _run("g++", *options, "-c", "-x", "c++", "-", "-o", folder / f"{part}.o", source=unit)
    (folder / f"{part}.warnings").write_text(done.stderr)


def _link(objects: Path, folder: Path) -> None:
    runtime = folder / "libascendcl.so"
    torch_npu = compiling.folder_of("torch_npu")
    # These are loaded by the time that torch_npu loads the simulator.
    torch = [compiling.torch_library(name) for name in ("c10", "torch_cpu")]
    with_c_source = ["-shared", "-fPIC", "-x", "c", "-", "-x", "none"]

    binaries = [*torch_npu.glob("_C*.so"), *torch_npu.glob("lib/*.so")]
    for name in _installed_extensions():
        binaries += compiling.folder_of(name).glob("*.so")
    stubs = _STUB_DECLARATIONS + "".join(map(_stub, _imported_symbols(binaries)))
    stubs += "".join(map(_stand_in, _aclnn_functions(binaries)))
    inputs = [objects / "runtime.o", *torch, "-pthread", f"-Wl,-soname,{runtime.name}"]
    _run("g++", *with_c_source, *inputs, "-o", runtime, source=stubs)

    inputs = [objects / "dispatch.o", runtime, *torch, torch_npu / "lib/libtorch_npu.so"]
    _run("g++", "-shared", *inputs, "-o", folder / KERNELS)

    first, *others = [folder / f"lib{name}.so" for name in OTHER_LIBRARIES.split()]
    _run("g++", *with_c_source, "-Wl,--no-as-needed", runtime, "-o", first)
    for other in others:
        shutil.copy(first, other)


def _imported_symbols(binaries: list[Path]) -> list[str]:
    symbols = _run("nm", "-D", "--undefined-only", *binaries).stdout.split()
    return sorted(set(filter(CANN_SYMBOL.fullmatch, symbols)))


def _aclnn_functions(binaries: list[Path]) -> list[str]:
    """torch_npu looks these up by name as it runs, so they are not among its symbols."""
    names = {name for binary in binaries for name in ACLNN_FUNCTION.findall(binary.read_bytes())}
    return sorted({name.decode() for name in names} - NOT_IN_CANN)


_STUB_DECLARATIONS = """
#include <stdarg.h>
int simulator_missing_function(const char* function);
int simulator_missing_kernel(void);
int simulator_plan(const char* function, const double* floats, va_list words);
int simulator_run(const char* function, void* stream);
"""


def _stand_in(function: str) -> str:
    """The two calls of an aclnn function. They give way to the runtime's own, if it has them.

    x86-64 and aarch64 pass the first eight floats in registers of their own, wherever they stand
    among the arguments. So one prototype takes any call.
    """
    floats = [f"float{number}" for number in range(8)]
    return f"""
__attribute__((weak)) int {function}GetWorkspaceSize(double {", double ".join(floats)}, ...) {{
  double floats[] = {{{", ".join(floats)}}};
  va_list words;
  va_start(words, {floats[-1]});
  int status = simulator_plan("{function}", floats, words);
  va_end(words);
  return status;
}}
__attribute__((weak)) int {function}(void* workspace, long size, void* plan, void* stream) {{
  return simulator_run("{function}", stream);
}}
"""


def _stub(symbol: str) -> str:
    """A definition that gives way to the runtime's own, if it has one."""
    body = f'return simulator_missing_function("{symbol}");'
    if IDLE_SYMBOL.search(symbol):
        body = "return 0;"
    elif KERNEL_LAUNCH.match(symbol):
        body = "return simulator_missing_kernel();"
    return f"__attribute__((weak)) int {symbol}() {{ {body} }}\n"
