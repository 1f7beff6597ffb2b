"""The registry and its edits, on a module of two plain functions."""

import contextlib
import functools
import inspect
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from npu_compat import Patch, Wrap
from npu_compat._core.gates import Request
from npu_compat._core.registry import Registry

SOURCE = """
def first(): return []
def second(): return []
def pickled(flag=False): return []
"""
FUNCTIONS = ("first", "second", "pickled")
TARGETS = {"a": ["first"], "b": ["first", "second"], "c": ["pickled", "second"], "d": ["pickled"]}


class Bench:
    """Each patch, and each foreign wrapper, adds its name to what a function returns."""

    def __init__(self):
        self.module = sys.modules["subject"] = types.ModuleType("subject")
        exec(SOURCE, vars(self.module))
        self.broken, self.is_imported = set(), True
        self.registry = Registry(lambda: "2.7.1", lambda: self.is_imported)
        edits = {name: functools.partial(self.edits, name) for name in TARGETS}
        self.registry.patches = {name: Patch(name, "is at fault", it) for name, it in edits.items()}

    def edits(self, name):
        def wrapper(original, *args):
            return [*original(*args), name]

        for function in TARGETS[name]:
            yield Wrap(f"subject:{function}", wrapper, keep_identity=function == "pickled")
        if name in self.broken:
            yield Wrap("subject:missing", wrapper)

    def states(self):
        return {name: status.state for name, status in self.registry.status().items()}

    def wrap(self, function):
        inner = getattr(self.module, function)
        setattr(self.module, function, functools.wraps(inner)(lambda: [*inner(), "foreign"]))
        return inner


names = st.lists(st.sampled_from(sorted(TARGETS)), unique=True)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.bench = Bench()
        self.originals = {it: getattr(self.bench.module, it) for it in FUNCTIONS}
        self.codes = {name: function.__code__ for name, function in self.originals.items()}
        self.on, self.blocks, self.foreign = set(), [], []

    @rule(names=names)
    def apply(self, names):
        fails = self.bench.broken & set(names) - self.on
        with pytest.raises(AttributeError) if fails else contextlib.nullcontext():
            self.bench.registry.apply(names, Request.ON)
            self.on |= set(names)

    @rule(names=names)
    def revert(self, names):
        self.bench.registry.revert(names)
        self.on -= set(names)

    @rule(names=names)
    def enter_applied(self, names):
        block = self.bench.registry.block()
        block.__enter__()
        self.blocks.append((block, set(self.on)))
        self.apply(names)

    @precondition(lambda self: self.blocks)
    @rule()
    def leave_applied(self):
        self.bench.broken = set()
        block, self.on = self.blocks.pop()
        block.__exit__(None, None, None)

    @rule(names=names)
    def inject_failures(self, names):
        self.bench.broken = set(names)

    @rule(function=st.sampled_from(FUNCTIONS))
    def foreign_wrap(self, function):
        self.foreign.append((function, self.bench.wrap(function)))

    @invariant()
    def status_is_true(self):
        assert {name for name, it in self.bench.states().items() if it == "active"} == self.on
        for function in FUNCTIONS:
            expected = [name for name in self.on if function in TARGETS[name]]
            expected += ["foreign" for name, _ in self.foreign if name == function]
            seen = getattr(self.bench.module, function)()
            assert sorted(seen) == sorted(expected)
            if not self.foreign:  # Whatever the order of the calls, it is the catalogue's.
                assert seen == sorted(expected)

    def teardown(self):
        while self.blocks:
            self.leave_applied()
        for function, inner in reversed(self.foreign):
            setattr(self.bench.module, function, inner)
        self.bench.registry.revert(list(TARGETS))
        for name, original in self.originals.items():
            assert getattr(self.bench.module, name) is original
            assert original.__code__ is self.codes[name] and not vars(original)


TestAnyOrder = AnyOrder.TestCase


def test_pending_patches_install_one_by_one():
    bench = Bench()
    bench.is_imported, bench.broken = False, {"b"}
    bench.registry.apply(["a", "b", "c"], Request.ON)
    assert bench.states() == {"a": "pending", "b": "pending", "c": "pending", "d": "off"}
    bench.is_imported = True
    bench.registry.reconcile()
    assert bench.states() == {"a": "active", "b": "failed", "c": "active", "d": "off"}
    assert "missing" in bench.registry.status()["b"].reason
    assert bench.module.first() == ["a"]


def test_a_reference_that_is_held_becomes_a_pass_through():
    bench = Bench()
    bench.registry.apply(["a"], Request.ON)
    held = bench.module.first
    assert type(held) is types.FunctionType and pickle.loads(pickle.dumps(held)) is held
    bench.registry.revert(["a"])
    assert held() == []


def test_a_function_that_pickles_name_keeps_its_identity_and_signature():
    bench = Bench()
    held = bench.module.pickled
    bench.registry.apply(["d"], Request.ON)
    assert pickle.loads(pickle.dumps(held))() == ["d"]
    assert str(inspect.signature(held)) == "(flag=False)"


def test_a_patch_that_another_library_removes_shows_as_failed_and_applies_again():
    bench = Bench()
    original = bench.module.first
    bench.registry.apply(["a"], Request.ON)
    bench.module.first = original
    assert bench.states()["a"] == "failed"
    bench.registry.apply(["a"], Request.ON)
    assert (bench.states()["a"], bench.module.first()) == ("active", ["a"])


def test_threads_apply_once():
    bench = Bench()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: bench.registry.apply(["a", "b"], Request.ON), range(200)))
    assert bench.module.first() == ["a", "b"]
