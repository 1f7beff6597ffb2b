"""Print, as JSON, each name that importing torch_npu and then `transfer_to_npu` replaces.

Run it on the simulator with NPU_COMPAT=off. Each name has what replaced it, and whether that takes
stock's parameters: "same", "more", "other", or "unknown" where either has no signature.
"""

import contextlib
import importlib
import inspect
import json
import multiprocessing
import os
import sys
import types

os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", TORCH_WARM_POOL="0")
os.environ.pop("NPU_COMPAT_SIM_FINDINGS", None)  # For a report, the simulator would wrap some too.
TRANSFER = "torch_npu.contrib.transfer_to_npu"
WATCHED = ("torch", "os", "sys", "warnings", "multiprocessing", "logging")
#: Classes that inherit from torch's C code, where torch_npu sets attributes of its own.
INHERITING = ("Tensor", "UntypedStorage")


def load(module: str) -> None:
    with contextlib.suppress(TypeError):  # On 2.12.0rc1, transfer_to_npu fails part of the way.
        importlib.import_module(module)


def modules_that_they_import() -> list[str]:
    """Run this in a fork. It leaves out modules that are other names for one."""
    load(TRANSFER)
    modules = list(sys.modules.items())
    return [name for name, module in modules if name == getattr(module, "__name__", "")]


def is_code(value: object) -> bool:
    kinds = property, staticmethod, classmethod, types.GetSetDescriptorType
    return callable(value) or isinstance(value, kinds)


def watched_modules() -> list[str]:
    """The outermost first, so that a class is listed under its shortest name."""
    names = [name for name in sys.modules if name.split(".")[0] in WATCHED]
    names = [name for name in names if not name.startswith("torch.npu")]
    return sorted(names, key=lambda name: (name.count("."), name))


def members_of(kind: type) -> dict[str, object]:
    names = dir(kind) if kind.__name__ in INHERITING else vars(kind)
    members = {name: inspect.getattr_static(kind, name, None) for name in names}
    members.pop("_generate_next_value_", None)  # From Python 3.12, each enum has its own.
    return {name: value for name, value in members.items() if is_code(value)}


def snapshot() -> dict[str, object]:
    """Every function, class and method of the watched modules, by its dotted name."""
    found = {"os.environ.get": getattr(os.environ.get, "__func__", os.environ.get)}
    classes_seen = set()
    for module in watched_modules():
        for name, value in list(getattr(sys.modules[module], "__dict__", {}).items()):
            if is_code(value) and not name.startswith("__"):
                found[f"{module}.{name}"] = value
            is_home = isinstance(value, type) and module in ("torch", value.__module__)
            if is_home and name == value.__name__ and id(value) not in classes_seen:
                classes_seen.add(id(value))
                for member, code in members_of(value).items():
                    found[f"{module}.{name}.{member}"] = code
    return found


def compare(stock: object, theirs: object) -> str:
    try:
        old = list(inspect.signature(stock).parameters)
        new = list(inspect.signature(theirs).parameters)
    except (TypeError, ValueError):
        return "unknown"
    if new == old:
        return "same"
    return "more" if new[: len(old)] == old else "other"


def main() -> None:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module("torch")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for name in pool.apply(modules_that_they_import):
            if name.startswith("torch."):
                importlib.import_module(name)
    report = []
    stock = snapshot()
    before = stock
    for source in "torch_npu", TRANSFER:
        load(source)
        after = snapshot()
        for name in sorted(before.keys() & after.keys() & stock.keys()):
            if before[name] is not after[name]:
                report.append([name, source.rpartition(".")[2], compare(stock[name], after[name])])
        before = after
    json.dump(report, output)
    output.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
