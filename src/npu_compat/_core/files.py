"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import NpuCompatError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, which takes the path's place if the block ends without an error."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise NpuCompatError(f"cannot write {path}: it is not a regular file")
    draft = target.with_name(f".{os.urandom(4).hex()}.draft")
    try:
        try:
            draft.touch(exist_ok=False)
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise NpuCompatError(f"cannot write {path}: {error.strerror}") from None
