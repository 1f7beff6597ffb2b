"""Every wrapper is held to its original. Uses are counted, and order does not matter."""

import copy
import functools
import importlib
import inspect
import itertools
import pickle
import sys
from types import FunctionType

import pytest
import torch
from support import fractal, matrix, needs_torch, packed, pin_saves, python, reloaded, round_trip

import npu_compat
from npu_compat import Kernel, Wrap
from npu_compat._core import catalogue, targets

pytestmark = pytest.mark.on_every_turn


def look_up(target):
    module, path = target.split(":")
    return functools.reduce(getattr, path.split("."), sys.modules[module])


def parameters(function):
    code = function.__code__
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    shape = code.co_posonlyargcount, code.co_argcount, function.__defaults__
    return code.co_varnames[:count], shape, function.__kwdefaults__


def appearance(function):
    seen = [function.__name__, function.__qualname__, function.__doc__]
    if isinstance(inspect.unwrap(function), FunctionType):
        seen += [function.__module__, inspect.signature(function), parameters(function)]
    return seen


@pytest.mark.parametrize("name", catalogue.built_in())
def test_a_wrapper_shows_and_takes_what_its_original_did(name):
    patch = catalogue.built_in()[name]
    importlib.import_module(patch.waits_for)
    edits = [it for it in patch.edits() if not isinstance(it, Kernel)]
    edits = [it for it in edits if it.target.split(":")[0] in sys.modules]
    replaced = {it.target for it in edits if not isinstance(it, Wrap)}
    wraps = [it for it in edits if it.target not in replaced]
    wraps = [it for it in wraps if hasattr(look_up(it.target), "__name__")]  # One is an object.
    originals = [look_up(it.target) for it in wraps]
    before = list(map(appearance, originals))
    are_own = [targets.find(edit.target).is_own for edit in wraps]
    assert npu_compat.apply(name, force=True)[name].state == "active"
    for edit, original, seen, is_own in zip(wraps, originals, before, are_own):
        wrapper = look_up(edit.target)
        # To pickle, it must be named after where it is: not after the base class, or by pybind11.
        if not is_own or "pybind11" in seen[1] or seen[1].startswith("PyCapsule."):
            module, seen[1] = edit.target.split(":")
            if len(seen) > 3:  # A builtin's module is not compared.
                seen[3] = module
        assert wrapper is not original or edit.keep_identity, edit.target
        if not edit.new_signature:
            assert appearance(wrapper) == seen, edit.target
            continue
        old = inspect.signature(original).parameters.values()
        named = [it.name for it in old if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        inspect.signature(wrapper).bind_partial(**dict.fromkeys(named))


def test_projects_can_tell_that_load_takes_weights_only():
    npu_compat.apply("all", force=True)
    assert "weights_only" in torch.load.__code__.co_varnames


@needs_torch("2.7")
@pytest.mark.parametrize("order", list(itertools.permutations(["pinned", "pickle", "load"])))
def test_the_order_of_apply_changes_nothing(order):
    for name in order:
        npu_compat.apply(name)
    pin_saves()
    assert str(reloaded(fractal(matrix(), "npu:1")).device) == "npu:1"


def uses():
    return {name: it.uses for name, it in npu_compat.status().items() if it.uses}


def test_uses_counts_only_the_calls_that_took_a_patchs_path():
    npu_compat.apply()
    on_cpu, on_npu = torch.ones(2), packed()
    round_trip(pickle.loads(pickle.dumps(reloaded(copy.deepcopy(on_cpu)))))
    assert uses() == {}
    round_trip([copy.deepcopy(on_npu), on_npu, copy.deepcopy(on_npu)][1])
    assert uses() == {"deepcopy": 2, "share": 1}


def test_the_counts_are_logged_at_exit():
    code = """
import copy, logging
logging.basicConfig(level="INFO")
import torch, torch_npu
copy.deepcopy(torch.ones(2).npu())
"""
    log = python(code).stderr
    assert "INFO:npu_compat:patches used: deepcopy 1\n" in log
    assert "get env" not in log


def pickles(function):
    try:
        return pickle.loads(pickle.dumps(function)) is function
    except Exception:
        return False


def test_every_function_that_pickled_still_does():
    modules = [module for name, module in sys.modules.items() if name.startswith("torch")]
    owners = [*modules, torch.Tensor, torch.UntypedStorage, torch.TypedStorage, torch.nn.Module]
    wrapped = {
        edit.target.rpartition(":")[2].rpartition(".")[2]
        for patch in catalogue.built_in().values()
        if patch.waits_for in sys.modules and not patch.only_by_name
        for edit in patch.edits()
        if isinstance(edit, Wrap)
    }
    names = [(owner, name) for owner in owners for name in wrapped & set(dir(owner))]
    before = [(owner, name) for owner, name in names if pickles(getattr(owner, name))]
    npu_compat.apply("all")
    assert (torch.UntypedStorage, "copy_") in before
    lost = [(owner, name) for owner, name in before if not pickles(getattr(owner, name))]
    assert not lost, [(owner.__name__, name) for owner, name in lost]


def doubled(tensor):
    return tensor * 2


@pytest.mark.parametrize("keep_identity", [False, True])
def test_a_wrapped_function_compiles_and_has_its_source(keep_identity):
    edit = Wrap(f"{__name__}:doubled", lambda original, x: original(x) + 1, False, keep_identity)
    catalogue.everything()["test.it"] = npu_compat.Patch("test.it", "is odd", lambda: [edit])
    npu_compat.apply("test.it")
    assert "return tensor * 2" in inspect.getsource(doubled)
    for function in doubled, lambda tensor: doubled(tensor):
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        assert compiled(torch.ones(1)).item() == 3
