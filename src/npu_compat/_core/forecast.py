"""What a process that started now would get, found without importing torch."""

from __future__ import annotations

from typing import NamedTuple

from . import catalogue, gates, installed, lock, settings
from .errors import NpuCompatError
from .gates import Status


class Forecast(NamedTuple):
    statuses: dict[str, Status]
    #: Why importing torch_npu would fail under the lock, if it would.
    drift: str
    complaints: list[str]


def forecast() -> Forecast:
    patches = catalogue.everything()
    release = installed.version_of("torch_npu")
    if release is None:
        return Forecast(gates.resolve(patches, None, {}), "", [])
    if path := settings.lock_path():
        lock.read(path)  # An unreadable lock is bad input, but drift is a state to report.
    try:
        chosen = settings.automatic(patches)
    except NpuCompatError as error:
        drift = f"Importing torch_npu fails: {error}"
        all_failed = gates.resolve(patches, release, {}, failures=dict.fromkeys(patches, drift))
        return Forecast(all_failed, drift, [])
    return Forecast(gates.resolve(patches, release, chosen.requests), "", chosen.complaints)
