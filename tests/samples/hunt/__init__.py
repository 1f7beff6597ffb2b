"""A hunt for the values that torch_npu's own kernels get wrong. tools/hunt.py runs it.

A subject is an operator, a layer or an optimizer. It gives cases, each of one variant and dtype.
"""

from collections import Counter

import fates

from . import composites, layers, operands, operators
from .passed_over import is_passed_over

#: By name, a function that gives the cases.
SUBJECTS = {**operators.SUBJECTS, **composites.SUBJECTS, **operands.SUBJECTS, **layers.SUBJECTS}


def search(name, variant=None):
    """How many cases met each fate, and the first of each variant and dtype that is of note."""
    counts, notes = Counter(), {}
    for case in SUBJECTS[name]():
        if variant not in (None, case.variant) or is_passed_over(name, case.variant):
            continue
        if not (fate := fates.fate_of(case)):
            continue
        counts.update({fate.verdict: 1, "unchecked": bool(fate.unchecked)})
        if fate.verdict in (fates.WRONG, fates.RAISES):
            verdict, detail = fate.verdict, fate.detail
        elif fate.unchecked:
            verdict, detail = "unchecked", fate.unchecked
        else:
            continue
        key = verdict, case.variant, fates.name_of(case.dtype)
        if key not in notes:
            notes[key] = [*key, detail, " ".join(case.describe().split())[:400]]
    return {"counts": counts, "notes": list(notes.values())}
