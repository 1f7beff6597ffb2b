"""Which patch would mend a finding. It asks the patches' tables, and knows none by name."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from ... import status
from ...conditions import Call, name_of
from ...helpers import mends, torch
from .. import _settings

#: By the kind of a finding, the faults of the rows that end it.
_FAULTS = {
    "refused": {mends.REFUSED, mends.WRONG, mends.ON_THE_CPU},
    "differs": {mends.REFUSED, mends.WRONG},
    "cpu-fallback": {mends.ON_THE_CPU},
    "cuda": set(),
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
        has_a_tangent=fields["has_a_tangent"],
        is_contiguous=lambda: fields["contiguous"],
        is_conj=lambda: fields["conjugated"],
        is_neg=lambda: fields["negated"],
        _is_zerotensor=lambda: False,
    )


def _read(calls: str, within: str = "") -> Iterator[tuple[str, Call]]:
    for line in calls.splitlines():
        overload, *arguments = json.loads(line, object_hook=_as_tensor)
        inputs = {name: value for name, is_out, value in arguments if not is_out}
        outputs = {name: value for name, is_out, value in arguments if is_out}
        yield overload, Call(inputs, outputs, within.split(), name_of(torch.get_default_dtype()))


@functools.lru_cache(maxsize=1024)
def _patches_that_mend(kind: str, detail: str, calls: str) -> list[str]:
    chip = _settings.chip()

    def is_mended_by(patch: str, table: mends.Table) -> bool:
        # Copies and collectives are refused in the runtime, which sees only CANN's function.
        if not calls and (refusal := _REFUSAL.match(detail)):
            return table.mends_refusal(patch, refusal[1], refusal[2], chip)
        rows = [table.rows_that_take(patch, overload, it, chip) for overload, it in _read(calls)]
        return any(row.fault in _FAULTS[kind] for of_a_call in rows for row in of_a_call)

    return [patch for patch, table in mends.tables().items() if is_mended_by(patch, table)]


def patch_for(kind: str, detail: str, calls: str) -> str | None:
    """None if there is no such patch, or if it is on and so has not helped."""
    patches = _patches_that_mend(kind, detail, calls)
    return next((patch for patch in patches if status()[patch].state == "off"), None)


def is_mended(kind: str, calls: str) -> bool:
    """Whether a patch has taken the call, and runs the kernel only to put its result right."""
    patches = _patches_that_mend(kind, "", calls) if kind == "differs" else []
    return any(status()[patch].state == "active" for patch in patches)


#: By its name, the table of each patch that was off when `suspects` last looked.
_unused_tables: dict[str, mends.Table] = {}


def suspects() -> list[str]:
    """The overloads for which a patch that is off knows a wrong result."""
    unused = {name for name, it in status().items() if it.state == "off"}
    _unused_tables.clear()
    _unused_tables.update({name: it for name, it in mends.tables().items() if name in unused})
    patch_for_a_wrong_result.cache_clear()
    rows = [row for name, table in _unused_tables.items() for row in table.rows_for(name)]
    wrong = [name for row in rows if row.fault is mends.WRONG for name in row.operators]
    return [name.removesuffix("?") for name in wrong]


@functools.lru_cache(maxsize=4096)
def patch_for_a_wrong_result(outline: str, within: str) -> str | None:
    ((overload, call),) = _read(outline, within)
    for patch, table in list(_unused_tables.items()):
        rows = table.rows_that_take(patch, overload, call, _settings.chip())
        if any(row.fault is mends.WRONG and row.reported_if.holds(call) for row in rows):
            return patch
    return None
