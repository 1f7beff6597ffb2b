"""Run all of torch's samples of its operators, unpatched and patched, for docs/operators.md.

It takes about ten minutes for each release, on two cores.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Optional

import dev
import generate
from kernel_pages import SAMPLES
from outcomes import ROOT

#: By an operator and a dtype, the fields of each sample's `Fate`, from tests/samples/fates.py.
Fates = dict[str, dict[str, list[Optional[list[str]]]]]


def run(python: object, patches: str) -> Fates:
    command = dev.on_the_simulator(python, ROOT / "tests/samples/run_all.py")
    variables = {**os.environ, "NPU_COMPAT": patches, "NPU_COMPAT_SIM_KERNELS": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    fates: Fates = json.loads(done.stdout.splitlines()[-1])  # torch_npu prints its warnings first.
    return fates


def summary(unpatched: Fates, patched: Fates) -> dict[str, Any]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    failures: dict[str, dict[str, Any]] = {}
    harmed = 0
    for name, by_dtype in patched.items():
        for dtype, fates in by_dtype.items():
            for before, after in zip(unpatched[name][dtype], fates):
                if before is None or after is None:
                    continue
                verdict, detail, unchecked, sender = after
                was_right, is_right = before[0] == "right", verdict == "right"
                counts[dtype].update(samples=1, unpatched=was_right, patched=is_right)
                counts[dtype].update(unchecked=bool(unchecked))
                counts[dtype].update(patch=sender == "patch", torch_npu=sender == "torch_npu")
                harmed += was_right and not is_right
                if not is_right:
                    failure = failures.setdefault(name, {"dtypes": [], "reason": detail[:110]})
                    failure["dtypes"] = list(dict.fromkeys([*failure["dtypes"], dtype]))
    whole_numbers = {dtype: {k: int(n) for k, n in it.items()} for dtype, it in counts.items()}
    return {"counts": whole_numbers, "harmed": harmed, "failures": failures}


def record(release: str, figures: dict[str, Any]) -> None:
    recorded = json.loads(SAMPLES.read_text())
    SAMPLES.write_text(json.dumps({**recorded, release: figures}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", default=generate.MAPPED_RELEASES)
    for release in parser.parse_args().releases:
        python = dev.with_samples(release)
        with ThreadPoolExecutor(2) as pool:
            record(release, summary(*pool.map(run, [python, python], ["off", "default"])))
    generate.main()


if __name__ == "__main__":
    main()
