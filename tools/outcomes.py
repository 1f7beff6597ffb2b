"""What each reproducer does on each unpatched release, and which records are out of date."""

from __future__ import annotations

import csv
import sys
from pathlib import Path
from typing import NamedTuple, Optional

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "src"))

from digests import digest_of  # noqa: E402
from packaging.version import Version  # noqa: E402

from npu_compat._core import catalogue  # noqa: E402
from npu_compat._verify.isolate import is_failure  # noqa: E402
from npu_compat.faults import ALL as KERNEL_FAULTS  # noqa: E402

DATA = ROOT / "tools/survey.csv"
PATCHES = catalogue.built_in()
#: In place of a patch's name, for the faults of docs/faults.md.
OF_KERNELS = "faults"
REPRODUCERS = {**{name: it.reproducers for name, it in PATCHES.items()}, OF_KERNELS: KERNEL_FAULTS}
TABLES = {name: patch.mends() for name, patch in PATCHES.items() if patch.mends}
MODULES = {name: f"npu_compat.patches.{path}" for name, path in zip(PATCHES, catalogue.BUILT_IN)}

#: Releases that cannot run on the simulator: the one whose source they match, and why not.
BY_SOURCE = {
    "2.11.0.post3": ("2.12.0.post3", "it needs the CPU build of torch 2.11 from PyTorch's index"),
    "2.14.0": ("2.13.0", "it needs the CPU build of torch 2.14 from PyTorch's index"),
}

#: By patch: True if a release has the fault, False if it is sound, and None if that is unknown.
Verdicts = dict[str, Optional[bool]]


class Row(NamedTuple):
    release: str
    torch: str
    patch: str
    reproducer: str
    digest: str
    outcome: str


def read() -> dict[str, list[Row]]:
    by_release: dict[str, list[Row]] = {}
    with DATA.open(newline="", encoding="utf-8") as file:
        for fields in csv.DictReader(file):
            by_release.setdefault(fields["release"], []).append(Row(**fields))
    return by_release


def write(by_release: dict[str, list[Row]]) -> None:
    draft = DATA.with_suffix(".draft")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        for release in sorted(by_release, key=Version):
            for patch in REPRODUCERS:
                writer.writerows(row for row in by_release[release] if row.patch == patch)
    draft.replace(DATA)


def stale(rows: list[Row]) -> list[str]:
    """The patches whose reproducers are not the ones that these rows were recorded with."""
    names = []
    for name, reproducers in REPRODUCERS.items():
        recorded = {row.reproducer: row.digest for row in rows if row.patch == name}
        current = {reproducer.__name__: digest_of(reproducer) for reproducer in reproducers}
        if recorded != current:
            names.append(name)
    return names


def could_not_run(outcome: str) -> bool:
    """Whether the reproducer stopped before it could see a fault, or see that there is none."""
    if outcome.startswith("n/a: needs torch "):
        return False  # Stock torch of that age lacks the feature too, so there is no fault.
    return outcome.startswith("n/a") or "is not modelled" in outcome


def verdict(outcomes: list[str]) -> bool | None:
    ran = [outcome for outcome in outcomes if not could_not_run(outcome)]
    if any(is_failure(outcome) for outcome in ran):
        return True
    if not outcomes or len(ran) < len(outcomes):
        return None
    return False


def gated() -> list[str]:
    """Each patch, and as "patch.reproducer" each reproducer that gates a row of its table."""
    rows = [(name, row) for name, table in TABLES.items() for row in table.rows if row.shown_by]
    return [*PATCHES, *dict.fromkeys(f"{name}.{row.shown_by.__name__}" for name, row in rows)]


def faults(by_release: dict[str, list[Row]]) -> dict[str, Verdicts]:
    """The verdicts on each release, oldest first."""
    found: dict[str, Verdicts] = {}
    for release, rows in by_release.items():
        found[release] = {
            name: verdict(
                [it.outcome for it in rows if name in (it.patch, f"{it.patch}.{it.reproducer}")]
            )
            for name in gated()
        }
    for release, (twin, _) in BY_SOURCE.items():
        found.setdefault(release, found[twin])
    return {release: found[release] for release in sorted(found, key=Version)}
