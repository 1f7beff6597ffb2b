"""Read a log, and say what its errors mean, what to do next, and which patch mends them."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from typing import Any

from .._core import catalogue, settings
from .._core.forecast import forecast
from .._core.gates import Status
from .._diagnose import causes, logs, messages
from .._version import __version__

_ADVICE = {
    "active": "It is on here. Check the job's Python, and its NPU_COMPAT and lock.",
    "off": "Turn it on with NPU_COMPAT=+{name}, or npu_compat.apply({name!r}).",
    "locked": "The lock leaves it off. Lock again, with {name} among the names.",
    "not-needed": "If the log is from this release, try NPU_COMPAT_FORCE=1 NPU_COMPAT={name}.",
    "untested": "Try `npu-compat verify {name}`, and then NPU_COMPAT_FORCE=1 NPU_COMPAT={name}.",
    "unavailable": "Install npu-compat where the job runs, and run `npu-compat status` there.",
    "failed": "Put right what the reason says.",
}
_CODE = r"\d{6}|E[A-Z\d]\d{4}"
_NOTHING_KNOWN = (
    "No known symptom is in this log. If torch_npu does not start, run `npu-compat doctor`."
)
_UNKNOWN_CODE = (
    "The code {} is not known here. Give `explain` the whole log, where CANN mostly gives a reason."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        default="-",
        metavar="FILE",
        help="a log or a traceback, of any size and compressed or not; or else an error's code, "
        "or a patch's name. Default: standard input",
    )
    parser.add_argument("--json", action="store_true", help="print the advice as JSON")


def run(arguments: argparse.Namespace) -> int:
    file = os.path.expanduser(arguments.file)
    diagnosis = None if file == "-" or os.path.lexists(file) else _look_up(file.strip())
    nothing_known = _UNKNOWN_CODE.format(file) if diagnosis else _NOTHING_KNOWN
    diagnosis = diagnosis or causes.diagnose(logs.pieces_of(file), catalogue.everything())
    statuses = forecast().statuses
    patches = {name: _explain(statuses[name], seen) for name, seen in diagnosis.patches.items()}
    if arguments.json:
        listed = [cause._asdict() for cause in diagnosis.causes]
        report = {"npu_compat": __version__, "patches": patches, "causes": listed}
        print(json.dumps(report, indent=2))
    else:
        _print(diagnosis.causes, patches, nothing_known)
    return 0 if patches or diagnosis.causes else 1


def _look_up(word: str) -> causes.Diagnosis | None:
    """None unless it is a patch's name, an entry's, or has the form of a code."""
    if patch := catalogue.everything().get(word.lower()):
        symptoms = [symptom.rpartition("\n")[2] for symptom in patch.symptoms]
        return causes.Diagnosis([], {patch.name: symptoms})
    if entry := messages.by_code().get(word.upper()) or messages.known().get(word.lower()):
        return causes.Diagnosis([causes.of_an_entry(entry, word)], {})
    return causes.Diagnosis([], {}) if re.fullmatch(_CODE, word.upper()) else None


def _explain(status: Status, matches: list[str]) -> dict[str, Any]:
    is_locked_off = status.state == "off" and settings.lock_path()
    advice = _ADVICE["locked" if is_locked_off else status.state]
    fault, reason = catalogue.everything()[status.name].fault, status.reason
    if fault not in reason:
        reason += f" The patch is for a torch_npu that {fault}."
    return {
        "state": status.state,
        "reason": reason,
        "advice": advice.format(name=status.name),
        "matches": matches,
    }


def _print(found: list[causes.Cause], patches: dict[str, Any], nothing_known: str) -> None:
    count = sum(cause.kind == "error" and not cause.survived for cause in found)
    texts = [_cause_as_text(cause) for cause in found]
    errors, the_rest = texts[:count], texts[count:]
    mends = [_patch_as_text(name, patch) for name, patch in patches.items()]
    text = "\n\n".join([*errors, *mends, *the_rest]) or nothing_known
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # It quotes the log.
    print(text)


def _cause_as_text(cause: causes.Cause) -> str:
    rank = "" if cause.rank is None else f", first on rank {cause.rank}"
    kind = f"{cause.kind} that the job survived" if cause.survived else cause.kind
    lines = [f"{cause.name} ({kind}{rank})", f"  > {cause.message}", f"  {cause.meaning}"]
    if cause.operator:
        lines.append(f"  The operator is {cause.operator}.")
    if cause.dtype:
        lines.append(f"  The dtype is {cause.dtype}.")
    if len(cause.likely) > 1:
        lines.append("  Likely causes, in order:")
        lines += [f"    {number}. {text}" for number, text in enumerate(cause.likely, start=1)]
    else:
        lines += [f"  {text}" for text in cause.likely]
    return "\n".join([*lines, f"  Next: {cause.next}"])


def _patch_as_text(name: str, patch: dict[str, Any]) -> str:
    lines = [f"{name} ({patch['state']})", *(f"  > {match}" for match in patch["matches"])]
    return "\n".join([*lines, f"  {patch['reason']}", f"  {patch['advice']}"])
