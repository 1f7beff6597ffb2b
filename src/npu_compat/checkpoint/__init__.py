"""Reads and repairs what torch_npu has saved. It needs torch, and no torch_npu, CANN or NPU."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Union

from .. import NpuCompatError, first_line, warn
from .._core.files import replacing
from . import _archive, _outline, _search, _shards, _verdict, _write
from ._archive import Progress
from ._rebuild import Rebuilder

__all__ = ["convert", "inspect", "load"]

PathLike = Union[str, "os.PathLike[str]"]
Report = dict[str, Any]

_MOST_NAMES = 5


def inspect(
    *paths: PathLike, trust: bool = False, progress: Progress | None = None
) -> dict[str, Report]:
    """A report on each file, by path. One that cannot be read has an `error`, and no verdict.

    All of a file is read if it has checksums. `progress` starts anew for each such file.
    """
    reports = {}
    for path in paths:
        top = Path(path).expanduser()
        if os.path.isdir(top):
            found = _search.checkpoints_in(top)
        else:
            found = dict.fromkeys(_search.checkpoints_for(top) or [top])
        if not found:
            reports[os.fspath(path)] = _unreadable("it holds no checkpoint")
        for file, error in found.items():
            name = os.fspath(path) if file == top else str(file)
            if error:
                reports[name] = _unreadable(f"cannot read {file}: {error.strerror}")
            else:
                reports[name] = _report(file, trust, progress)
    return reports


def load(path: PathLike, *, trust: bool = False, untile: bool | int = False) -> Any:
    """What the file holds, on the CPU and repaired. A suspect file gives a warning."""
    with _rebuilt(path, trust, untile) as (rebuilder, obj):
        rebuilder.fill_all()
        return obj


def convert(
    source: PathLike,
    target: PathLike,
    *,
    trust: bool = False,
    untile: bool | int = False,
    progress: Progress | None = None,
) -> None:
    """Write a file that stock torch opens, or a safetensors file if `target` is named so.

    `trust` lets the file's own classes be imported and run. `untile=True` repairs a pickle that may
    be right, on your word that no npu-compat wrote it. A number says that too, and gives the width
    of the tiles where the file cannot tell it.
    """
    source_path, target_path = Path(source).expanduser(), Path(target).expanduser()
    if source_path.exists() and target_path.exists() and source_path.samefile(target_path):
        raise NpuCompatError(f"{target} is the file to be read; give the result another name")
    is_safetensors = target_path.suffix.lower() == ".safetensors"
    write = _write.safetensors if is_safetensors else _write.torch_file
    with _rebuilt(source, trust, untile, progress) as (rebuilder, obj), replacing(target) as draft:
        try:
            write(obj, rebuilder, draft)
        except RuntimeError as error:  # torch's writer reports a full disk in this way.
            cause = first_line(error)
            raise NpuCompatError(f"cannot convert {source} to {target}: {cause}") from None


def _unreadable(error: str) -> Report:
    return {"verdict": None, "error": error}


def _report(file: Path, trust: bool, progress: Progress | None) -> Report:
    try:
        if file.suffix == _shards.SUFFIX:
            return _shards.examine(file, progress).report()
        with _examined(file, trust) as (archive, findings), _archive.reading(file):
            archive.check_bytes(progress)
            return findings.report()
    except NpuCompatError as error:
        return _unreadable(str(error))


@contextlib.contextmanager
def _examined(path: PathLike, trust: bool) -> Iterator[tuple[_archive.Archive, _verdict.Findings]]:
    # The file stays open for the caller, whose own errors are not errors of reading.
    with contextlib.ExitStack() as stack:
        with _archive.reading(path):
            archive = _archive.open_archive(stack.enter_context(Path(path).expanduser().open("rb")))
            findings = _verdict.judge(archive, _outline.read(archive, trust))
        yield archive, findings


@contextlib.contextmanager
def _rebuilt(
    path: PathLike, trust: bool, untile: bool | int, progress: Progress | None = None
) -> Iterator[tuple[Rebuilder, Any]]:
    if Path(path).suffix == _shards.SUFFIX:
        raise NpuCompatError(
            f"{path} is one shard of a folder; load the folder with torch.distributed.checkpoint, "
            "where torch_npu is if it needs that"
        )
    with _examined(path, trust) as (archive, findings):
        if archive.kind == "safetensors":
            raise NpuCompatError(f"{path} is a safetensors file, which needs no conversion")
        repairs = findings.repairs(untile)
        if doubts := [finding for finding in findings.tensors if finding.is_still_in_doubt(untile)]:
            names = [finding.name for finding in doubts[:_MOST_NAMES]]
            if len(doubts) > _MOST_NAMES:
                names.append("…")
            warn(f"{path} is suspect, and {', '.join(names)} may be wrong: {doubts[0].problem}")
        rebuilder = Rebuilder(path, archive, repairs, progress)
        yield rebuilder, rebuilder.rebuild()
