"""What `op_db` lacks: pairs of dtypes, numbers of every size, and lists of tensors."""

import functools
import itertools
import operator

import compare
import torch
from fates import Case, name_of

from .variants import fetched

DTYPES = torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.float32
NUMBERS = 3, 300, 2.5, 2**24 + 1, 1e-8, True
FUNCTIONS = """
    add sub rsub mul div true_divide floor_divide remainder fmod pow eq ne lt le gt ge maximum
    minimum atan2 xlogy logaddexp bitwise_and bitwise_or bitwise_xor logical_and logical_or
    logical_xor bitwise_left_shift bitwise_right_shift clamp_min clamp_max isclose gcd isin
    searchsorted bucketize
"""
METHODS = """
    add_ sub_ mul_ div_ floor_divide_ remainder_ fmod_ pow_ eq_ lt_ ge_ clamp_min_ bitwise_and_
    logical_and_ __lshift__ __rshift__ __ilshift__ __irshift__ fill_ copy_
"""


def chosen_by_turns(first, second):
    device = (first if getattr(first, "ndim", 0) else second).device
    return torch.where(torch.tensor([True, False, True]).to(device), first, second)


def by_method(name):
    return lambda first, second: getattr(torch.Tensor, name)(first, second)


OF_TWO = {
    **{name: getattr(torch, name) for name in FUNCTIONS.split()},
    **{name: by_method(name) for name in METHODS.split()},
    **{f"{it} alpha": functools.partial(getattr(torch, it), alpha=2) for it in ("add", "sub")},
    **{f"div {it}": functools.partial(torch.div, rounding_mode=it) for it in ("floor", "trunc")},
    "-": operator.sub,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "where": chosen_by_turns,
    "cat": lambda *tensors: torch.cat(tensors),
    "stack": lambda *tensors: torch.stack(tensors),
}


def kinds_of_operand():
    """Each has a variant's name, a dtype, a label, and a function of the device."""
    for dtype in DTYPES:
        values = torch.tensor([1, 2, 101]).to(dtype)
        yield "tensor", dtype, name_of(dtype), functools.partial(values.to, copy=True)
    for number in NUMBERS:
        yield "number", None, repr(number), lambda device, number=number: number
    for number in 300, 2.5:
        yield "0-d", None, f"npu({number})", functools.partial(torch.tensor(number).to, copy=True)
        yield "CPU 0-d", None, f"cpu({number})", lambda device, it=number: torch.tensor(it)


def check(actual, expected):
    compare.assert_close(actual, expected, compare.tensors_in(expected)[0].dtype)


def pairs(function):
    for first, second in itertools.product(kinds_of_operand(), repeat=2):
        kinds, dtypes, labels, makers = zip(first, second)
        if not any(dtypes):
            continue

        def work(device, makers=makers):
            return fetched([[function(*(make(device) for make in makers))], []])

        yield Case(" and ".join(kinds), dtypes[0] or dtypes[1], work, check, labels.__repr__)


def tensors(count, dtype, seed, device):
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(count, 2, 3, generator=generator) * 4 + 1
    return [member.to(dtype).to(device, copy=True) for member in values]


def forms_of(count, dtype, device):
    """By name, the arguments that may follow a first list."""
    second, third = (tensors(count, dtype, seed, device) for seed in (1, 2))
    numbers = [1.5 + place / 64 for place in range(count)]
    return {
        "alone": ([], {}),
        "whole number": ([2], {}),
        "fraction": ([2.5], {}),
        "tensor": ([torch.tensor(2.5).to(device)], {}),
        "fractions": ([numbers], {}),
        "whole numbers": ([list(range(1, count + 1))], {}),
        "list": ([second], {}),
        "list and alpha": ([second], {"alpha": 3}),
        "list and fraction": ([second, 0.3], {}),
        "list and fractions": ([second, numbers], {}),
        "two lists": ([second, third], {}),
        "two lists and fraction": ([second, third, 0.5], {}),
        "two lists and fractions": ([second, third, numbers], {}),
        "two lists and tensor": ([second, third, torch.tensor(numbers)], {}),
    }


def lists(name):
    """torch_npu cuts a list of more than 50 into parts."""
    sizes = (2, torch.float32), (51, torch.float32), (2, torch.int32), (2, torch.bfloat16)
    for (count, dtype), form in itertools.product(sizes, forms_of(1, torch.float32, "cpu")):

        def work(device, count=count, dtype=dtype, form=form):
            first = tensors(count, dtype, 0, device)
            args, kwargs = forms_of(count, dtype, device)[form]
            results = getattr(torch, name)(first, *args, **kwargs)
            return fetched([first if name.endswith("_") else list(results), []])

        yield Case(form, dtype, work, check, f"{count} members".__str__)


SUBJECTS = {
    **{f"pairs.{name}": functools.partial(pairs, function) for name, function in OF_TWO.items()},
    **{it: functools.partial(lists, it) for it in dir(torch) if it.startswith("_foreach_")},
}
