"""Print, as JSON, the attributes of torch_npu that other packages call. Run it on the simulator."""

import importlib
import json
import os
import sys
import types

MODULES = ("", "._C", ".npu", ".distributed", ".optim", ".profiler", ".utils")


def attributes_of(module: types.ModuleType) -> list[str]:
    """A module that it has imported for itself, such as `os`, is left out."""
    names = []
    for name in {*dir(module), *getattr(module, "__all__", ())}:
        value = vars(module).get(name)
        is_foreign = isinstance(value, types.ModuleType) and "torch_npu" not in value.__name__
        if not name.startswith("__") and not is_foreign:
            names.append(name)
    return names


def main() -> None:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch = importlib.import_module("torch")
    importlib.import_module("torch_npu")
    names = set()
    for suffix in MODULES:
        if module := sys.modules.get(f"torch_npu{suffix}"):
            names.update(f"torch_npu{suffix}.{name}" for name in attributes_of(module))
    for overload in torch._C._dispatch_get_all_op_names():
        if overload.startswith("npu::"):
            names.add(f"torch.ops.npu.{overload.removeprefix('npu::').partition('.')[0]}")
    json.dump(sorted(names), output)
    output.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
