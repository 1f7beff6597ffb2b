"""Which line of the user's own code has led to the operator that is running."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import sysconfig
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

#: Whose file it is. torch, torch_npu, this package and Python itself are all "plumbing".
_Owner = Literal["user", "library", "plumbing"]
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_TYPED_CODE = ("<string>", "<stdin>", "<ipython", "<python-input")
#: Modules that only pass a call on.
_GO_BETWEENS = ("npu_compat.", "torch._ops", "torch.utils._device", "torch_npu.contrib.")
#: They choose how to print a tensor, or invert a loss's scale and cast it straight back. float32
#: serves them, and float64 would cost them waits.
_CONTENT_WITH_FLOAT32 = (
    "torch._tensor_str",
    "torch.amp.grad_scaler",
    "torch.cuda.amp.grad_scaler",
    "torch.distributed.fsdp.sharded_grad_scaler",
    "torch_npu.npu.amp.sharded_grad_scaler",
)


class Caller(NamedTuple):
    #: As `file:line`. It is a library's if the user has no code on the stack.
    line: str
    #: The line of a library that lies between, such as a model's in transformers, or "".
    library_line: str
    #: Printing a tensor calls operators too, which are none of the user's doing.
    is_printing: bool


def find_caller() -> Caller:
    frames = _frames_from(sys._getframe())
    if all(_owner_of(frame) != "user" for frame in frames):
        frames += _frames_of_backwards_caller()
    #: For each owner, the line that is nearest to the operator.
    lines: dict[_Owner, str] = {}
    for frame in frames:
        lines.setdefault(_owner_of(frame), f"{frame.f_code.co_filename}:{frame.f_lineno}")
        if "user" in lines:
            break
    is_printing = any(frame.f_code.co_filename.endswith("/_tensor_str.py") for frame in frames)
    if "user" in lines:
        return Caller(lines["user"], lines.get("library", ""), is_printing)
    return Caller(lines.get("library", "<unknown>:0"), "", is_printing)


def is_the_users(frame: FrameType) -> bool:
    return _owner_of(frame) == "user"


def is_content_with_float32() -> bool:
    """Whether the module whose own line has called the operator can do without float64."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = str(frame.f_globals.get("__name__"))
        if not name.startswith(_GO_BETWEENS):
            return name in _CONTENT_WITH_FLOAT32
    return False


def _frames_from(innermost: FrameType) -> list[FrameType]:
    """They end where multiprocessing started the process, with code that nobody typed."""
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    return list(itertools.takewhile(lambda frame: not _starts_a_worker(frame), frames))


def _starts_a_worker(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_main" and frame.f_code.co_filename.endswith("/spawn.py")


def _frames_of_backwards_caller() -> list[FrameType]:
    """Autograd works on a thread of its own, while the one that called `backward` waits."""
    for thread, innermost in sys._current_frames().items():
        is_waiting = "/torch/autograd/" in innermost.f_code.co_filename
        if is_waiting and thread != threading.get_ident():
            return _frames_from(innermost)
    return []


def _owner_of(frame: FrameType) -> _Owner:
    file = frame.f_code.co_filename
    if not file.startswith("<"):
        return _owner_of_file(file)
    # Code that a library generates has such a name too, but is not the main module.
    is_typed = file.startswith(_TYPED_CODE) and frame.f_globals.get("__name__") == "__main__"
    return "user" if is_typed else "plumbing"


@functools.cache
def _owner_of_file(file: str) -> _Owner:
    path = Path(os.path.abspath(file))
    for name in "torch", "torch_npu", "npu_compat":
        if path.is_relative_to(sys.modules[name].__path__[0]):
            return "plumbing"
    if any(folder in path.parts for folder in _LIBRARY_FOLDERS):
        return "library"
    is_pythons = any(
        path.is_relative_to(sysconfig.get_path(kind)) for kind in ("stdlib", "scripts")
    )
    return "plumbing" if is_pythons else "user"
