"""The import hook and the wrappers, beside those of other tools."""

import importlib.util
import sys

import pytest
import wrapt
from subjects import loud

import _npu_compat_hook as hook
from npu_compat import Wrap


class Forwarding:
    def __init__(self, finder):
        self.finder = finder

    def __getattr__(self, name):
        return getattr(self.finder, name)


class Timing(Forwarding):
    def find_spec(self, name, path=None, target=None):
        return self.finder.find_spec(name, path, target)


class AskingTheOthers:
    """It has no guard against being asked again, and counts the modules that it finds."""

    found = 0

    def find_spec(self, name, path=None, target=None):
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                self.found += 1
                return spec
        return None


@pytest.fixture
def imports(subject, monkeypatch):
    """The imports that the hook reports of the subject's module."""
    seen = []
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    hook.watch(subject.name, lambda name, run_module: seen.append(run_module()))
    return seen


@pytest.mark.parametrize("proxy", [Forwarding, Timing, wrapt.ObjectProxy])
@pytest.mark.parametrize("is_installed_again", [False, True])
def test_behind_a_proxy(subject, imports, proxy, is_installed_again):
    sys.meta_path[:] = map(proxy, sys.meta_path)
    if is_installed_again:
        hook.install()
    assert importlib.util.find_spec(subject.name) and not imports
    assert subject.load().Kind.static() == "static" and len(imports) == 1


@pytest.mark.parametrize("offset", [0, 1], ids=["before ours", "after ours"])
def test_beside_a_finder_that_asks_all_the_others(subject, imports, offset):
    theirs = AskingTheOthers()
    sys.meta_path.insert(sys.meta_path.index(hook._Finder) + offset, theirs)
    importlib.util.find_spec(subject.name)
    assert theirs.found == 1
    assert subject.load().Kind.static() == "static" and len(imports) == 1


@pytest.mark.parametrize("position", [0, 1], ids=["before ours", "after ours"])
def test_beside_wrapts_finder_each_fires_once(subject, imports, position):
    theirs = []
    wrapt.register_post_import_hook(theirs.append, subject.name)
    others = [finder for finder in sys.meta_path if finder is not hook._Finder]
    others = [
        finder for finder in others if not isinstance(finder, wrapt.importer.ImportHookFinder)
    ]
    pair = [hook._Finder]
    pair.insert(position, wrapt.importer.ImportHookFinder())
    sys.meta_path[:] = pair + others
    assert [subject.load()] == theirs and len(imports) == 1


@pytest.mark.parametrize("name", ["method", "static", "of_class", "inherited"])
@pytest.mark.parametrize("is_traced_first", [False, True])
def test_wrapts_wrappers_and_ours_both_run_and_ours_reverts(subject, name, is_traced_first):
    module = subject.load()
    plain = getattr(module.Kind(), name)()

    def trace():
        def traced(wrapped, instance, args, kwargs):
            assert (instance is None) == (name == "static")
            return f"({wrapped(*args, **kwargs)})"

        wrapt.wrap_function_wrapper(module, f"Kind.{name}", traced)

    def patch():
        subject.apply(Wrap(f"Kind.{name}", loud))

    for step in (trace, patch) if is_traced_first else (patch, trace):
        step()
    assert getattr(module.Kind(), name)() == f"({plain.upper()})"
    assert subject.registry.status()["p"].state == "active"
    subject.registry.revert(["p"])
    assert getattr(module.Kind(), name)() == f"({plain})"


def test_a_traced_function_is_edited_in_place_under_the_tracer(subject):
    module = subject.load()
    held = module.enclosed
    wrapt.wrap_function_wrapper(module, "enclosed", lambda wrapped, *_: f"traced {wrapped()}")
    subject.apply(Wrap("enclosed", loud, keep_identity=True))
    assert (module.enclosed(), held()) == ("traced ('WORD', (), {})", "('WORD', (), {})")
    subject.registry.revert(["p"])
    assert module.enclosed() == "traced ('word', (), {})"
