"""A hunt for harm: each kind of tensor by each route, with the default set against no patch.

Both runs of a case start in a fork of their own, and are compared in four ways. A result that was
right stays the same. An error stays, or becomes the right result. No more devices are opened. And
whatever could be called afterwards still can.
"""

import ctypes
import faulthandler
import functools
import inspect
import itertools
import json
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import routes
import torch
from kinds import FOREIGN, KINDS, VALUES
from support import SAVES_COPIES, format_of, raw

import npu_compat
from npu_compat import Patch, Wrap, simulator
from npu_compat._core import catalogue
from npu_compat._verify import isolate
from npu_compat.helpers import storages

AFTERWARDS = {
    "current_device": lambda: torch.npu.current_device(),
    "arithmetic": lambda: (torch.ones(2).npu() + 1).tolist(),
    "memory_stats": lambda: sorted(torch.npu.memory_stats())[:3],
    "reset_peak_memory_stats": lambda: torch.npu.reset_peak_memory_stats(1),
}

#: By route and kind, the faults that this comparison would take for right results.
MENDED = {
    ("send", "empty"): "it came back on the CPU",
    ("storage deepcopy", "empty"): "the copy was on another device",
    ("storage reduce_storage", "empty"): "the receiver got a storage on the CPU",
    ("reduce_tensor", "conjugated"): "the receiver lost the conjugation",
}
if SAVES_COPIES:
    ROUTES = "pickle", "save", "weights only", "mapped", "legacy", "save_async", "send", "pinned"
    for case in itertools.product(ROUTES, ["subclass", "cpu subclass"]):
        MENDED[case] = "it came back as a plain tensor"


def attempt(function):
    try:
        return {"gave": function()}
    except Exception as error:
        return {"raised": [kind.__name__ for kind in type(error).__mro__]}


def in_a_fork(names, function):
    """What the function returns with these patches on, or None if it crashes or hangs."""

    def run():
        faulthandler.disable()  # Unpatched, some cases crash.
        warnings.simplefilter("ignore")
        npu_compat.apply(names)
        return json.dumps(function(), default=str)

    answer = isolate.outcome(run, 60)
    if answer.startswith(("crashed", "hung")):
        return None
    assert answer.startswith("{"), answer
    return json.loads(answer)


def bytes_of(storage):
    """As they lie in memory. They are read behind torch_npu's back, so no descriptor is touched."""
    size = storage.nbytes()
    if storage.device.type == "meta":
        return ""
    if storage.device.type == "npu":
        torch.npu.synchronize(storage.device)
    buffer, length = ctypes.create_string_buffer(size), ctypes.c_size_t(size)
    copy = ctypes.CDLL("libascendcl.so").aclrtMemcpy
    copy(buffer, length, ctypes.c_void_p(storage.data_ptr()), length, 2)
    return buffer.raw.hex()


def values_of(tensor):
    if tensor.is_meta:
        return ""
    return raw(storages.readable(tensor) if tensor.is_npu else tensor.to_dense()).hex()


def describe(result):
    if result is None:
        return None
    if torch.is_storage(result):
        private = storages.private_base_of(result)
        values = bytes_of(result) if private is None else values_of(private)
        return {"values": values, "looks": [str(result.device)]}
    looks = [type(result).__name__, result.device, result.dtype, result.shape, result.requires_grad]
    looks += [getattr(result, "note", None), result.is_npu and format_of(result)]
    return {"values": values_of(result), "looks": looks}


def observe(kind, route, is_of_storages, in_a_thread=False):
    torch.npu.set_device(1)
    source = KINDS[kind]()
    if torch.is_storage(source) or not source.is_sparse:
        storage = source if torch.is_storage(source) else source.untyped_storage()
        before = storage.data_ptr(), bytes_of(storage)
    else:
        storage = before = None
    argument = storage if is_of_storages else source
    if in_a_thread:
        outcome = ThreadPoolExecutor(1).submit(attempt, lambda: route(argument)).result()
    else:
        outcome = attempt(lambda: route(argument))
    opened = simulator.counter("opened_devices")
    if "gave" in outcome:
        outcome["gave"] = describe(outcome["gave"])
    if kind in VALUES:
        right = raw(VALUES[kind]()).hex()
    elif is_of_storages and before and not (source.is_npu and storages.is_private(source)):
        right = before[1]
    else:
        right = values_of(KINDS[kind]())
    return {
        **outcome,
        "right": right,
        "may_be_padded": "tiles" in kind,
        "opened": opened,
        "source_is_intact": before is None or before == (storage.data_ptr(), bytes_of(storage)),
        "afterwards": {name: attempt(call) for name, call in AFTERWARDS.items()},
    }


def is_right(run):
    if run["gave"] is None:
        return True
    values, right = run["gave"]["values"], run["right"]
    return values.startswith(right) if run["may_be_padded"] else values == right


def worked(run):
    """Every source is on device 1, so a result that landed on device 0 was a fault."""
    if "gave" not in run or not is_right(run):
        return False
    return run["gave"] is None or "npu:0" not in run["gave"]["looks"]


