"""Each kind of edit, and of target."""

import asyncio
import functools
import importlib
import inspect
import operator
import pickle
import sys

import pytest
from subjects import loud

from npu_compat import Add, Patch, Replace, Wrap
from npu_compat._core.gates import Request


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


def test_every_kind_of_stand_in_pickles(subject):
    names = "function", "builtin", "Kind.method", "Kind.inherited", "Kind.static", "Text.upper"
    subject.apply(*(Wrap(name, loud) for name in names))
    for name in names:
        stand_in = operator.attrgetter(name)(subject.load())
        assert hasattr(stand_in, "__wrapped__")
        assert pickle.loads(pickle.dumps(stand_in)) is stand_in


@pytest.mark.parametrize("name", ["function", "enclosed", "decorated"])
def test_a_function_that_is_edited_in_place_keeps_its_source_and_comes_back_whole(subject, name):
    function = getattr(subject.load(), name)
    before = inspect.getsource(function), function.__code__, dict(vars(function))
    plain = function(1, third=3)
    subject.apply(Wrap(name, loud, keep_identity=True))
    assert getattr(subject.load(), name) is function
    assert (function(1, third=3), inspect.getsource(function)) == (str(plain).upper(), before[0])
    subject.registry.revert(["p"])
    assert (inspect.getsource(function), function.__code__, vars(function)) == before
    assert function(1, third=3) == plain


@pytest.mark.parametrize("name", ["builtin", "Kind.inherited", "Kind.value"])
def test_an_identity_that_cannot_be_kept_is_not_ignored_in_silence(subject, name):
    subject.load()
    with pytest.warns(RuntimeWarning, match=f"{name} cannot keep its identity"):
        subject.apply(Wrap(name, loud, keep_identity=True))


def doubling(original, number):
    return original(2 * number)


@pytest.mark.parametrize("keep_identity", [False, True])
def test_coroutines_and_generators_stay_what_they_are(subject, keep_identity):
    names = "coroutine", "generator", "stream", "awaitable"
    subject.apply(*(Wrap(name, doubling, keep_identity=keep_identity) for name in names))
    module = subject.load()
    assert inspect.iscoroutinefunction(module.coroutine)
    assert inspect.isgeneratorfunction(module.generator)
    assert inspect.isasyncgenfunction(module.stream)
    generator = module.generator(1)
    assert (next(generator), generator.send("sent")) == (2, "sent")

    async def use():
        stream = module.stream(1)
        seen = [await stream.asend(None), await stream.asend("sent"), await stream.athrow(KeyError)]
        await stream.aclose()
        seen += [value async for value in module.stream(3)]
        return await module.coroutine(1), await module.awaitable(1), seen

    assert asyncio.run(use()) == (2, 2, [2, "sent", "caught", 6, None])


def repeating(text, original, times=1):
    return (text + original()) * times


class Repeating:
    def __call__(self, original, times=1):
        return repeating("<", original, times)


@pytest.mark.parametrize(
    "wrapper", [functools.partial(repeating, "<"), Repeating(), Repeating().__call__]
)
def test_any_callable_can_give_a_new_signature(subject, wrapper):
    subject.apply(Wrap("Kind.static", wrapper, new_signature=True))
    static = subject.load().Kind.static
    assert (static(), static(times=2)) == ("<static", "<static<static")
    assert static.__code__.co_varnames == ("times",)


@pytest.mark.parametrize("module", ["jsno", "json.decodr", "jsno.decoder"])
@pytest.mark.parametrize("field", ["edits", "waits_for"])
def test_a_module_that_does_not_exist_is_reported(subject, module, field):
    __import__("json")
    fields = {"edits": lambda: [Wrap(f"{module}:loads", loud)], "waits_for": module}
    patch = Patch("p", "is at fault", tuple)._replace(**{field: fields[field]})
    subject.registry.patches = {"p": patch}
    with pytest.warns(RuntimeWarning, match=f"It waits for {module}, which cannot be found"):
        subject.registry.apply(["p"], Request.ON)
    assert subject.registry.status()["p"].state == "failed"


def test_a_module_that_comes_onto_the_path_later_is_still_edited(subject, tmp_path):
    hidden = (tmp_path / f"{subject.name}.py").rename(tmp_path / "hidden")
    with pytest.warns(RuntimeWarning, match="cannot be found"):
        subject.apply(Wrap("Kind.static", loud))
    hidden.rename(tmp_path / f"{subject.name}.py")
    importlib.invalidate_caches()
    assert subject.load().Kind.static() == "STATIC"
    assert subject.registry.status()["p"].state == "active"
