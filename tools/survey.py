"""Run every reproducer on torch_npu releases, and rewrite the files that rest on the outcomes.

Without arguments it takes the known releases whose outcomes are missing or of other reproducers
or revisions, so it resumes where it stopped. A release that is named is run anew, or added.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys

import environments
import outcomes

from npu_compat._releases import KNOWN


def survey(release: str) -> list[outcomes.Row]:
    python = environments.with_torch_npu(release)
    command = [python, "-m", "npu_compat", "verify", "--simulate", "--together", "--json"]
    variables = {"PYTHONPATH": str(outcomes.ROOT / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        command, env={**os.environ, **variables}, cwd=python.parent, capture_output=True, text=True
    )
    if not done.stdout:
        print(done.stderr, file=sys.stderr)
        done.check_returncode()
    report = json.loads(done.stdout)
    torch, rows = report["torch"].split("+")[0], []
    for patch in outcomes.PATCHES:
        for name, by_mode in report["patches"][patch.name]["reproducers"].items():
            results = (repeatable(by_mode[mode]) for mode in outcomes.MODES)
            cells = release, torch, patch.name, str(patch.revision), name, *results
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE")
    parser.add_argument("--keep", action="store_true", help="keep the environments that it builds")
    arguments = parser.parse_args()
    recorded, problems = outcomes.read(), []
    runnable = (release for release in KNOWN if release not in outcomes.BY_SOURCE)
    stale = [it for it in runnable if not outcomes.is_current(recorded.get(it, []))]
    queue = sorted(arguments.releases or stale, key=environments.torch_for)
    before = environments.existing()
    for release, following in zip(queue, [*queue[1:], None]):
        print(f"torch_npu {release}", flush=True)
        try:
            recorded[release] = survey(release)
        except subprocess.CalledProcessError:
            problems.append(f"{release} did not run; the cause is above")
        else:
            outcomes.write(recorded)
            problems += complaints(release, recorded[release])
        if not arguments.keep:
            environments.remove_all_but(before | environments.shared_by(following))
    if all(release in recorded for release in stale):  # Or the gates would forget a release.
        for path, text in outcomes.generated(recorded).items():
            path.write_text(text, encoding="utf-8")
    print(*problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
