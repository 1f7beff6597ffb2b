"""Which patch would mend a finding. It asks the patches' tables, and knows none by name."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .. import status
from ..conditions import Call, name_of
from ..helpers import mends, torch
from . import _settings

#: By the kind of a finding, the faults of the rows that end it.
_FAULTS = {
    "refused": {mends.REFUSED, mends.WRONG},
    "differs": {mends.REFUSED, mends.WRONG},
    "cpu-fallback": {mends.ON_THE_CPU},
}
_REFUSAL = re.compile(r"(\w+): .*?(?:not implemented for DT_(\w+)|cannot be larger than)")


def _as_tensor(fields: dict[str, Any]) -> SimpleNamespace:
    """What answers a condition's questions as the tensor did."""
    return SimpleNamespace(
        dtype=fields["dtype"].lower(),
        shape=fields["shape"],
        ndim=len(fields["shape"]),
        device=SimpleNamespace(type=fields["device"]),
        layout="strided",
        is_nested=False,
        requires_grad=fields["requires_grad"],
        is_contiguous=lambda: fields["contiguous"],
        is_conj=lambda: fields["conjugated"],
        is_neg=lambda: fields["negated"],
        _is_zerotensor=lambda: False,
    )


def _read(calls: str) -> Iterator[tuple[str, Call]]:
    for line in calls.splitlines():
        overload, *arguments = json.loads(line, object_hook=_as_tensor)
        inputs = {name: value for name, is_out, value in arguments if not is_out}
        outputs = {name: value for name, is_out, value in arguments if is_out}
        yield overload, Call(inputs, outputs, default_dtype=name_of(torch.get_default_dtype()))


@functools.lru_cache(maxsize=1024)
def _patches_that_mend(kind: str, detail: str, calls: str) -> list[str]:
    chip = _settings.chip()

    def is_mended_by(patch: str, table: mends.Table) -> bool:
        # Copies and collectives are refused in the runtime, which sees only CANN's function.
        if not calls and (refusal := _REFUSAL.match(detail)):
            return table.mends_refusal(patch, refusal[1], refusal[2], chip)
        faults = [table.faults_of(patch, overload, call, chip) for overload, call in _read(calls)]
        return bool(_FAULTS[kind] & set().union(*faults))

    return [patch for patch, table in mends.tables().items() if is_mended_by(patch, table)]


def patch_for(kind: str, detail: str, calls: str) -> str | None:
    """None if there is no such patch, or if it is on and so has not helped."""
    patches = _patches_that_mend(kind, detail, calls)
    return next((patch for patch in patches if status()[patch].state == "off"), None)


def is_mended(kind: str, calls: str) -> bool:
    """Whether a patch has taken the call, and runs the kernel only to put its result right."""
    patches = _patches_that_mend(kind, "", calls) if kind == "differs" else []
    return any(status()[patch].state == "active" for patch in patches)
