"""Which releases have each of torch_npu's attributes, in the file that `explain` reads."""

from __future__ import annotations

import json
from collections import defaultdict

from outcomes import Version
from page_parts import spans

from npu_compat._diagnose.attributes import DATA

#: For each release, its attributes' dotted names.
Listing = dict[str, list[str]]


def _releases_in(text: str, among: list[str]) -> list[str]:
    """What `spans` has named."""
    if text == "all":
        return among
    releases = []
    for span in text.split(", "):
        ends = span.split(" to ")
        releases += among[among.index(ends[0]) : among.index(ends[-1]) + 1]
    return releases


def read() -> Listing:
    data = json.loads(DATA.read_bytes())
    listed: Listing = {release: [] for release in data["releases"]}
    for module, by_releases in data["modules"].items():
        for text, names in by_releases.items():
            for release in _releases_in(text, data["releases"]):
                listed[release] += [f"{module}.{name}" for name in names.split()]
    return listed


def write(listed: Listing) -> None:
    among = sorted(listed, key=Version)
    releases_of = defaultdict(list)
    for release in among:
        for name in listed[release]:
            releases_of[name].append(release)
    modules: dict[str, dict[str, str]] = defaultdict(dict)
    for dotted_name, releases in sorted(releases_of.items()):
        module, _, name = dotted_name.rpartition(".")
        text = spans(releases, among)
        modules[module][text] = f"{modules[module].get(text, '')} {name}".strip()
    DATA.write_text(json.dumps({"releases": among, "modules": modules}, indent=1) + "\n")
