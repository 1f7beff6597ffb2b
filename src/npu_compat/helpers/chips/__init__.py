"""What each chip takes. A chip is a data file here, and docs/simulator.md explains its fields.

Dtypes have CANN's names, without the `DT_` in front, and a list of them is one string.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from .._modules import torch_npu

_FOLDER = Path(__file__).parent

#: The chip whose data is whole, and that most users have.
USUAL = "910B"

#: CANN's name for a dtype, where it is not torch's in capitals.
_CANN_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "BF16"}


class Chip(NamedTuple):
    name: str
    #: What `torch.npu.get_device_name()` gives, and what torch_npu chooses its behaviour by.
    soc_name: str
    #: The first and last of each run of torch_npu's numbers for the chips that this stands for.
    soc_versions: list[list[int]]
    #: Whether CANN compiles operators just in time unless it is told not to.
    starts_in_jit_mode: bool
    #: By a function of HCCL's, the dtypes that it takes for each reduction.
    collectives: dict[str, Any]
    #: By one of torch_npu's own operators, the rules that tie its arguments together.
    fused: dict[str, Any]
    #: By a function of CANN's, the dtypes and dimensions that each argument takes.
    operators: dict[str, Any]

    def refuses(self, function: str, cann_dtype: str) -> bool:
        """Whether some argument of a function of CANN's or HCCL's may not have the dtype."""
        if function in self.collectives:
            lists = self.collectives[function]["takes"].values()
            return any(cann_dtype not in dtypes.split() for dtypes in lists)
        entries = [self.operators.get(name, {}) for name in (function, "jit")]
        arguments = [argument for entry in entries for argument in entry.get("arguments", [])]
        return not all(takes(argument, cann_dtype) for argument in arguments)


def takes(argument: dict[str, Any], cann_dtype: str) -> bool:
    """Whether an argument in a chip's `operators` may have the dtype."""
    is_listed = cann_dtype in argument.get("takes", cann_dtype).split()
    return is_listed and cann_dtype not in argument.get("lacks", "").split()


def names() -> list[str]:
    """The usual one is first."""
    return sorted((file.stem for file in _FOLDER.glob("*.json")), key=lambda it: (it != USUAL, it))


@functools.cache
def read(name: str) -> Chip:
    return Chip(name, **json.loads((_FOLDER / f"{name}.json").read_bytes()))


def started() -> Chip:
    """That of this process's device, which must have been started. It may have no data."""
    number = torch_npu._C._npu_get_soc_version()
    for chip in map(read, names()):
        if any(first <= number <= last for first, last in chip.soc_versions):
            return chip
    return Chip(f"chip {number}", "", [], False, {}, {}, {})


def cann_name_of(dtype: object) -> str:
    """For `torch.float64`, "DOUBLE"."""
    name = str(dtype).removeprefix("torch.")
    return _CANN_NAMES.get(name, name.upper())


def torch_name_of(cann_name: str) -> str:
    """For "DOUBLE", "float64"."""
    names = {theirs: ours for ours, theirs in _CANN_NAMES.items()}
    return names.get(cann_name, cann_name.lower())
