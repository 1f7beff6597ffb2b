"""Write the gates, and the generated parts of the docs, from the declarations and the survey."""

from __future__ import annotations

import itertools
import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import outcomes
import overrides
from outcomes import BY_SOURCE, PATCHES, ROOT, Verdicts

EDITS = ROOT / "tools/edits.json"
START, END = "<!-- Written by tools/generate.py, from here -->", "<!-- to here -->"
MOST_TARGETS = 12
#: Those whose edits make up the map in docs/architecture.md.
MAPPED_RELEASES = ("2.7.1", "2.10.0.post4", "2.13.0")


def table(*rows: Sequence[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def spans(releases: Sequence[str], among: Sequence[str]) -> str:
    if len(releases) == len(among):
        return "all"
    runs = (list(run) for is_in, run in itertools.groupby(among, releases.__contains__) if is_in)
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def releases_by_patch(faults: dict[str, Verdicts], verdict: bool | None) -> list[str]:
    """The lines of a dictionary that lists, for each patch, the releases with this verdict."""
    lines = []
    for name in PATCHES:
        releases = " ".join(release for release in faults if faults[release][name] is verdict)
        if releases:
            text = textwrap.indent(textwrap.fill(releases, 90), " " * 8)
            lines.append(f'    "{name}": """\n{text}\n    """,')
        else:
            lines.append(f'    "{name}": "",')
    return lines


def gates(faults: dict[str, Verdicts]) -> str:
    unknown = [line for line in releases_by_patch(faults, None) if not line.endswith(': "",')]
    lines = [
        '"""What the survey found. Written by tools/generate.py."""',
        "",
        "KNOWN = (",
        *(f'    "{release}",' for release in faults),
        ")",
        "#: For each patch, the releases that lack its fault.",
        "SOUND = {",
        *releases_by_patch(faults, False),
        "}",
        "#: The releases on which a patch's reproducers could not run.",
        "UNKNOWN: dict[str, str] = {",
        *unknown,
        "}",
    ]
    return "\n".join(lines) + "\n"


def releases_page(recorded: dict[str, list[outcomes.Row]], faults: dict[str, Verdicts]) -> str:
    always = [name for name in PATCHES if all(verdicts[name] for verdicts in faults.values())]
    names = [name for name in PATCHES if name not in always]
    cells = {True: "yes", False: "-", None: "unknown"}
    rows = [["torch_npu", "run on torch", *names]]
    for release, verdicts in faults.items():
        torch = recorded[release][0].torch if release in recorded else "not run"
        rows.append([release, torch, *(cells[verdicts[name]] for name in names)])
    not_run = (f"- {it}: {why}. It is gated as {like}." for it, (like, why) in BY_SOURCE.items())
    return "\n\n".join([f"Every release needs {quoted(always)}.", table(*rows), "\n".join(not_run)])


def patches_page(faults: dict[str, Verdicts]) -> str:
    parts = []
    for name, patch in PATCHES.items():
        releases = spans([it for it in faults if faults[it][name]], list(faults))
        facts = f"{'On by default' if patch.default else 'On request'}. Releases: {releases}."
        facts += f" It turns on {quoted(patch.requires)} too." * bool(patch.requires)
        parts += [f"## {name}", textwrap.fill(facts, 100)]
        parts += ["\n".join(["```text", *map(str.strip, patch.symptoms), "```"])] * bool(
            patch.symptoms
        )
        parts.append(sys.modules[outcomes.MODULES[name]].__doc__.strip())
    return "\n\n".join(parts)


def overrides_page() -> str:
    listed, verdicts, parts = overrides.read(), overrides.verdicts(), []
    known = sorted(listed, key=outcomes.Version)
    releases: dict[tuple[str, str], list[str]] = {}
    differing: dict[tuple[str, str], list[str]] = {}
    for (name, source, parameters), on in overrides.by_override(listed).items():
        releases.setdefault((name, source), []).extend(on)
        differing.setdefault((name, source), []).extend(on * (parameters == "other"))
    for source in "torch_npu", "transfer_to_npu":
        parts.append(f"## Replaced by `{source}`")
        for verdict in (it for it in verdicts if it.source == source):
            keys = [it for it in releases if overrides.verdict_of(*it, verdicts) is verdict]
            said = {
                "mended": f"**Mended** by {quoted(verdict.detail.split(', '))}.",
                "equal": f"**Equal** to stock, as `{verdict.detail}` shows.",
                "deliberate": f"**Deliberate.** {verdict.detail}",
            }
            rows = [
                [f"`{it[0]}`", spans(releases[it], known), spans(differing[it], known)]
                for it in keys
            ]
            heading = "name", "releases", "parameters differ on"
            parts += [textwrap.fill(said[verdict.kind], 100), table(heading, *rows)]
    return "\n\n".join(parts)


def map_of_edits() -> str:
    rows = []
    for name, targets in json.loads(EDITS.read_text()).items():
        more = f" and {len(targets) - MOST_TARGETS} more" * (len(targets) > MOST_TARGETS)
        rows.append([name, quoted(it.replace(":", ".") for it in targets[:MOST_TARGETS]) + more])
    return table(["patch", "what it wraps, adds or replaces"], *rows)


def files() -> dict[Path, str]:
    recorded = outcomes.read()
    faults = outcomes.faults(recorded)
    texts = {ROOT / "src/npu_compat/_core/releases.py": gates(faults)}
    for page, text in {
        "releases": releases_page(recorded, faults),
        "patches": patches_page(faults),
        "overrides": overrides_page(),
        "architecture": map_of_edits(),
    }.items():
        path = ROOT / f"docs/{page}.md"
        before, _, rest = path.read_text(encoding="utf-8").partition(START)
        texts[path] = f"{before}{START}\n\n{text}\n\n{END}{rest.partition(END)[2]}"
    return texts


def main() -> None:
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
