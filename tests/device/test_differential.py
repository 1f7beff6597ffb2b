"""Generated tensors, against stock torch on the CPU and against the unpatched release.

Each difference that is allowed here is listed in docs/patches.md.
"""

import copy
import os
import pickle
import warnings

import pytest
import torch
from families import build, families, observe
from hypothesis import assume, given
from support import HAS_IPC, SAVES_COPIES, Tagged, pin_saves, reloaded, round_trip, saved

import npu_compat
from npu_compat.helpers import mends, stock


def pinned(tensors):
    pin_saves()
    try:
        return reloaded(tensors)
    finally:
        pin_saves(False)


def legacy(tensors):
    file = saved(tensors, _use_new_zipfile_serialization=False)
    return torch.load(file, weights_only=False)


def by_value(tensors):
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    return round_trip(tensors)


#: These leave copies and files alone, and are slow to switch for every example.
OF_KERNELS = mends.tables().keys()
OPERATIONS = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda tensors: pickle.loads(pickle.dumps(tensors)),
    "save": reloaded,
    "legacy": legacy,
    **({"pinned": pinned} if torch.__version__ >= "2.7" else {}),
    "by value": by_value,
    **({"ipc": round_trip} if HAS_IPC else {}),
}


def attempt(operation, tensors):
    try:
        return observe(operation(tensors))
    except Exception:
        return None


def in_stock_torch(name, tensors):
    """torch_npu's own `__reduce_ex__` changes CPU tensors too, so torch's is put back."""
    npu_compat.revert(npu_compat.status().keys() - OF_KERNELS)
    overridden = torch.Tensor.__reduce_ex__
    torch.Tensor.__reduce_ex__ = stock("torch._tensor:Tensor.__reduce_ex__")
    try:
        return observe((round_trip if name in ("by value", "ipc") else OPERATIONS[name])(tensors))
    finally:
        torch.Tensor.__reduce_ex__ = overridden


def allowed_differences(name, drawn):
    private = any(family.private for family in drawn)
    members = [it for family in drawn for it in family.members]
    if name == "deepcopy":
        is_cloned = any(it.kind == "parameter" and it.views for it in members)
        is_resolved = any(it.dtype.is_complex and "conjugated" in it.views for it in members)
        return {"layout"} if is_cloned or is_resolved else set()
    if name == "by value" or (name == "ipc" and private):
        return {"layout", "ties"}
    if name == "ipc" and any(it.dtype.is_complex for it in members):
        return {"layout", "ties"}
    if name == "legacy":
        return {"device", "layout", "ties"} if private else {"device"}
    return {"layout", "ties"} if private else set()


def build_all(drawn, on_npu):
    warnings.simplefilter("ignore")
    return [tensor for family in drawn for tensor in build(family, on_npu)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_with_every_patch_the_npu_is_as_the_cpu_in_stock_torch(name):
    is_sent = name in ("by value", "ipc")

    # Stock torch saves a storage under one dtype only, and sends no subclass from a device.
    @given(families(mixed_dtypes=name not in ("save", "legacy", "pinned"), subclasses=not is_sent))
    def check(drawn):
        tensors, on_cpu = build_all(drawn, on_npu=True), build_all(drawn, on_npu=False)
        if name == "deepcopy":  # Stock torch cannot copy a conjugated view of a subclass.
            assume(not any(it.is_conj() and type(it) is Tagged for it in on_cpu))
        if is_sent:
            # Stock torch forgets that a CPU tensor it shares is conjugated.
            on_cpu = [it.resolve_conj() if it.is_conj() else it for it in on_cpu]
        source = observe(tensors)
        expected = in_stock_torch(name, on_cpu)
        npu_compat.apply("all")
        actual = observe(OPERATIONS[name](tensors))
        expected["device"] = source["device"]
        expected["format"] = source["format"] if name == "deepcopy" else actual["format"]
        if is_sent:
            expected["class"] = source["class"]
            expected["requires_grad"] = source["requires_grad"]
        for aspect in expected.keys() - allowed_differences(name, drawn):
            assert actual[aspect] == expected[aspect], aspect
        assert observe(tensors) == source

    check()


@pytest.mark.parametrize("name", ["deepcopy", "pickle", "save", "legacy"])
def test_with_the_default_set_what_worked_gives_the_same(name):
    """And what did not work is held to the CPU's values, if it now gives any."""
    compared = []

    # Unpatched, some releases read a private format from a legacy file as whatever the memory held.
    @given(families(private_formats=name != "legacy"))
    def check(drawn):
        npu_compat.revert(npu_compat.status().keys() - OF_KERNELS)
        right = observe(build_all(drawn, on_npu=False))
        unpatched = attempt(OPERATIONS[name], build_all(drawn, on_npu=True))
        npu_compat.apply()
        actual = attempt(OPERATIONS[name], build_all(drawn, on_npu=True))
        if unpatched and all(unpatched[it] == right[it] for it in ("values", "requires_grad")):
            if SAVES_COPIES and name != "deepcopy":  # It lost these, as test_ties.py shows.
                unpatched["class"] = right["class"]
                if any(len(family.members) > 1 for family in drawn):
                    unpatched.update(ties=actual["ties"], layout=actual["layout"])
                    # A tensor with attributes returns to its own device, and so do its ties.
                    if any(it.kind == "with attribute" for each in drawn for it in each.members):
                        unpatched.update(device=actual["device"], format=actual["format"])
            assert actual == unpatched
            compared.append(drawn)
        elif actual:
            assert actual["values"] == right["values"]
        else:
            assert not unpatched

    check()
    assert len(compared) > 25