def harm_in(unpatched, patched):
    if patched is None:
        return "it crashes or hangs" if unpatched else None
    if "gave" in patched and not is_right(patched):
        was_the_same = unpatched and unpatched.get("gave") == patched["gave"]
        return None if was_the_same else "it gives wrong values"
    if unpatched is None:
        return None
    if worked(unpatched) and patched.get("gave", 0) != unpatched["gave"]:
        return f"{summary(unpatched)} became {summary(patched)}"
    both_raised = "raised" in patched and "raised" in unpatched
    if both_raised and unpatched["raised"][0] not in patched["raised"]:
        return f"{summary(unpatched)} became {summary(patched)}"
    if patched["opened"] > unpatched["opened"]:
        return "it opens another device"
    if unpatched["source_is_intact"] and not patched["source_is_intact"]:
        return "it changes or moves its source"
    if patched["afterwards"] != unpatched["afterwards"]:
        return f"afterwards, {unpatched['afterwards']} became {patched['afterwards']}"
    return None


def summary(run):
    return run["raised"][0] if "raised" in run else run["gave"] and run["gave"]["looks"]


def harms_of(cases):
    """By name, the harm in each case, which is a function that observes it.

    Forks are slow, so the cases share two. If one of those crashes, each half is tried apart.
    """

    def run():
        return {name: case() for name, case in cases.items()}

    unpatched, patched = in_a_fork([], run), in_a_fork("default", run)
    if unpatched and patched:
        return {name: harm_in(unpatched[name], patched[name]) for name in cases}
    if len(cases) == 1:
        (name,) = cases
        return {name: harm_in(unpatched and unpatched[name], patched and patched[name])}
    names = list(cases)
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    first, second = [harms_of({name: cases[name] for name in half}) for half in halves]
    return {**first, **second}


def harms_of_kinds(kinds, route, is_of_storages):
    """A foreign storage can spoil an unpatched process's heap, so each has forks of its own."""
    cases = {kind: functools.partial(observe, kind, route, is_of_storages) for kind in kinds}
    found = {}
    for kind in filter(FOREIGN.__contains__, kinds):
        found.update(harms_of({kind: cases.pop(kind)}))
    return {**found, **harms_of(cases)}


def assert_no_harm(found):
    harms = [f"{case}: {harm}" for case, harm in found.items() if harm]
    assert not harms, "\n".join(harms)


def is_undefined_for_tensors(kind):
    """torch_npu's own code reads a descriptor that is not there, so no two runs need agree."""
    return kind == "raw pointer" or (kind.startswith("dlpack") and torch.__version__ < "2.9")


@pytest.mark.parametrize("route", routes.OF_TENSORS)
def test_each_kind_of_tensor(route):
    kinds = [kind for kind in KINDS if not is_undefined_for_tensors(kind)]
    kinds = [kind for kind in kinds if (route, kind) not in MENDED]
    assert_no_harm(harms_of_kinds(kinds, routes.OF_TENSORS[route], is_of_storages=False))


@pytest.mark.parametrize("route", routes.OF_STORAGES)
def test_each_kind_of_storage(route):
    kinds = [
        kind for kind in KINDS if kind != "sparse" and (f"storage {route}", kind) not in MENDED
    ]
    assert_no_harm(harms_of_kinds(kinds, routes.OF_STORAGES[route], is_of_storages=True))


@pytest.mark.parametrize("is_of_storages", [False, True], ids=["tensors", "storages"])
@pytest.mark.parametrize("kind", ["plain", "padded tiles"])
def test_in_a_thread_that_has_set_no_device(kind, is_of_storages):
    table = routes.OF_STORAGES if is_of_storages else {**routes.OF_TENSORS, **routes.SAVING_ONLY}
    if not is_of_storages and torch.__version__ < "2.7":
        # Unpatched, nothing is received. Patched, the receiver calls `.to("npu:1")`, which opens
        # device 0 in any such thread on these releases. The route "queue" covers the sender.
        del table["send"]
    found = {}
    for name, route in table.items():  # Apart, as one that opens device 0 would hide another.
        case = functools.partial(observe, kind, route, is_of_storages, in_a_thread=True)
        found.update(harms_of({name: case}))
    assert_no_harm(found)


@pytest.mark.parametrize("name", routes.ON_A_RANK)
@pytest.mark.parametrize("in_a_thread", [False, True])
def test_the_other_calls_of_a_rank(name, in_a_thread):
    def run():
        torch.npu.set_device(1)
        call = routes.ON_A_RANK[name]
        outcome = (
            ThreadPoolExecutor(1).submit(attempt, call).result() if in_a_thread else attempt(call)
        )
        return {**outcome, "opened": simulator.counter("opened_devices")}

    unpatched = in_a_fork([], run)
    assert "gave" in unpatched or in_a_thread
    for names in "default", "all":
        patched = in_a_fork(names, run)
        assert patched["opened"] <= unpatched["opened"]
        assert patched.get("gave") == unpatched.get("gave") or "raised" in unpatched


@pytest.mark.parametrize("route", routes.OF_TENSORS)
def test_no_patch_on_request_opens_another_device(route):
    def run():
        return observe("plain", routes.OF_TENSORS[route], False)

    assert in_a_fork("all", run)["opened"] <= in_a_fork([], run)["opened"]


