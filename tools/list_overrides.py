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
TRANSFER = "torch_npu.contrib.transfer_to_npu"
WATCHED = ("torch", "os", "sys", "warnings", "multiprocessing", "logging")
#: Classes that inherit from torch's C code, where torch_npu sets attributes of its own.
INHERITING = ("Tensor", "UntypedStorage")


def load(module: str) -> None:
    with contextlib.suppress(TypeError):  # On 2.12.0rc1, transfer_to_npu fails part of the way.
        importlib.import_module(module)


def modules_that_they_import() -> list[str]:
    load(TRANSFER)
    return [name for name, it in list(sys.modules.items()) if name == getattr(it, "__name__", "")]


def is_code(value: object) -> bool:
    kinds = property, staticmethod, classmethod, types.GetSetDescriptorType
    return callable(value) or isinstance(value, kinds)


def snapshot() -> dict[str, object]:
    found, classes = {"os.environ.get": getattr(os.environ.get, "__func__", os.environ.get)}, set()
    modules = [it for it in sys.modules if it.split(".")[0] in WATCHED and it[:9] != "torch.npu"]
    for name in sorted(modules, key=lambda it: (it.count("."), it)):
        for key, value in list(getattr(sys.modules[name], "__dict__", {}).items()):
            if is_code(value) and not key.startswith("__"):
                found[f"{name}.{key}"] = value
            is_home = isinstance(value, type) and name in ("torch", value.__module__)
            if is_home and id(value) not in classes and key == value.__name__:
                classes.add(id(value))
                for member in dir(value) if key in INHERITING else vars(value):
                    if is_code(it := inspect.getattr_static(value, member, None)):
                        found[f"{name}.{key}.{member}"] = it
    return found


def compare(stock: object, theirs: object) -> str:
    try:
        old, new = (list(inspect.signature(it).parameters) for it in (stock, theirs))
    except (TypeError, ValueError):
        return "unknown"
    return "same" if old == new else "more" if old == new[: len(old)] else "other"


def main() -> None:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module("torch")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for name in pool.apply(modules_that_they_import):
            if name.startswith("torch."):
                importlib.import_module(name)
    report, before = [], snapshot()
    stock = dict(before)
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
