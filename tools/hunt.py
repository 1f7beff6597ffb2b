"""Hunt for the values that torch_npu's own kernels get wrong, with the simulator's `--kernels`.

It prints each wrong result that tests/samples/hunt/explained.py does not account for, or that the
patches should have mended, and then exits with 1. A whole hunt with no patch takes three minutes of
one core for each release, and is recorded for docs/operators.md and for CI.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dev
import generate
from kernel_pages import HUNT
from outcomes import ROOT

#: Some kernels ask for CANN's version, so each release gets the one that it came out with.
CANN = {
    "2.6.0": "8.2.RC1",
    "2.7.1": "8.3.RC1",
    "2.7.1.post4": "9.0.0",
    "2.10.0.post4": "9.1.0",
    "2.13.0": "9.1.0",
}
EVERY_SUBJECT = ".*"


def run(arguments: argparse.Namespace, release: str, python: object) -> dict[str, Any]:
    command = dev.on_the_simulator(python, ROOT / "tests/samples/run_hunt.py", arguments.subjects)
    cann = CANN.get(release, max(CANN.values()))
    variables = {**os.environ, "NPU_COMPAT": arguments.patches, "NPU_COMPAT_SIM_CANN": cann}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])  # After torch_npu's warnings.
    return found


def record(release: str, found: dict[str, Any]) -> None:
    recorded = json.loads(HUNT.read_text())
    recorded[release] = {field: found[field] for field in ("cann", "counts", "wrong")}
    HUNT.write_text(json.dumps(recorded, indent=1) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", default=list(CANN))
    parser.add_argument(
        "--subjects", default=EVERY_SUBJECT, metavar="PATTERN", help=r"such as 'var|optim\..*'"
    )
    parser.add_argument("--patches", default="off", help="as NPU_COMPAT takes them; default: off")
    parser.add_argument(
        "--all", action="store_true", help="also print what is explained, raises or is unchecked"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    pythons = [dev.with_samples(release) for release in arguments.releases]
    is_recorded = (arguments.subjects, arguments.patches) == (EVERY_SUBJECT, "off")
    status = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(functools.partial(run, arguments), arguments.releases, pythons)
        for release, found in zip(arguments.releases, results):
            print(f"torch_npu {release}: {found['counts']}")
            print(*found["unexplained"], *(found["others"] if arguments.all else []), sep="\n")
            status |= bool(found["unexplained"])
            if is_recorded:
                record(release, found)
    if is_recorded:
        generate.main()
    return status


if __name__ == "__main__":
    sys.exit(main())
