"""Why a device does not start, or does not run an operator."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator

from . import causes, installation, messages, versions
from .probe import Facts
from .problem import Problem

#: CANN's compiler imports these, and nothing installs them. By module: the package that has it.
_NEEDED_BY_CANN = {
    "attr": "attrs",
    "cffi": "cffi",
    "decorator": "decorator",
    "google.protobuf": "protobuf",
    "psutil": "psutil",
    "scipy": "scipy",
    "sympy": "sympy",
}
#: Those of its own, in the toolkit.
_PARTS_OF_CANN = ("tbe", "te")
_WHAT_FAILED = {
    "import": "torch_npu cannot be imported",
    "start": "device 0 does not start",
    "operator": "device 0 cannot add two tensors",
}
_LOOK_FURTHER = (
    "run `npu-smi info` for its health and processes, and read the first error in "
    "~/ascend/log/debug/plog"
)


def problems(facts: Facts) -> Iterator[Problem]:
    cause = _first_cause(facts)
    found: list[Problem] = []
    if cause and cause.name in ("cann-python", "compiler-start"):
        found = list(_python_problems(facts.log))
    elif cause and cause.name == "numpy-2":
        found = [Problem("CANN's compiler does not start with numpy 2", versions.NUMPY_1)]
    elif facts.step == "operator" and not facts.has_hung:
        names_kernels = cause is not None and cause.name in ("no-kernel", "no-aclnn-function")
        found = list(_kernel_problems(facts.chip)) if names_kernels else []
    yield from found or [explained(facts, _LOOK_FURTHER)]


def explained(facts: Facts, otherwise: str) -> Problem:
    """The failure, with what `explain` says of it."""
    problem = f"{_WHAT_FAILED[facts.step]}: {facts.headline}"
    cause = _first_cause(facts)
    if cause is None:
        return Problem(problem, otherwise)
    sentences = [cause.meaning, *cause.likely]
    if "npu-compat doctor" not in cause.next:
        sentences.append(cause.next)
    return Problem(problem, " ".join(sentences).removesuffix("."))


def _first_cause(facts: Facts) -> causes.Cause | None:
    found = causes.diagnose([facts.log], {}).causes
    return next((it for it in found if messages.known()[it.name].kind != "warning"), None)


def _python_problems(log: str) -> Iterator[Problem]:
    named = re.findall(r"No module named '([\w.]+)'", log)
    if any(name.partition(".")[0] in _PARTS_OF_CANN for name in named):
        script = installation.script() or "CANN's set_env.sh"
        remedy = f"source {script}, and after that only add to PYTHONPATH"
        yield Problem("CANN's own Python modules are not on PYTHONPATH", remedy)
        return
    missing = [name for name in _NEEDED_BY_CANN if not _is_installed(name)]
    named = ["google.protobuf" if name == "google" else name for name in named]
    packages = dict.fromkeys(_NEEDED_BY_CANN.get(name, name) for name in [*named, *missing])
    if packages:
        problem = (
            f"CANN's compiler does not start, and its Python packages lack {', '.join(packages)}"
        )
        yield Problem(problem, f"pip install {' '.join(packages)}")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent is missing.
        return False


def _kernel_problems(chip: str) -> Iterator[Problem]:
    """A chip such as Ascend910B4 has its kernels in a folder such as ascend910b."""
    families, folder = installation.chips_with_kernels(), installation.kernels_folder()
    remedy = f"install the kernels or ops package for the {chip}, in the toolkit's version"
    if not families:
        yield Problem(f"CANN has no kernels package: there is none in {folder}", remedy)
    elif not any(chip.lower().startswith(family) for family in families):
        yield Problem(f"CANN's kernels are for {', '.join(families)}, and not this chip", remedy)
    else:
        yield Problem(f"the kernels in {folder} do not work with this toolkit", remedy)
