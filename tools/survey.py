"""Run the reproducers on torch_npu releases, list their overrides, and rewrite the generated files.

Without arguments it runs only what is missing or was recorded with other code, so it resumes where
it stopped. A release that is named is run anew, or added.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import environments
import generate
import outcomes
import overrides

from npu_compat._core.releases import KNOWN


def ask(release: str, *arguments: object) -> Any:
    python = environments.with_torch_npu(release)
    variables = {"PYTHONPATH": str(outcomes.ROOT / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        [python, "-m", "npu_compat", *(str(it).format(python=python) for it in arguments)],
        env={**os.environ, **variables, "NPU_COMPAT": "off"},
        cwd=python.parent,
        capture_output=True,
        text=True,
    )
    if not done.stdout:
        print(done.stderr, file=sys.stderr)
        done.check_returncode()
    return json.loads(done.stdout)


def run_reproducers(release: str, patches: list[str]) -> list[outcomes.Row]:
    report = ask(release, "verify", "--simulate", "--together", "--json", *patches)
    torch, rows = report["torch"].split("+")[0], []
    for patch in patches:
        for name, by_mode in report["patches"][patch]["reproducers"].items():
            results = (repeatable(by_mode[mode]) for mode in outcomes.MODES)
            cells = release, torch, patch, outcomes.code_of(patch), name, *results
            rows.append(dict(zip(outcomes.FIELDS, cells)))
    return rows


def repeatable(outcome: str) -> str:
    """Without the addresses, times and process numbers that would fill every diff."""
    return re.sub(r" at 0x\w+", "", outcome)[:100].rstrip()


def complaints(release: str, rows: list[outcomes.Row]) -> list[str]:
    return [
        f"{release}: {row['patch']}, {row['reproducer']} ({mode}): {row[mode]}"
        for row in rows
        for mode in ("with", "together")
        if outcomes.is_failure(row[mode])
    ]


def record_edits() -> None:
    script = outcomes.ROOT / "tools/list_edits.py"
    found = [ask(it, "simulate", "{python}", script) for it in generate.MAPPED_RELEASES]
    targets = {name: [target for it in found for target in it[name]] for name in outcomes.PATCHES}
    text = json.dumps({name: list(dict.fromkeys(it)) for name, it in targets.items()}, indent=1)
    generate.EDITS.write_text(text + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE")
    parser.add_argument("--keep", action="store_true", help="keep the environments that it builds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="releases run at once")
    arguments = parser.parse_args()
    recorded, listed, problems = outcomes.read(), overrides.read(), []
    for release in arguments.releases:
        recorded[release] = []
        listed.pop(release, None)

    def survey(release: str) -> None:
        rows = recorded.get(release, [])
        try:
            if stale := outcomes.stale(rows):
                kept = [it for it in rows if it["patch"] not in stale]
                recorded[release] = rows = kept + run_reproducers(release, stale)
            if release not in listed:
                script = outcomes.ROOT / "tools/list_overrides.py"
                listed[release] = ask(release, "simulate", "{python}", script)
        except subprocess.CalledProcessError:
            problems.append(f"{release} did not run; the cause is above")
        print(f"torch_npu {release}", *complaints(release, rows), sep="\n", flush=True)
        problems.extend(complaints(release, rows))

    runnable = [it for it in {*KNOWN, *recorded} if it not in outcomes.BY_SOURCE]
    due = [it for it in runnable if outcomes.stale(recorded.get(it, [])) or it not in listed]
    queue, before = sorted(arguments.releases or due, key=outcomes.Version), environments.existing()
    for _, line in itertools.groupby(queue, environments.torch_for):
        releases = list(line)
        environments.with_torch_npu(releases[0])  # They share its torch.
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(survey, releases))
        outcomes.write(recorded)
        overrides.write(listed)
        if not arguments.keep:
            environments.remove_all_but(before)
    record_edits()
    generate.main()
    print(*problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
