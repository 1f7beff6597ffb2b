"""Set up what is needed, in .envs, and then show the patches at work or test them."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import arm
import environments
import frameworks
import proofs
from environments import ROOT, RUNTIME, TESTING, UV, install, install_project, plain, run

#: The commands use this one unless they are given others.
USUAL_RELEASE = "2.7.1"
NEWEST_RELEASE = "2.13.0"
#: Between them, these have every fault. After the first, there is one for each of `turns`.
CI_RELEASES = [USUAL_RELEASE, NEWEST_RELEASE, "2.6.0", "2.10.0.post4"]
OLDEST = ["packaging==21.0", "wrapt==1.14.0", "importlib-metadata==4.11.4"]
OLDEST += ["xopen==2.0.2", "webencodings==0.5.1"]
TOOLS = ["ruff==0.17.8", "mypy==2.5.0", "clang-format==19.1.7", UV, *RUNTIME, *TESTING]
FOR_JOBS = ["transformers>=4.57,<6", "accelerate", "peft", "ray", "safetensors", "expecttest"]
#: The simulator's own tests are written for these.
OLDEST_WITH_JOBS = (2, 7)
#: Most of these start whole programs, at seconds each. `test` leaves them to `test-the-rest`.
_SLOW = "reproducers harm activation commands compile ecosystem exchange overrides"
SLOW_TESTS = [f"tests/device/test_{name}.py" for name in _SLOW.split()]
#: They test our own commands, which are the same on every release. So one release is enough.
TESTS_OF_COMMANDS = [
    "tests/device/test_commands.py",
    "tests/simulator/test_command.py",
    "tests/simulator/test_report.py",
]
ON_TWO_CORES = ["-q", "-n2", "--dist=worksteal"]


def with_project(release: str) -> Path:
    python = environments.with_torch_npu(release)
    install_project(python)
    return python


def with_jobs(release: str) -> Path:
    install(environments.with_torch(release), *FOR_JOBS)
    return with_project(release)


def with_samples(release: str) -> Path:
    install(environments.with_torch(release), "expecttest")
    return with_project(release)


def on_the_simulator(python: object, *arguments: object) -> list[str]:
    return list(map(str, [python, ROOT / "tools/without_a_report.py", python, *arguments]))


def simulate(python: Path, *arguments: object, **variables: str) -> None:
    run(*on_the_simulator(python, *arguments), **variables)


def verify(releases: list[str]) -> None:
    for release in releases or [USUAL_RELEASE]:
        run(with_project(release), "-m", "npu_compat", "verify", "--simulate")


def lint() -> None:
    python = plain("tools", *TOOLS)
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy")
    native = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".cpp", ".h")]
    run(python.with_name("clang-format"), "--dry-run", "--Werror", *native)


def test_patch(name: str, releases: list[str]) -> None:
    for release in releases or [USUAL_RELEASE]:
        python = with_project(release)
        run(python, "-m", "npu_compat", "verify", "--simulate", name)
        simulate(python, "-m", "pytest", *ON_TWO_CORES, f"--patch={name}", "tests/device")


def test_core() -> None:
    for version, requirements in ("3.9", OLDEST), ("3.13", RUNTIME):
        python = plain(f"core-{version}", *requirements, *TESTING, version=version)
        install_project(python)
        run(python, "-m", "pytest", "-q", "-n2", "tests/core")


def test_without_torch_npu() -> None:
    base = environments.with_torch(NEWEST_RELEASE)
    install(base, "safetensors")
    python = environments.beside(base, "laptop")
    install_project(python)
    run(python, "-m", "pytest", "-q", "tests/laptop")


def pytest_on(release: str, *arguments: str) -> None:
    has_jobs = environments.line_of(release) >= OLDEST_WITH_JOBS
    python = with_jobs(release) if has_jobs else with_project(release)
    install(python, "--no-deps", "--reinstall", ROOT / "examples/acme")
    print(f"Testing on torch_npu {release}: {' '.join(arguments)}", flush=True)
    simulate(python, "-m", "pytest", *ON_TWO_CORES, *arguments)


def without(files: list[str]) -> list[str]:
    return [f"--ignore={file}" for file in files]


def test(releases: list[str]) -> None:
    lint()
    test_core()
    for release in releases or [USUAL_RELEASE]:
        pytest_on(release, "--together", "tests/device", *without(SLOW_TESTS))


def test_the_rest_of_the_usual_release(*options: str) -> None:
    pytest_on(USUAL_RELEASE, *options, "--apart", "tests/device", *without(SLOW_TESTS))
    files = [file for file in SLOW_TESTS if file not in TESTS_OF_COMMANDS]
    suites = ["tests/simulator", "tests/jobs", "tests/stress"]
    pytest_on(USUAL_RELEASE, *options, *files, *suites, *without(TESTS_OF_COMMANDS))
    # By themselves, since importing torch's samples changes the settings of torch and hypothesis.
    pytest_on(USUAL_RELEASE, "tests/samples")


def test_another_release(release: str, *options: str) -> None:
    suites = ["tests/device"]
    if environments.line_of(release) >= OLDEST_WITH_JOBS:
        suites.append("tests/simulator")
    if release == NEWEST_RELEASE:
        suites += ["tests/jobs", "tests/stress", "tests/diagnosis"]
    else:
        suites += without(TESTS_OF_COMMANDS)
    pytest_on(release, *options, "--together", *suites)


def check_proofs(folder: Path) -> None:
    patches = list(json.loads((ROOT / "tools/edits.json").read_text()))
    if gaps := proofs.gaps(folder, patches):
        sys.exit("\n".join([*gaps, "Mend each test, or mark it `guards_against_harm`."]))
    print("Each patch's tests fail without it.", flush=True)


def test_the_rest(whole_releases: list[str]) -> None:
    test_without_torch_npu()
    releases = list(dict.fromkeys(CI_RELEASES + whole_releases))
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as evidence:
        exchange = f"--exchange={files}"
        options = exchange, f"--proofs={evidence}"
        test_the_rest_of_the_usual_release(*options)
        for turn, release in enumerate(releases[1:]):
            share = [] if release in whole_releases else [f"--turn={turn}"]
            test_another_release(release, *options, *share)
        for release in releases[:-1]:  # These have yet to read what the later ones wrote.
            python = environments.with_torch_npu(release)
            simulate(python, "-m", "pytest", "-q", exchange, "tests/device/test_exchange.py")
        check_proofs(Path(evidence))


def test_installs_and_examples(releases: list[str]) -> None:
    for release in releases or [NEWEST_RELEASE]:
        python = with_jobs(release)
        tools = plain("tools", *TOOLS)
        run(tools, "-m", "pytest", "-q", "-n2", "tests/installs", UNDER_TEST=str(python))
        run(python, "-m", "npu_compat", "simulate", python, "examples/distilgpt2.py")
        simulate(python, "benchmarks/run.py", "--quick")


def test_on_arm() -> None:
    python = arm.with_project()
    path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    pytest = ["-m", "pytest", "-q", "--noconftest", "--disable-warnings", "tests/arm"]
    simulate(python, *pytest, PATH=path, NPU_COMPAT_SIM_KERNELS="1")


def benchmark(releases: list[str]) -> None:
    for release in releases or [USUAL_RELEASE]:
        simulate(with_jobs(release), "benchmarks/run.py")


#: Each takes a list of releases.
COMMANDS = {
    "verify": (verify, f"run `verify --simulate` on the releases, or on {USUAL_RELEASE}"),
    "test": (test, f"lint, types and the quicker tests, on the releases or on {USUAL_RELEASE}"),
    "test-the-rest": (test_the_rest, "the other tests: on CI's four releases, and whole on these"),
    "installs": (test_installs_and_examples, "test each way to install, and run the examples"),
    "benchmark": (benchmark, "run the benchmark on the simulator"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    commands.add_parser("lint", help="check style and types, in seconds")
    commands.add_parser("arm", help="test the operators on emulated aarch64")
    patch = commands.add_parser("patch", help=f"test one patch on the releases, or {USUAL_RELEASE}")
    patch.add_argument("name", metavar="NAME")
    patch.add_argument("releases", nargs="*", metavar="RELEASE")
    jobs = commands.add_parser("frameworks", help="run vLLM, DeepSpeed and others against the CPU")
    jobs.add_argument("names", nargs="*", metavar="NAME", help="such as vllm; default: all")
    jobs.add_argument("--quick", action="store_true", help="only the cases that CI runs, patched")
    for name, (_, job) in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=job)
        command.add_argument("releases", nargs="*", metavar="RELEASE")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    try:
        if arguments.command == "lint":
            lint()
        elif arguments.command == "arm":
            test_on_arm()
        elif arguments.command == "patch":
            test_patch(arguments.name, arguments.releases)
        elif arguments.command == "frameworks":
            frameworks.main(arguments.names, arguments.quick)
        else:
            function, _ = COMMANDS[arguments.command]
            function(arguments.releases)
    except subprocess.CalledProcessError as error:
        print(f"Failed: {' '.join(error.cmd)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
