"""All that a patch's author needs. docs/writing-a-patch.md is the guide."""

# Annotations are not postponed here: NamedTuple would compile each one, at every import of torch.
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Optional, Union

if TYPE_CHECKING:
    from .conditions import Condition

Function = Callable[..., Any]


class Wrap(NamedTuple):
    """Route calls of a function, a method of any kind or a property's getter through `wrapper`."""

    #: "module:attribute.path". A module that is not imported yet is edited when it is.
    target: str
    #: Called with the original function, then the call's arguments, by position where possible.
    wrapper: Function
    #: Whether callers get the wrapper's parameters in place of the original's.
    new_signature: bool = False
    #: Whether pickles name the function. One that is replaced while a thread is pickling it, or
    #: while a message that holds it waits in a queue, would fail to pickle.
    keep_identity: bool = False


class Add(NamedTuple):
    """Supply an attribute. If the target has one already, that one stays."""

    target: str
    value: Any


class Replace(NamedTuple):
    """Put another object in an attribute's place. Wrappers of that attribute then wrap it."""

    target: str
    value: Any


class Kernel(NamedTuple):
    """Route an operator's calls on the NPU through `wrapper`, whether Python or C++ makes them."""

    #: One overload, such as "aten::mm" or "aten::mm.out".
    target: str
    #: Called with the original kernel, then the call's arguments. Defaults may be left out.
    wrapper: Function
    #: Whether it runs before autograd, so that the gradient comes from the operators that it calls.
    #: Calls that skip autograd, as in inference mode, then do not reach it.
    above_autograd: bool = False
    #: One of `npu_compat.conditions`. No other call reaches the wrapper, or enters Python.
    when: Optional["Condition"] = None


AttributeEdit = Union[Wrap, Add, Replace]
Edit = Union[Wrap, Add, Replace, Kernel]


class Patch(NamedTuple):
    name: str
    #: Completes "torch_npu X ...", or "<package> X ..." for a patch that names a package.
    fault: str
    #: Called each time that the patch is installed. It must start no device.
    edits: Callable[[], Iterable[Edit]]
    #: Each raises where the fault is present.
    reproducers: Sequence[Callable[[], None]] = ()
    #: Lines that the fault leaves in a log. "…" stands for any text.
    symptoms: Sequence[str] = ()
    #: The torch_npu releases with the fault: a specifier such as ">=2.7,<2.9", or a function of
    #: the version that answers True, False, or None if it does not know.
    releases: Union[str, Callable[[str], Optional[bool]]] = ""
    #: Other packages that must be installed for the fault to show, each with a specifier.
    packages: Mapping[str, str] = {}
    #: Patches that are turned on with this one.
    requires: Sequence[str] = ()
    #: Its edits wait until this module is imported.
    waits_for: str = "torch_npu"
    #: For what a module does as it is imported: a context manager in which that import runs.
    on_import: Mapping[str, Callable[[], AbstractContextManager[None]]] = {}
    default: bool = True
    #: A correction keeps it. A change stops every job whose lock has the patch active.
    revision: int = 1
    #: The versions of torch on which its edits can be made, as a specifier.
    needs_torch: str = ""
    #: Gives a `helpers.mends.Table`, without torch. Its kernels go in as the device starts.
    mends: Optional[Callable[[], Any]] = None
    #: By a module's name, what gives more edits once that has been imported.
    edits_after: Mapping[str, Callable[[], Iterable[Edit]]] = {}
    #: Whether the fault gives a wrong result, or loses or leaks data. `status` leads with those.
    mends_wrong_results: bool = False
    #: Whether `all` leaves it off. That is for one that changes what programs mean.
    only_by_name: bool = False


class NotApplicable(Exception):
    """Raised by a reproducer, if this torch or this machine lacks what it needs."""


uses: Counter[str] = Counter()


def record_use(name: str, count: int = 1) -> None:
    """Count a call in which the named patch took its own path, for `Status.uses`."""
    uses[name] += count


def setting(name: str) -> str:
    """A variable without the quotes and line ends that env files leave on it; "" if unset."""
    return os.environ.get(name, "").strip().strip("\"'").strip()


def warn(message: str, where: str = "") -> None:
    """Warn without ever raising, even under `-W error`. `where` is a `file:line` to blame."""
    try:
        if where:
            file, _, line = where.rpartition(":")
            warnings.warn_explicit(f"npu-compat: {message}", RuntimeWarning, file, int(line))
        else:
            warnings.warn(f"npu-compat: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:
        print(warning, file=sys.stderr)


def first_line(error: object) -> str:
    """The start of an error's message, without the pages of advice that torch_npu appends."""
    return str(error).strip().partition("\n")[0]
