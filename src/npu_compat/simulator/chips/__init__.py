"""The chips that can be simulated. Each is a data file here, named as NPU_COMPAT_SIM_CHIP says."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple


class Chip(NamedTuple):
    #: What `torch.npu.get_device_name()` gives, and what torch_npu chooses its behaviour by.
    soc_name: str
    #: Whether CANN compiles operators just in time unless it is told not to.
    starts_in_jit_mode: bool


def read() -> dict[str, Chip]:
    files = sorted(Path(__file__).parent.glob("*.json"), reverse=True)
    return {file.stem: Chip(**json.loads(file.read_bytes())) for file in files}