def calls_that_need_the_device():
    """Each function of `torch.npu` and `torch.accelerator` that takes nothing, or a device."""
    calls = {
        "default_generators": lambda: len(torch.npu.default_generators),
        "pin_memory": lambda: torch.ones(1).pin_memory().is_pinned(),
        "empty pinned": lambda: torch.empty(1, pin_memory=True).is_pinned(),
        "Generator": lambda: torch.Generator("npu").device,
        "_snapshot": lambda: torch.npu.memory._snapshot(),
        "_record_memory_history": lambda: torch.npu.memory._record_memory_history(),
    }
    for module in torch.npu, getattr(torch, "accelerator", None):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            parameters = list(inspect.signature(function).parameters.values())
            needed = [each.name for each in parameters if each.default is each.empty]
            takes_a_device = parameters and re.search("device|idx", parameters[0].name)
            if not name.startswith("_") and len(needed) <= bool(takes_a_device):
                args = [0] if takes_a_device else []
                calls[f"{module.__name__}.{name}"] = lambda m=module, n=name, a=args: getattr(m, n)(
                    *a
                )
    return calls


#: `is_initialized` tells the truth. The others are random, or would start the device to say more.
#: `autocast` adds float32 to the supported dtypes.
MAY_DIFFER = r"amp_supported_dtype|is_initialized|rng_state|seed|empty_virt_addr_cache"


@pytest.mark.parametrize("name", ["loader", "optimizer"])
def test_what_could_be_called_after_work_on_the_cpu_still_can(name):
    calls = calls_that_need_the_device()
    if name == "loader":  # The two patches share their way of starting late, and workers are slow.
        calls = {title: call for title, call in calls.items() if "memory_stats" in title}
    assert len(calls) > 3

    def after(call):
        routes.BEFORE_THE_START[name]()
        outcome = attempt(call)
        return {key: re.sub(r"0x\w+|id=\d+", "", str(value)) for key, value in outcome.items()}

    changed = []
    for title, call in calls.items():
        if not re.search(MAY_DIFFER, title):
            unpatched = in_a_fork([], lambda call=call: after(call))
            if unpatched and "gave" in unpatched:
                patched = in_a_fork("default", lambda call=call: after(call))
                if patched != unpatched:
                    changed.append(f"{title}: {unpatched} became {patched}")
    assert not changed, "\n".join(changed)


@pytest.mark.parametrize("name", routes.BEFORE_THE_START)
def test_work_on_the_cpu(name):
    def run():
        return {
            **attempt(routes.BEFORE_THE_START[name]),
            "opened": simulator.counter("opened_devices"),
        }

    unpatched, patched = in_a_fork([], run), in_a_fork("default", run)
    assert patched["gave"] == unpatched["gave"]
    assert patched["opened"] <= unpatched["opened"]


#: They are reached only as a process exits, through a compiler, by the test of calls afterwards, or
#: on the releases that log variables unasked, coalesce, or have stock's `parallel_apply`.
#: `batch_isend_irecv` needs two ranks, which test_reductions_over_ranks.py gives it.
#: Unpatched, the copies between devices abort; test_parallel.py has them.
REACHED_ELSEWHERE = (
    r"handle_exception|_log_once|[iI]nductor|memory|device_limit|empty_cache|_snapshot"
    r"|_coalescing|batch_isend_irecv|data_parallel:parallel_apply"
    r"|_C:_(scatter|gather|broadcast)|nccl:is_available"
)


def test_the_routes_reach_all_that_the_default_set_wraps():
    statuses = npu_compat.apply()
    patches = [patch for patch in catalogue.built_in().values() if patch.default]
    edits = [
        edit
        for patch in patches
        if statuses[patch.name].state == "active"
        for edit in patch.edits()
    ]
    wraps = [edit for edit in edits if isinstance(edit, Wrap)]
    reader, writer = os.pipe2(os.O_NONBLOCK)

    def watching(edit):
        reached = []

        def note(original, *args, **kwargs):
            if not reached:
                reached.append(os.write(writer, f"{edit.target}\n".encode()))
            return original(*args, **kwargs)

        return edit._replace(wrapper=note, new_signature=False)

    watchers = [watching(edit) for edit in wraps]
    catalogue.everything()["test.watch"] = Patch("test.watch", "is unwatched", lambda: watchers)
    npu_compat.apply("test.watch")
    for table, is_of_storages in (routes.OF_TENSORS, False), (routes.OF_STORAGES, True):
        for route in table.values():
            in_a_fork([], functools.partial(observe, "plain", route, is_of_storages))
    for call in routes.ON_A_RANK.values():
        in_a_fork([], lambda call=call: torch.npu.set_device(1) or attempt(call))
    for call in routes.BEFORE_THE_START.values():
        in_a_fork([], lambda call=call: attempt(call))
    reached = set(os.read(reader, 1 << 20).decode().split())
    missed = {edit.target for edit in wraps} - reached
    assert {target for target in missed if not re.search(REACHED_ELSEWHERE, target)} == set()
