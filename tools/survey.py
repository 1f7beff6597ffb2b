"""Find which faults each torch_npu release has, and rewrite the generated files.

Without arguments it runs only the reproducers that are new or have changed, so it resumes where it
stopped. A release that is named is run anew, or added.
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

import attributes
import environments
import generate
import outcomes
import overrides
from digests import digest_of
from outcomes import OF_KERNELS, PATCHES, REPRODUCERS, ROOT, Row, Version

from npu_compat._core.releases import KNOWN


def ask(release: str, *arguments: object) -> Any:
    """Run this checkout's npu-compat command on a release, and return the JSON that it prints."""
    python = environments.with_torch_npu(release)
    variables = {"PYTHONPATH": str(ROOT / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        [python, "-m", "npu_compat", *map(str, arguments)],
        env={**os.environ, **variables, "NPU_COMPAT": "off"},
        cwd=python.parent,
        capture_output=True,
        text=True,
    )
    if not done.stdout:
        print(done.stderr, file=sys.stderr)
        done.check_returncode()
    return json.loads(done.stdout)


def run_script(release: str, name: str) -> Any:
    return ask(
        release, "simulate", "--strict", environments.with_torch_npu(release), ROOT / "tools" / name
    )


def repeatable(outcome: str) -> str:
    """Without the addresses and the paths of modules, which would fill every diff."""
    return re.sub(r" at 0x\w+| \(/[^)]*\)?", "", outcome)[:100].rstrip()


class Survey:
    """The records of every release, as they are being brought up to date."""

    def __init__(self, is_full: bool) -> None:
        self.is_full = is_full
        self.recorded = outcomes.read()
        self.overrides = overrides.read()
        self.attributes = attributes.read()
        self.problems: list[str] = []

    def forget(self, release: str) -> None:
        self.recorded[release] = []
        self.overrides.pop(release, None)
        self.attributes.pop(release, None)

    def patches_due(self, release: str) -> list[str]:
        if self.is_full:
            return list(REPRODUCERS)
        return outcomes.stale(self.recorded.get(release, []))

    def releases_due(self) -> list[str]:
        runnable = {*KNOWN, *self.recorded} - set(outcomes.BY_SOURCE)
        return [
            release
            for release in runnable
            if self.patches_due(release) or release not in self.overrides.keys() & self.attributes
        ]

    def update(self, release: str) -> None:
        try:
            if due := self.patches_due(release):
                kept = [row for row in self.recorded.get(release, []) if row.patch not in due]
                self.recorded[release] = kept + self._run_reproducers(release, due)
            if release not in self.overrides:
                self.overrides[release] = run_script(release, "list_overrides.py")
            if release not in self.attributes:
                self.attributes[release] = run_script(release, "list_attributes.py")
        except subprocess.CalledProcessError:
            self._complain(f"{release} did not run; the cause is above")
        print(f"torch_npu {release}", flush=True)

    def _run_reproducers(self, release: str, names: list[str]) -> list[Row]:
        options = [name for name in names if name != OF_KERNELS]
        options += ["--faults"] if OF_KERNELS in names else []
        options += ["--together"] if self.is_full else []
        report = ask(release, "verify", "--simulate", "--json", *options)
        torch = report["torch"].split("+")[0]
        rows = []
        for name in names:
            for reproducer in REPRODUCERS[name]:
                title = reproducer.__name__
                if name == OF_KERNELS:
                    by_mode = {"without": report["faults"][title]}
                else:
                    by_mode = report["patches"][name]["reproducers"][title]
                unpatched = repeatable(by_mode.pop("without"))
                rows.append(Row(release, torch, name, title, digest_of(reproducer), unpatched))
                for mode, outcome in by_mode.items():
                    if outcomes.is_failure(outcome):
                        self._complain(f"{release}: {name}, {title} ({mode}): {outcome}")
        return rows

    def _complain(self, problem: str) -> None:
        print(problem, flush=True)
        self.problems.append(problem)


def record_edits() -> None:
    targets: dict[str, list[str]] = {name: [] for name in PATCHES}
    for release in generate.MAPPED_RELEASES:
        for name, found in run_script(release, "list_edits.py").items():
            targets[name] += [target for target in found if target not in targets[name]]
    generate.EDITS.write_text(json.dumps(targets, indent=1) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE")
    parser.add_argument(
        "--full",
        action="store_true",
        help="run every reproducer, and also with all patches on, as before a release",
    )
    parser.add_argument("--keep", action="store_true", help="keep the environments that it builds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="releases run at once")
    arguments = parser.parse_args()

    survey = Survey(arguments.full)
    for release in arguments.releases:
        survey.forget(release)
    queue = sorted(arguments.releases or survey.releases_due(), key=Version)
    already_built = environments.existing()
    for _, line in itertools.groupby(queue, environments.torch_for):
        releases = list(line)
        for release in releases:  # They share a torch, so they are not built at once.
            environments.with_torch_npu(release)
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(survey.update, releases))
        outcomes.write(survey.recorded)
        overrides.write(survey.overrides)
        attributes.write(survey.attributes)
        if not arguments.keep:
            environments.remove_all_but(already_built)
    record_edits()
    generate.main()
    print(*survey.problems, sep="\n")
    return 1 if survey.problems else 0


if __name__ == "__main__":
    sys.exit(main())
