"""The names that each release replaces, and what the project says of each."""

from __future__ import annotations

import csv
import fnmatch
from collections import defaultdict
from typing import NamedTuple

from outcomes import ROOT, Version

DATA = ROOT / "tools/overrides.csv"
VERDICTS = ROOT / "tools/verdicts.txt"

#: For each release: the name, what replaced it, and how its parameters compare with stock's.
Listing = dict[str, list[list[str]]]


class Verdict(NamedTuple):
    source: str
    patterns: list[str]
    #: "mended", with a patch's name; "equal", with a test's; or "deliberate", with the reason.
    kind: str
    detail: str


def read() -> Listing:
    listed: Listing = defaultdict(list)
    with DATA.open(newline="", encoding="utf-8") as file:
        _heading, *rows = csv.reader(file)
        for *override, releases in rows:
            for release in releases.split():
                listed[release].append(override)
    return dict(listed)


def by_override(listed: Listing) -> dict[tuple[str, ...], list[str]]:
    releases = defaultdict(list)
    for release in sorted(listed, key=Version):
        for override in listed[release]:
            releases[tuple(override)].append(release)
    return dict(sorted(releases.items()))


def write(listed: Listing) -> None:
    with DATA.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["name", "replaced by", "parameters", "releases"])
        for override, releases in by_override(listed).items():
            writer.writerow([*override, " ".join(releases)])


def verdicts() -> list[Verdict]:
    found = []
    _introduction, *blocks = VERDICTS.read_text(encoding="utf-8").strip().split("\n\n")
    for block in blocks:
        heading, *patterns = block.splitlines()
        source, kind, detail = heading.split(" | ")
        found.append(Verdict(source, " ".join(patterns).split(), kind, detail))
    return found


def verdict_of(name: str, source: str, among: list[Verdict]) -> Verdict | None:
    for verdict in among:
        matches = any(fnmatch.fnmatchcase(name, pattern) for pattern in verdict.patterns)
        if matches and verdict.source == source:
            return verdict
    return None
