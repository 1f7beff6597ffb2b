"""Paths as they read on any machine that has the project."""

from __future__ import annotations

import os
import re
from pathlib import Path

_MARKS_OF_A_ROOT = (".git", "pyproject.toml", "setup.py")
_LIBRARY_FOLDER = re.compile(r"[^\s(]*/(?:site|dist)-packages/")


def project_root() -> Path:
    here = Path.cwd()
    for folder in here, *here.parents:
        if any((folder / mark).exists() for mark in _MARKS_OF_A_ROOT):
            return folder
    return here


def without_library_folders(text: str) -> str:
    return _LIBRARY_FOLDER.sub("", text)


def shortened(path: str, root: object) -> str:
    """A library's file from its package on, and the project's from its root."""
    folder, _, name = path.replace("/dist-packages/", "/site-packages/").rpartition(
        "/site-packages/"
    )
    return name if folder else path.removeprefix(os.path.join(str(root), ""))
