"""What is printed of a run."""

from __future__ import annotations

from . import _paths
from ._findings import KINDS, Finding
from ._totals import Run

_MOST_ROWS = 20
_MOST_NAMES = 3


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rows(findings: list[Finding], root: object) -> list[str]:
    lines = []
    for finding in findings[:_MOST_ROWS]:
        notes = [_counted(finding.count, "call")] if finding.count > 1 else []
        notes += [f"+{finding.patch} mends it"] if finding.patch else []
        where = _paths.shortened(finding.where, root)
        reason = _paths.without_library_folders(finding.detail)
        row = f"{where}: {finding.kind} {finding.operator}: {reason}"
        lines.append(f"{row} [{'; '.join(notes)}]" if notes else row)
    if len(findings) > _MOST_ROWS:
        lines.append(f"and {len(findings) - _MOST_ROWS} more, which a report's file lists")
    return lines


def summary(new: list[Finding], in_the_baseline: int, unchecked: list[Finding], run: Run) -> str:
    sentences = [_verdict(new, in_the_baseline, run)]
    if run.npu_calls:
        calls = _counted(run.npu_calls, "call")
        sentences.append(f"It made {calls} on the NPU, with {run.unchecked_calls:,} unchecked.")
    elif new:
        sentences.append("It never used the NPU.")
    if operators := list(dict.fromkeys(entry.operator for entry in unchecked)):
        more = " and more" if operators[_MOST_NAMES:] else ""
        sentences.append(f"Those include {', '.join(operators[:_MOST_NAMES])}{more}.")
    if run.exit_status:
        sentences.append(f"It ended with status {run.exit_status}, and may have left code unrun.")
    if in_the_baseline:
        sentences.append(f"The baseline holds {_counted(in_the_baseline, 'finding')}.")
    if patches := [finding.patch for finding in new if finding.patch]:
        setting = ",".join(f"+{patch}" for patch in dict.fromkeys(patches))
        sentences.append(f"NPU_COMPAT={setting} mends {len(patches)} of them.")
    return f"npu-compat: {' '.join(sentences)}"


def _verdict(new: list[Finding], in_the_baseline: int, run: Run) -> str:
    if kinds := [finding.kind for finding in new]:
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in KINDS if kind in kinds)
        return f"a chip would not run this as the CPU does ({counts})."
    if not run.npu_calls:
        return "this job never used the NPU, so nothing was checked."
    return "no new findings." if in_the_baseline else "no findings."


def failure(count: int, prefix: str) -> str:
    """`prefix` is how the options start, such as "--npu-"."""
    return (
        f"npu-compat: this fails for {_counted(count, 'finding')}. "
        f"{prefix}baseline FILE passes those of a report, and {prefix}fail-on none passes all."
    )
