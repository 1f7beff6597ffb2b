"""The generated parts of docs/operators.md and docs/faults.md."""

from __future__ import annotations

import inspect
import json
import math
import re
import textwrap
from collections import Counter, defaultdict

import outcomes
from outcomes import OF_KERNELS, PATCHES, ROOT
from page_parts import quoted, spans, table

from npu_compat import faults

SAMPLES = ROOT / "tools/samples.json"
HUNT = ROOT / "tools/hunt.json"
_HUNTED = "Plain samples find few faults. These are the cases of a wider hunt, with no patch on."
#: By the name of a count in SAMPLES, its column.
_COLUMNS = {
    "unpatched": "right, unpatched",
    "patched": "right, patched",
    "unchecked": "unchecked",
    "patch": "through the CPU, by a patch",
    "torch_npu": "through the CPU, by torch_npu",
}


def _percent(share: float) -> str:
    return f"{math.floor(share * 1000) / 10}%"


def _hunt_table() -> str:
    verdicts = "right", "wrong", "raises", "refused", "unchecked"
    rows = [["torch_npu", "CANN", *verdicts]]
    for release, found in json.loads(HUNT.read_text()).items():
        counts = [f"{found['counts'].get(verdict, 0):,}" for verdict in verdicts]
        rows.append([release, found["cann"], *counts])
    return table(*rows)


def operators_page() -> str:
    recorded = json.loads(SAMPLES.read_text())
    rows = [["torch_npu", "dtype", "samples", *_COLUMNS.values()]]
    failing: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    reasons = {}
    for release, figures in recorded.items():
        by_dtype = {dtype: Counter(counts) for dtype, counts in figures["counts"].items()}
        for dtype, counts in {**by_dtype, "**all**": sum(by_dtype.values(), Counter())}.items():
            cells = [_percent(counts[name] / counts["samples"]) for name in _COLUMNS]
            rows.append([release, dtype, f"{counts['samples']:,}", *cells])
        for name, failure in figures["failures"].items():
            failing[name, ", ".join(failure["dtypes"])][release] = None
            reason = textwrap.shorten(failure["reason"], 100, placeholder=" …")
            reasons[name] = reason.replace("|", "/").replace("`", "'")
    harmed = sum(figures["harmed"] for figures in recorded.values())
    failures = [["operator", "dtypes", "releases", "one of its errors"]]
    for (name, dtypes), releases in sorted(failing.items()):
        failures.append([f"`{name}`", dtypes, spans(list(releases), list(recorded)), reasons[name]])
    harm = f"Samples that are right unpatched, and not with the patches: {harmed}."
    parts = [table(*rows), harm, "## What still fails", table(*failures)]
    return "\n\n".join([*parts, "## The hunt", _HUNTED, _hunt_table()])


def _program_of(fault: faults.Fault) -> str:
    """Its case, as a script that needs nothing of ours."""
    source = inspect.getsource(fault.case)
    body = source.split('"""\n', 1)[1]
    last_line = 'print(case("cpu"), case("npu"), sep="\\n")'
    parts = ["import torch\nimport torch_npu", f"def case(device):\n{body.rstrip()}", last_line]
    return "\n".join(["```python", "\n\n\n".join(parts), "```"])


def _in_words(outcome: str) -> str | None:
    """What a release does with a case. None if it is right, or lacks the feature."""
    if outcomes.could_not_run(outcome):
        return "Not known"
    if outcome == "ok" or outcome.startswith("n/a"):
        return None
    if outcome.startswith("AssertionError: "):
        return f"It {outcome.removeprefix('AssertionError: ')}"
    return "It crashes" if outcome.startswith("crashed") else "It raises"


def _title_of(fault: faults.Fault) -> str:
    return inspect.getdoc(fault.case).partition("\n")[0]


def _fault_section(fault: faults.Fault, by_release: dict[str, str]) -> str:
    releases_by_effect = defaultdict(list)
    for release, outcome in by_release.items():
        releases_by_effect[_in_words(outcome)].append(release)
    releases_by_effect.pop(None, None)
    facts = [
        f"**{effect}** on {re.sub('^all$', 'every release', spans(releases, [*by_release]))}."
        for effect, releases in releases_by_effect.items()
    ]
    repository, _, path = fault.file.partition(":")
    *_, newest = by_release.values()
    fix = "The newest release does not have it." if newest == "ok" else "We know of no fix."
    fix = f"Commit {fault.fix} fixes it." if fault.fix else fix
    facts.append(f"**Upstream.** `{path}`, in Ascend/{repository}. {fix}")
    basis = f"and on our reading of CANN: {fault.reading_of_cann}" if fault.reading_of_cann else ""
    facts.append(f"**It rests on** torch_npu's code{f', {basis}' if basis else ' alone'}.")
    patches = [name for name, patch in PATCHES.items() if fault in patch.reproducers]
    mend = f"mended by {quoted(patches)}" if patches else "not given its right result"
    facts.append(f"**In npu-compat** it is `{fault.__name__}`, and is {mend}.")
    cause = inspect.getdoc(fault.case).partition("\n\n")[2]
    bullets = [
        textwrap.fill(
            it,
            120,
            initial_indent="- ",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for it in facts
    ]
    return "\n\n".join([f"### {_title_of(fault)}", cause, _program_of(fault), "\n".join(bullets)])


def faults_page(recorded: dict[str, list[outcomes.Row]]) -> str:
    seen: dict[str, dict[str, str]] = defaultdict(dict)
    for release, rows in recorded.items():
        for row in rows:
            if row.patch == OF_KERNELS:
                seen[row.reproducer][release] = row.outcome
    sections = []
    for heading, of_this_kind in faults.BY_KIND.items():
        sections += [
            f"## {heading}",
            *(_fault_section(it, seen[it.__name__]) for it in of_this_kind),
        ]
    return "\n\n".join(sections)
