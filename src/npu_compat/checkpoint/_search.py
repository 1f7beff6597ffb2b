"""Finds the checkpoints in a folder, and the files that should be checkpoints but are not."""

from __future__ import annotations

import os
import re
from collections import deque
from pathlib import Path

from .. import NpuCompatError
from . import _archive, _shards

_SUFFIXES = {".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".safetensors", _shards.SUFFIX}
#: Other formats use these suffixes too, so such a file counts only by its name or its content.
_SHARED_SUFFIXES = {".bin", ".tar"}
#: As Hugging Face's libraries name torch's files.
_KNOWN_NAMES = r"(.*pytorch_.*|adapter_model|optimizer|scheduler|training_args)\.bin|.*\.pth\.tar"

#: By path: None for a file to examine, or the error that a folder gave.
Found = dict[Path, "OSError | None"]


def checkpoints_in(top: Path) -> Found:
    """A folder that can be reached in two ways is searched once, under its real name if it can."""
    found: Found = {}
    visited = set()
    folders = deque([top])
    while folders:
        folder = folders.popleft()
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            entries = sorted(folder.iterdir())
        except OSError as error:
            found[folder] = error
            continue
        for path in entries:
            if not os.path.isdir(path):
                found.update(dict.fromkeys(checkpoints_for(path)))
            elif path.is_symlink():
                folders.append(path)
            else:
                folders.appendleft(path)
    return dict(sorted(found.items()))


def checkpoints_for(path: Path) -> list[Path]:
    """The file itself if it should be one, or else the shards that it names."""
    try:
        if _shards.is_metadata(path):
            return _shards.named_by(path)
    except (OSError, NpuCompatError):
        return [path]  # So that it is reported.
    return [path] if _should_be_a_checkpoint(path) else []


def _should_be_a_checkpoint(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES or re.fullmatch(_KNOWN_NAMES, path.name.lower()):
        return True
    if not os.path.exists(path):  # A dangling link, which may have led to a whole folder.
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_archive.START_SIZE)
    except OSError:
        return True  # So that it is reported.
    if _archive.is_torch_file(start):
        return True
    return path.suffix.lower() in _SHARED_SUFFIXES and _archive.why_it_is_blank(start) is not None
