"""The survey runs a reproducer again when what it does has changed, and only then."""

import importlib
import linecache
import sys

import pytest
from digests import digest_of

PATCH = '''
from . import helpers

LENGTH = 4


def fix(original):
    return original()


def reproducer() -> None:
    """A docstring."""
    data = helpers.sample(1, 2)
    other = []
    assert data[:LENGTH], other
'''
HELPERS = """
def sample(first, second):
    return [first - second]


def unused():
    return 1
"""


@pytest.fixture
def digest(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "digested").mkdir()

    def after_replacing(old, new):
        assert old in PATCH + HELPERS
        (tmp_path / "digested/patch.py").write_text(PATCH.replace(old, new))
        (tmp_path / "digested/helpers.py").write_text(HELPERS.replace(old, new))
        for name in "digested", "digested.patch", "digested.helpers":
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        linecache.clearcache()
        return digest_of(importlib.import_module("digested.patch").reproducer)

    return after_replacing


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("data[:LENGTH]", "data[LENGTH:]"),
        ("LENGTH = 4", "LENGTH = 5"),
        ("first - second", "second - first"),
        ("assert data", "assert other"),
        ("other = []", "other = None"),
    ],
)
def test_a_change_of_behaviour_changes_it(digest, old, new):
    assert digest(old, new) != digest(old, old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("data", "values"),
        ("first", "left"),
        ("sample", "example"),
        ("LENGTH", "SIZE"),
        ("A docstring.", "Another."),
        (" -> None", ""),
        ("return original()", "return None"),
        ("return 1", "return 2"),
    ],
)
def test_names_text_and_the_fix_do_not(digest, old, new):
    assert digest(old, new) == digest(old, old)
