"""Each kind of edit, and of target."""

import inspect
import itertools
import sys

import pytest

from npu_compat import Add, Patch, Replace, Wrap
from npu_compat._core.gates import Request
from npu_compat._core.registry import Registry

SOURCE = """
def function(first, /, second=2, *rest, third, fourth=4, **others):
    return first, second, rest, third, fourth, others
class Base:
    def inherited(self): return "inherited"
class Kind(Base):
    def method(self): return "method"
    @staticmethod
    def static(): return "static"
    @classmethod
    def of_class(cls): return cls.__name__
    @property
    def value(self): return vars(self).get("held", "value")
    @value.setter
    def value(self, held): self.held = held
builtin = len
"""
numbers = itertools.count()


def loud(original, *args, **kwargs):
    return str(original(*args, **kwargs)).upper()


class Subject:
    """A module that is not imported yet, and one patch of it."""

    def __init__(self, folder):
        self.name, self.late = f"subject_{next(numbers)}", []
        (folder / f"{self.name}.py").write_text(SOURCE)
        self.registry = Registry(lambda: "2.7.1", lambda: True, self.late.append)

    def apply(self, *edits, **options):
        edits = [it._replace(target=f"{self.name}:{it.target}") for it in edits]
        self.registry.patches = {"p": Patch("p", "is at fault", lambda: edits, **options)}
        self.registry.apply(["p"], Request.ON)

    def load(self):
        return __import__(self.name)


@pytest.fixture
def subject(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return Subject(tmp_path)


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_every_kind_of_method(subject, is_imported_first):
    if is_imported_first:
        subject.load()
    names = "method", "static", "of_class", "value", "inherited"
    subject.apply(*(Wrap(f"Kind.{it}", loud) for it in names), Wrap("builtin", loud))
    assert (subject.name in sys.modules) == is_imported_first
    module = subject.load()
    child = type("Child", (module.Kind,), {})()

    def results():
        return [child.method(), child.static(), child.of_class(), child.value, child.inherited()]

    child.value = "held"
    assert results() == ["METHOD", "STATIC", "CHILD", "HELD", "INHERITED"]
    assert (module.Base().inherited(), module.builtin("ab")) == ("inherited", "2")
    subject.registry.revert(["p"])
    assert results() == ["method", "static", "Child", "held", "inherited"]
    assert "inherited" not in vars(module.Kind) and module.builtin is len


def test_a_wrapper_has_the_originals_parameters_and_gets_them_by_position(subject):
    original = subject.load().function
    subject.apply(Wrap("function", lambda original, *args, **kwargs: (args, kwargs)))
    wrapper = subject.load().function
    assert inspect.signature(wrapper, follow_wrapped=False) == inspect.signature(original)
    assert wrapper.__code__.co_varnames == original.__code__.co_varnames
    given = wrapper(1, second=5, third=3, first=0)
    assert given == ((1, 5), {"third": 3, "fourth": 4, "first": 0})


def test_a_new_signature(subject):
    subject.apply(Wrap("Kind.static", lambda original, times=1: original() * times, True))
    static = subject.load().Kind.static
    assert (static(times=2), str(inspect.signature(static))) == ("staticstatic", "(times=1)")


def test_add_supplies_only_what_is_missing(subject):
    module = subject.load()
    subject.apply(Add("Kind.new", lambda self: "new"), Add("builtin", max), Add("NUMBER", 3))
    assert (module.Kind().new(), module.builtin, module.NUMBER) == ("new", len, 3)
    subject.registry.revert(["p"])
    assert not hasattr(module.Kind, "new") and not hasattr(module, "NUMBER")


def test_wrappers_wrap_a_replacement(subject):
    module = subject.load()
    subject.apply(Wrap("Kind.method", loud), Replace("Kind.method", lambda self: "other"))
    assert module.Kind().method() == "OTHER"
    subject.registry.revert(["p"])
    assert module.Kind().method() == "method"


def test_an_edit_that_waits_is_dropped_by_revert(subject):
    subject.apply(Wrap("Kind.static", loud))
    subject.registry.revert(["p"])
    assert subject.load().Kind.static() == "static"


def test_a_late_failure_is_reported_once_and_undone_and_the_import_goes_on(subject):
    subject.apply(Wrap("Kind.static", loud), Wrap("missing", loud))
    assert subject.load().Kind.static() == "static"
    assert len(subject.late) == 1 and "missing does not exist" in subject.late[0]
    assert subject.registry.status()["p"].state == "failed"


def test_a_class_cannot_be_wrapped(subject):
    subject.load()
    with pytest.raises(TypeError, match="Kind is not a function"):
        subject.apply(Wrap("Kind", loud))
