"""Divides a fused optimizer's groups into cohorts, whose parameters have taken the same steps.

The optimizer steps all of a group as one tensor, with one count of steps. So it is shown each
cohort as a group. Usually a group is one cohort, and nothing changes after the first step.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from npu_compat import Function, record_use
from npu_compat.helpers import torch

from . import _buffers

#: An optimizer's attribute: its `_Arrangement`.
_ARRANGEMENT = "_npu_compat_cohorts"


@dataclass
class _Cohort:
    group: int
    parameters: list[torch.Tensor]
    #: Both are of the step that is being taken.
    sits_out: bool = False
    has_state: bool = False

    def members(self) -> tuple[int, list[int]]:
        return self.group, [id(parameter) for parameter in self.parameters]


@dataclass
class _Arrangement:
    cohorts: list[_Cohort]
    #: The optimizer's. `load_state_dict` puts another in its place.
    state: Any
    is_in_use: bool = False


def is_in_use(optimizer: Any) -> bool:
    """Whether the optimizer is being shown its cohorts."""
    return hasattr(optimizer, _ARRANGEMENT) and getattr(optimizer, _ARRANGEMENT).is_in_use


def _cohorts_of(optimizer: Any, before: list[_Cohort], is_stepping: bool) -> list[_Cohort]:
    """Cohorts are split and never joined, so that the buffers soon stop being made anew."""
    numbers = {id(it): number for number, cohort in enumerate(before) for it in cohort.parameters}
    cohorts = []
    for number, group in enumerate(optimizer.param_groups):
        alike = defaultdict(list)
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            sits_out = is_stepping and parameter.grad is None
            # A momentum starts as the first gradient, so it cannot be made before there is one.
            has_to_wait = sits_out and not state and group.get("momentum")
            is_member = id(parameter) in numbers and not has_to_wait
            if is_member or parameter.grad is not None:
                history = numbers.get(id(parameter)), float(state.get("step", 0))
                alike[history, sits_out, bool(state)].append(parameter)
        found = [_Cohort(number, members, *traits) for (_, *traits), members in alike.items()]
        cohorts += found or [_Cohort(number, [])]
    return cohorts


def arrange(optimizer: Any, is_stepping: bool = False) -> None:
    """Bring the cohorts up to date. If they have changed, the buffers have to be made anew."""
    before = getattr(optimizer, _ARRANGEMENT, None) or _Arrangement([], optimizer.state)
    cohorts = _cohorts_of(optimizer, before.cohorts, is_stepping)
    is_same = [it.members() for it in cohorts] == [it.members() for it in before.cohorts]
    if optimizer.is_params_grads_combined and not (is_same and before.state is optimizer.state):
        record_use("fused")
        _buffers.start_anew(optimizer)
    setattr(optimizer, _ARRANGEMENT, _Arrangement(cohorts, optimizer.state))


@contextlib.contextmanager
def as_groups(optimizer: Any) -> Iterator[None]:
    """Show the optimizer its cohorts, with zeros for the gradients that they lack."""
    arrangement = getattr(optimizer, _ARRANGEMENT, None)
    if arrangement is None or arrangement.is_in_use:
        yield
        return
    groups, cohorts, slots = (
        optimizer.param_groups,
        arrangement.cohorts,
        _buffers.slots_of(optimizer),
    )
    lacking = [it for cohort in cohorts for it in cohort.parameters if it.grad is None]
    try:
        arrangement.is_in_use = True
        if len(cohorts) > len(groups):
            optimizer.param_groups = [
                {**groups[it.group], "params": it.parameters} for it in cohorts
            ]
        for parameter in lacking:
            parameter.grad = slots[parameter].gradient.detach()
        yield
    finally:
        arrangement.is_in_use = False
        optimizer.param_groups = groups
        for parameter in lacking:
            parameter.grad = None


def step_one(original: Function, optimizer: Any, number: int) -> None:
    """A wrapper for the method that steps a group."""
    if is_in_use(optimizer):
        cohort = getattr(optimizer, _ARRANGEMENT).cohorts[number]
        if cohort.sits_out:
            return
        if hasattr(optimizer, "_momentum_buffer_already_in_state"):  # SGD has one for all.
            optimizer._momentum_buffer_already_in_state = cohort.has_state
    original(optimizer, number)
