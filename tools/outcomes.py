"""The recorded outcomes of each reproducer on each release, and the files made from them."""

from __future__ import annotations

import csv
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "src"))

from packaging.version import Version  # noqa: E402

from npu_compat._isolate import is_failure  # noqa: E402
from npu_compat.patches import PATCHES  # noqa: E402

DATA = ROOT / "tools/survey.csv"
MODES = ("without", "with", "together")
FIELDS = ("release", "torch", "patch", "revision", "reproducer", *MODES)

#: Releases that cannot run on the simulator: the one whose source they match, and why not.
BY_SOURCE = {
    "2.11.0.post3": ("2.12.0.post3", "it needs the CPU build of torch 2.11 from PyTorch's index"),
    "2.14.0": ("2.13.0", "it needs the CPU build of torch 2.14 from PyTorch's index"),
}

Row = dict[str, str]


def read() -> dict[str, list[Row]]:
    by_release: dict[str, list[Row]] = {}
    with DATA.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            by_release.setdefault(row["release"], []).append(row)
    return by_release


def write(by_release: dict[str, list[Row]]) -> None:
    draft = DATA.with_suffix(".draft")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        writer.writeheader()
        for release in sorted(by_release, key=Version):
            writer.writerows(by_release[release])
    draft.replace(DATA)


def is_current(rows: list[Row]) -> bool:
    """Whether the rows are of today's reproducers and revisions."""
    today = [(it.name, str(it.revision), run.__name__) for it in PATCHES for run in it.reproducers]
    return [(row["patch"], row["revision"], row["reproducer"]) for row in rows] == today


def faults(by_release: dict[str, list[Row]]) -> dict[str, set[str]]:
    """For each release, the patches whose fault it has."""
    seen = {
        release: {row["patch"] for row in rows if is_failure(row["without"])}
        for release, rows in by_release.items()
    }
    alike = {release: seen[like] for release, (like, _) in BY_SOURCE.items() if like in seen}
    return dict(sorted({**alike, **seen}.items(), key=lambda item: Version(item[0])))


def generated(by_release: dict[str, list[Row]]) -> dict[Path, str]:
    known = "".join(f'    "{release}",\n' for release in faults(by_release))
    return {
        ROOT / "src/npu_compat/_releases.py": _RELEASES_MODULE.format(known),
        ROOT / "docs/releases.md": _page(by_release),
    }


def _page(by_release: dict[str, list[Row]]) -> str:
    names = [patch.name for patch in PATCHES]
    table = [["torch_npu", "run on torch", *names], ["---"] * (len(names) + 2)]
    for release, needed in faults(by_release).items():
        torch = by_release[release][0]["torch"] if release in by_release else "not run"
        table.append([release, torch, *("yes" if name in needed else "-" for name in names)])
    not_run = [
        f"- {release}: {why}. It is gated as {like}."
        for release, (like, why) in BY_SOURCE.items()
        if release not in by_release
    ]
    return _PAGE.format("\n".join(f"| {' | '.join(row)} |" for row in table), "\n".join(not_run))


_RELEASES_MODULE = '''\
"""The torch_npu releases that the gates were checked on. Written by tools/survey.py."""

KNOWN = (
{})
'''

_PAGE = """\
<!-- Written by tools/survey.py. -->
# Releases

"yes" means that the release has the patch's fault: one of its reproducers fails there without it.
Each row comes from `npu-compat verify --simulate --together` on the real x86-64 wheel, which runs
every reproducer without the patch, with it, and with all patches forced. None was run on a physical
NPU. Each outcome is in [`tools/survey.csv`](../tools/survey.csv).

{}

A release marked "not run" aborts on import beside a CUDA build of torch, and conda-forge has no
CPU build that it runs on. It is gated by comparing the source that the patches touch with that of
a release that did run:

{}

A build that is not listed, such as `2.9.0.post1+git4c901a4`, gets a patch if either of its listed
neighbours in the same line does. A line that is not listed is `untested`.
"""
