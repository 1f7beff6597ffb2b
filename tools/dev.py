"""Set up what is needed, in .envs, and then show the patches at work or test them."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import environments
from environments import ROOT, RUNTIME, TESTING, UV, install, install_project, plain, run

DEMO_RELEASE = "2.7.1"
TEST_RELEASES = ["2.7.1", "2.13.0"]
OLDEST = ["packaging==21.0"]
TOOLS = ["ruff==0.17.8", "mypy==2.5.0", UV, *RUNTIME, *TESTING]
FOR_JOBS = ["transformers>=4.57,<6", "accelerate", "peft", "ray", "safetensors"]
#: The simulator's own tests and the whole jobs are written for these.
OLDEST_WITH_JOBS = (2, 7)


def with_project(release: str) -> Path:
    python = environments.with_torch_npu(release)
    install_project(python)
    return python


def with_jobs(release: str) -> Path:
    install(environments.with_torch(release), *FOR_JOBS)
    return with_project(release)


def simulate(python: Path, *arguments: object) -> None:
    run(python, "-m", "npu_compat", "simulate", python, *arguments)


def verify(releases: list[str]) -> None:
    for release in releases or [DEMO_RELEASE]:
        run(with_project(release), "-m", "npu_compat", "verify", "--simulate")


def lint() -> None:
    python = plain("tools", *TOOLS)
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy")


def test_core() -> None:
    for version, requirements in ("3.9", OLDEST), ("3.13", RUNTIME):
        python = plain(f"core-{version}", *requirements, *TESTING, version=version)
        install_project(python)
        run(python, "-m", "pytest", "-q", "-n2", "tests/core")


def test_without_torch_npu() -> None:
    base = environments.with_torch(TEST_RELEASES[-1])
    install(base, "safetensors")
    install_project(python := environments.beside(base, "laptop"))
    run(python, "-m", "pytest", "-q", "tests/laptop")


def test(releases: list[str]) -> None:
    lint()
    test_core()
    test_without_torch_npu()
    pythons = []
    with tempfile.TemporaryDirectory() as folder:
        for release in dict.fromkeys(TEST_RELEASES + releases):
            has_jobs = environments.line_of(release) >= OLDEST_WITH_JOBS
            pythons.append(python := (with_jobs if has_jobs else with_project)(release))
            install(python, "--no-deps", "--reinstall", ROOT / "examples/acme")
            suites = ["device", *["simulator", "jobs"] * has_jobs]
            suites += ["stress"] * (release in TEST_RELEASES)
            print(f"Testing on torch_npu {release}: {', '.join(suites)}", flush=True)
            paths = [f"tests/{it}" for it in suites]
            options = "-q", "-n2", "--dist=worksteal", f"--exchange={folder}"
            simulate(python, "-m", "pytest", *options, *paths)
        for python in pythons[:-1]:  # These have yet to read what the later ones wrote.
            exchange = "tests/device/test_exchange.py", f"--exchange={folder}"
            simulate(python, "-m", "pytest", "-q", *exchange)


def test_installs_and_examples(releases: list[str]) -> None:
    for release in releases or TEST_RELEASES[-1:]:
        python = with_jobs(release)
        tools = plain("tools", *TOOLS)
        run(tools, "-m", "pytest", "-q", "-n2", "tests/installs", UNDER_TEST=str(python))
        simulate(python, "examples/distilgpt2.py")
        simulate(python, "benchmarks/run.py", "--quick")


def benchmark(releases: list[str]) -> None:
    for release in releases or [DEMO_RELEASE]:
        simulate(with_jobs(release), "benchmarks/run.py")


COMMANDS = {
    "verify": (verify, f"run `verify --simulate` on the releases, or on {DEMO_RELEASE}"),
    "test": (test, f"lint, types and tests, on {' and '.join(TEST_RELEASES)} and the releases"),
    "installs": (test_installs_and_examples, "test each way to install, and run the examples"),
    "benchmark": (benchmark, "run the benchmark on the simulator"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (function, job) in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=job)
        command.add_argument("releases", nargs="*", metavar="RELEASE")
        command.set_defaults(run=function)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments.releases)
    except subprocess.CalledProcessError as error:
        print(f"Failed: {' '.join(error.cmd)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
