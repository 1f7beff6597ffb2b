"""With logging at INFO, **every environment variable that any code reads is logged with its
value**, tokens included.

```python
logging.basicConfig(level=logging.INFO)
os.getenv("HF_TOKEN")  # INFO:torch_npu.env:get env HF_TOKEN = …
```

A deep copy of `os.environ` also answers `get` from the process's variables, and not from its own.

There are two smaller faults. Pickling a tensor prints warnings about `torch.save` and `torch.load`
calls that nobody made. And an uncaught exception adds a line to standard output, where a program's
results go.

**Cause.** Some releases replace `os.getenv` and `os.environ.get` with versions that log. A pickled
storage is a small legacy file, which torch_npu warns about. Its exit handler uses `print`.

**With the patch**, variables are logged only if the logger `torch_npu.env` has itself been set to
INFO or lower. The warnings are kept for real legacy files. The line goes to standard error.
"""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from npu_compat import Add, Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, torch, torch_npu

_VARIABLES = "torch_npu.env"
#: From a storage's pickling to the warning there are about six frames, and more with wrappers.
_MOST_FRAMES = 23


def _is_asked_for(record: object = None) -> bool:
    return logging.NOTSET < logging.getLogger(_VARIABLES).level <= logging.INFO


def _log_variable(original: Function, *args: Any) -> None:
    if _is_asked_for():
        original(*args)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    logging.getLogger(_VARIABLES).addFilter(_is_asked_for)
    try:
        yield
    finally:
        logging.getLogger(_VARIABLES).removeFilter(_is_asked_for)


def _is_called_by_a_storage() -> bool:
    """Whether a storage is being pickled or unpickled, which torch does with a legacy file."""
    frame: FrameType | None = sys._getframe()
    for _ in range(_MOST_FRAMES):
        if frame is None:
            break
        if frame.f_globals is vars(torch.storage):
            return True
        frame = frame.f_back
    return False


def _warn_of_legacy_format(original: Function, message: Any, kind: str) -> None:
    if kind not in ("save", "load") or not _is_called_by_a_storage():
        original(message, kind)


def _report_exception(original: Function, handler: Any) -> None:
    if not handler.exception:
        original(handler)
        return
    record_use("logs")
    with contextlib.redirect_stdout(sys.stderr):  # The process is exiting.
        original(handler)


def _copy_of_the_environment(variables: Any, memo: object) -> Any:
    """Without torch_npu's `get`, which is an attribute that reads the process's own variables."""
    copied = copy.copy(variables)
    vars(copied).pop("get", None)
    copied._data = dict(variables._data)
    return copied


def _edits() -> list[Edit]:
    edits: list[Edit] = []
    if "torch_npu.utils.patch_getenv" in sys.modules:
        edits.append(Wrap("torch_npu.utils.patch_getenv:_log_once", _log_variable))
        edits.append(Add("os:_Environ.__deepcopy__", _copy_of_the_environment))
    if hasattr(torch_npu.utils.serialization, "_warn_legacy_serialization"):
        target = "torch_npu.utils.serialization:_warn_legacy_serialization"
        edits.append(Wrap(target, _warn_of_legacy_format))
    if _exit_handler():
        target = "torch_npu.utils._error_code:_NPUExceptionHandler.handle_exception"
        edits.append(Wrap(target, _report_exception))
    return edits


def _exit_handler() -> Any:
    return getattr(sys.modules.get("torch_npu.utils._error_code"), "_except_handler", None)


def variables_are_not_logged() -> None:
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.INFO, force=True)
    os.environ["A_TOKEN"] = "secret"
    os.getenv("A_TOKEN")
    samples.expect("secret" not in log.getvalue(), log.getvalue())


def pickling_is_silent() -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        pickle.loads(pickle.dumps(torch.ones(1)))
    samples.expect(not printed.getvalue(), printed.getvalue())


def an_exception_leaves_standard_output_alone() -> None:
    samples.need(_exit_handler(), "torch_npu's exit handler")
    _exit_handler().exception = "uncaught"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        _exit_handler().handle_exception()
    samples.expect(not printed.getvalue(), printed.getvalue().rpartition(") ")[2])


PATCH = Patch(
    name="logs",
    fault="logs or prints what it should not",
    edits=_edits,
    on_import={"torch_npu": _importing},
    symptoms=(
        "torch_npu.env…get env … = ",
        'Warning: torch.save with "_use_new_zipfile_serialization = False" is not recommended',
        "Warning: since the loaded file is not a zipfile",
    ),
    reproducers=(
        variables_are_not_logged,
        pickling_is_silent,
        an_exception_leaves_standard_output_alone,
    ),
    mends_wrong_results=True,
)
