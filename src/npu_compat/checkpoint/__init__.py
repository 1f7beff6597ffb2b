"""Reads and repairs what torch_npu has saved. It needs torch, and no torch_npu, CANN or NPU."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Union

from .._core.errors import NpuCompatError
from .._core.files import replacing
from ..plugin import warn
from . import _archive, _outline, _verdict, _write
from ._rebuild import Rebuilder

__all__ = ["convert", "inspect", "load"]

PathLike = Union[str, "os.PathLike[str]"]
#: Called with the bytes that have been read, and with how many there are.
Progress = Callable[[int, int], None]

_SUFFIXES = {".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".safetensors"}


def inspect(*paths: PathLike, trust: bool = False) -> dict[str, dict[str, Any]]:
    """A report on each file, by path. One that cannot be read has an `error`, and no verdict."""
    reports: dict[str, dict[str, Any]] = {}
    for path in paths:
        files = _checkpoints_in(Path(path).expanduser())
        if not files:
            reports[os.fspath(path)] = {"verdict": None, "error": "it holds no checkpoint"}
        for file in files:
            name = os.fspath(path) if file == Path(path).expanduser() else str(file)
            try:
                with _examined(file, trust) as (_, findings):
                    reports[name] = findings.report()
            except NpuCompatError as error:
                reports[name] = {"verdict": None, "error": str(error)}
    return reports


def load(path: PathLike, *, trust: bool = False, untile: bool = False) -> Any:
    """What the file holds, on the CPU and repaired. A suspect file gives a warning."""
    with _rebuilt(path, trust, untile) as (rebuilder, obj):
        rebuilder.fill_all()
        return obj


def convert(
    source: PathLike,
    target: PathLike,
    *,
    trust: bool = False,
    untile: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write a file that stock torch opens, or a safetensors file if `target` is named so.

    `trust` lets the file's own classes be imported and run. `untile` repairs a pickle that may be
    right, on your word that no npu-compat wrote it.
    """
    paths = [Path(it).expanduser() for it in (source, target)]
    if all(map(Path.exists, paths)) and paths[0].samefile(paths[1]):
        raise NpuCompatError(f"{target} is the file to be read; give the result another name")
    write = _write.safetensors if paths[1].suffix.lower() == ".safetensors" else _write.torch_file
    with _rebuilt(source, trust, untile, progress) as (rebuilder, obj), replacing(target) as draft:
        try:
            write(obj, rebuilder, draft)
        except RuntimeError as error:  # torch's writer reports a full disk in this way.
            cause = str(error).partition("\n")[0]
            raise NpuCompatError(f"cannot convert {source} to {target}: {cause}") from None


def _checkpoints_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    walk = os.walk(path, followlinks=False)
    files = sorted(Path(folder, name) for folder, _, names in walk for name in names)
    return [it for it in files if it.suffix.lower() in _SUFFIXES or _archive.is_torch_file(it)]


@contextlib.contextmanager
def _examined(path: PathLike, trust: bool) -> Iterator[tuple[_archive.Archive, _verdict.Findings]]:
    with contextlib.ExitStack() as stack:
        with _archive.reading(path):
            archive = _archive.open_archive(stack.enter_context(Path(path).expanduser().open("rb")))
            findings = _verdict.judge(archive, _outline.read(archive, trust))
        yield archive, findings


@contextlib.contextmanager
def _rebuilt(
    path: PathLike, trust: bool, untile: bool, progress: Progress | None = None
) -> Iterator[tuple[Rebuilder, Any]]:
    with _examined(path, trust) as (archive, findings):
        if archive.kind == "safetensors":
            raise NpuCompatError(f"{path} is a safetensors file, which needs no conversion")
        repairs = findings.repairs(untile)
        if doubts := [it for it in findings.tensors if it.is_suspect and it.record not in repairs]:
            names = ", ".join(it.name for it in doubts[:5]) + ", …" * (len(doubts) > 5)
            warn(f"{path} is suspect, and {names} may be wrong: {doubts[0].problem}")
        rebuilder = Rebuilder(path, archive, repairs, progress)
        yield rebuilder, rebuilder.rebuild()
