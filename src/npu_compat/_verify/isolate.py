"""Runs a function in a forked process, which may crash or hang."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import time
from collections.abc import Callable

from .. import first_line


def in_one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"[:200]


def is_failure(result: str) -> bool:
    return result != "ok" and not result.startswith("n/a")


def outcome(function: Callable[[], str], seconds: float) -> str:
    """What the function returns, or how it failed. No process that it starts outlives it."""
    import tempfile  # Slow, and every command loads this module.

    with tempfile.TemporaryFile("w+", errors="replace") as answer:
        child = os.fork()
        if not child:
            try:
                os.setpgid(0, 0)
                gc.freeze()  # A collection would otherwise copy all the memory of the parent.
                answer.write(function())
            except BaseException as error:
                answer.write(in_one_line(error))
            finally:
                answer.flush()
                os._exit(0)
        ending = _wait(child, seconds)
        answer.seek(0)
        return answer.read() or ending


def _wait(child: int, seconds: float) -> str:
    """Wait for the child, end its whole process group, and say how the child ended."""
    deadline = time.monotonic() + seconds
    ended = None
    try:
        while not ended and time.monotonic() < deadline:
            time.sleep(0.005)
            # Unreaped, the child keeps its process group's number from being used again.
            ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    finally:
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        _, status = os.waitpid(child, 0)
        code = os.waitstatus_to_exitcode(status)
    if not ended:
        return f"hung for {seconds:g} s"
    return f"crashed with {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
