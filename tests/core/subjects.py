"""A module with every kind of target, for tests to patch."""

import itertools

from npu_compat import Patch
from npu_compat._core.gates import Request
from npu_compat._core.registry import Registry

SOURCE = """
import functools, types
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
class Text(str): pass
def enclose(word):
    def enclosed(*args, **kwargs): return word, args, kwargs
    return enclosed
enclosed = enclose("word")
decorated = functools.wraps(function)(enclose("other"))
async def coroutine(number): return number
def generator(number): yield (yield number)
async def stream(number):
    try: yield (yield number)
    except KeyError: yield "caught"
@types.coroutine
def awaitable(number):
    yield
    return number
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
