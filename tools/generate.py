"""Write the gates, and the generated parts of the docs, from the declarations and the survey."""

from __future__ import annotations

import json
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import kernel_pages
import outcomes
import overrides
from outcomes import BY_SOURCE, PATCHES, ROOT, Verdicts
from page_parts import quoted, spans, table

from npu_compat import Patch
from npu_compat._diagnose import messages
from npu_compat.helpers import mends

EDITS = ROOT / "tools/edits.json"
START, END = "<!-- Written by tools/generate.py, from here -->", "<!-- to here -->"
MOST_TARGETS = 12
MOST_OPERATORS = 100
#: Those whose edits make up the table in docs/edits.md.
MAPPED_RELEASES = ("2.7.1", "2.10.0.post4", "2.13.0")
HEADINGS = {
    "error": "Errors",
    "consequence": "Errors that mostly follow another",
    "general": "Errors that give no reason",
    "warning": "Warnings",
}


def releases_by_patch(faults: dict[str, Verdicts], verdict: bool | None) -> list[str]:
    """The lines of a dictionary that lists, for each patch, the releases with this verdict."""
    lines = []
    for name in outcomes.gated():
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
        "#: For each patch, and each reproducer that gates a row, the releases without the fault.",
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
    not_run = [
        f"- {release}: {why}. It is gated as {twin}." for release, (twin, why) in BY_SOURCE.items()
    ]
    return "\n\n".join([f"Every release needs {quoted(always)}.", table(*rows), "\n".join(not_run)])


def patch_section(patch: Patch, faults: dict[str, Verdicts]) -> str:
    """Its module's docstring, with the releases and the symptoms put in before the cause."""
    docstring = sys.modules[outcomes.MODULES[patch.name]].__doc__.strip()
    symptom, cause, rest = docstring.partition("**Cause.**")
    parts = [f"## {patch.name}", symptom.strip()]
    if patch.symptoms:
        lines = [symptom.rpartition("\n")[2].strip() for symptom in patch.symptoms]
        parts += ["In a log:", "\n".join(["```text", *lines, "```"])]
    releases = spans([release for release in faults if faults[release][patch.name]], list(faults))
    facts = f"**{'On by default' if patch.default else 'On request'}.** Releases: {releases}."
    if patch.requires:
        facts += f" It turns on {quoted(patch.requires)} too."
    return "\n\n".join([*parts, textwrap.fill(facts, 100), cause + rest])


def patches_page(faults: dict[str, Verdicts]) -> str:
    return "\n\n".join(patch_section(patch, faults) for patch in PATCHES.values())


def verdict_in_words(verdict: overrides.Verdict) -> str:
    if verdict.kind == "mended":
        return f"**Mended** by {quoted(verdict.detail.split(', '))}."
    if verdict.kind == "equal":
        return f"**Equal** to stock, as `{verdict.detail}` shows."
    return f"**Deliberate.** {verdict.detail}"


def overrides_page() -> str:
    listed, verdicts = overrides.read(), overrides.verdicts()
    known = sorted(listed, key=outcomes.Version)
    # By a name and what replaced it: the releases that do, and those with other parameters.
    replacing: dict[tuple[str, str], list[str]] = defaultdict(list)
    differing: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (name, source, parameters), releases in overrides.by_override(listed).items():
        replacing[name, source] += releases
        if parameters == "other":
            differing[name, source] += releases

    def table_of(verdict: overrides.Verdict) -> str:
        rows = [["name", "releases", "parameters differ on"]]
        for (name, source), releases in replacing.items():
            if overrides.verdict_of(name, source, verdicts) is verdict:
                others = differing[name, source]
                rows.append([f"`{name}`", spans(releases, known), spans(others, known)])
        return table(*rows)

    parts = []
    for source in "torch_npu", "transfer_to_npu":
        parts.append(f"## Replaced by `{source}`")
        for verdict in verdicts:
            if verdict.source == source:
                parts += [textwrap.fill(verdict_in_words(verdict), 100), table_of(verdict)]
    return "\n\n".join(parts)


def edits_page() -> str:
    rows = [["patch", "what it wraps, adds or replaces"]]
    for name, targets in json.loads(EDITS.read_text()).items():
        cell = quoted(re.sub(r"\b:\b", ".", target) for target in targets[:MOST_TARGETS])
        if len(targets) > MOST_TARGETS:
            cell += f" and {len(targets) - MOST_TARGETS} more"
        rows.append([name, cell])
    return table(*rows)


def mends_page(faults: dict[str, Verdicts]) -> str:
    sections = []
    for patch, mends_table in outcomes.TABLES.items():
        rows = [["operators", "when", "fault", "releases", "how"]]
        for row in sorted(mends_table.rows, key=lambda row: row.is_last_resort):
            gate = f"{patch}.{row.shown_by.__name__}" if row.shown_by else patch
            releases = [it for it in faults if faults[it][patch] and faults[it][gate] is not False]
            with_the_patch = [it for it in faults if faults[it][patch]]
            where = (
                "all that need the patch"
                if releases == with_the_patch
                else spans(releases, [*faults])
            )
            rows.append([operators_of(row), str(row.when), row.fault.value, where, row.summary])
        sections += [f"## {patch}", table(*rows)]
    return "\n\n".join(sections)


def operators_of(row: mends.Mend) -> str:
    names = (it.removeprefix("aten::").removesuffix("?").partition(".")[0] for it in row.operators)
    distinct = list(dict.fromkeys(names))
    if len(distinct) > MOST_OPERATORS:
        return f"the {len(row.operators)} overloads in `callers.json`"
    return quoted(distinct) + {False: ", if torch_npu has no kernel"}.get(row.with_kernel, "")


def message_section(message: messages.Message) -> str:
    lines = [text.rpartition("\n")[2] for text in message.texts]
    lines += [f"error code is {code}" if code.isdigit() else code for code in message.codes]
    paragraphs = [f"### {message.name}"]
    if lines:
        paragraphs.append("\n".join(["```text", *lines, "```"]))
    paragraphs.append(message.meaning)
    if message.likely:
        paragraphs.append("\n".join(f"1. {cause}" for cause in message.likely))
    sources = [f"<{it}>" if it.startswith("https:") else f"`{it}`" for it in message.sources]
    return "\n\n".join([*paragraphs, f"**Next.** {message.next}", f"From {', '.join(sources)}."])


def troubleshooting_page() -> str:
    sections = []
    for kind, heading in HEADINGS.items():
        of_this_kind = [it for it in messages.known().values() if it.kind == kind]
        sections += [f"## {heading}", *map(message_section, of_this_kind)]
    return "\n\n".join(sections)


def files() -> dict[Path, str]:
    """What each generated file should hold."""
    recorded = outcomes.read()
    faults = outcomes.faults(recorded)
    texts = {ROOT / "src/npu_compat/_core/releases.py": gates(faults)}
    pages = {
        "releases": releases_page(recorded, faults),
        "patches": patches_page(faults),
        "overrides": overrides_page(),
        "edits": edits_page(),
        "operators": kernel_pages.operators_page(),
        "faults": kernel_pages.faults_page(recorded),
        "mends": mends_page(faults),
        "troubleshooting": troubleshooting_page(),
    }
    for page, generated in pages.items():
        path = ROOT / f"docs/{page}.md"
        before, _, rest = path.read_text(encoding="utf-8").partition(START)
        _, _, after = rest.partition(END)
        texts[path] = f"{before}{START}\n\n{generated}\n\n{END}{after}"
    return texts


def main() -> None:
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
