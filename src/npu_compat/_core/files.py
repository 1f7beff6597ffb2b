"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from .errors import NpuCompatError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes the path's place if the block ends without an error."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise NpuCompatError(f"cannot write {path}: it is not a regular file")
    if os.path.basename(path) in ("", os.curdir):
        raise NpuCompatError(f"cannot write {path}: that names a folder; add a file's name")
    draft = target.with_name(f".{os.urandom(4).hex()}.draft")
    try:
        with _removed_at_the_end(draft):
            draft.touch(exist_ok=False)
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
    except OSError as error:
        raise NpuCompatError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """Also if a signal would end the process on the spot, as a scheduler's or a terminal's does."""

    def remove_and_end(number: int, frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    fatal = []
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        numbers = signal.SIGTERM, signal.SIGHUP
        fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, remove_and_end)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        draft.unlink(missing_ok=True)
