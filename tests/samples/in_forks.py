"""Runs work on many subjects in forks, so that a crash costs one of them."""

import json
import os
import warnings

import torch
import torch_npu  # noqa: F401

from npu_compat import simulator
from npu_compat._verify import isolate

SECONDS = 900
#: Each fork starts the device anew, which takes longer than most subjects do.
SUBJECTS_IN_A_FORK = 16


def prepare():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    simulator.run_kernels()


def answers(work, names, after_a_crash):
    """By name, what the work gives. `after_a_crash` gets the name and how its process ended."""

    def of(some):
        answer = isolate.outcome(lambda: json.dumps({it: work(it) for it in some}), SECONDS)
        if answer.startswith("{"):
            return json.loads(answer)
        if len(some) == 1:
            return {some[0]: after_a_crash(some[0], answer)}
        return {name: of([name])[name] for name in some}

    found = {}
    for start in range(0, len(names), SUBJECTS_IN_A_FORK):
        found.update(of(names[start : start + SUBJECTS_IN_A_FORK]))
    return found
