"""What a job's run covered. native/runtime/totals.cpp counts it, in a file that is made here."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

_MOST_DEVICES = 16
_LAYOUT = struct.Struct(f"{2 + _MOST_DEVICES}Q")
_FILE = "totals"


class Run(NamedTuple):
    """The fields of a report's `run`."""

    #: None while the job runs. It is negative for a signal.
    exit_status: int | None
    npu_calls: int
    unchecked_calls: int
    #: By a device's number, the most that one process has held there.
    peak_bytes: dict[str, int]
    #: The project's folder.
    root: str


def start(folder: Path) -> None:
    (folder / _FILE).write_bytes(bytes(_LAYOUT.size))


def read(folder: Path, exit_status: int | None, root: Path) -> Run:
    calls, unchecked, *peaks = _LAYOUT.unpack((folder / _FILE).read_bytes())
    by_device = {str(device): peak for device, peak in enumerate(peaks) if peak}
    return Run(exit_status, calls, unchecked, by_device, str(root))
