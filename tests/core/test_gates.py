"""The gates and the docs are those that the declarations and the survey give."""

import generate
import outcomes
import overrides
import pytest

from npu_compat._core.releases import KNOWN

PATCHES = list(outcomes.PATCHES.values())
RECORDED = outcomes.read()
FAULTS = outcomes.faults(RECORDED)


def needed(release):
    return {patch.name for patch in PATCHES if patch.releases(release)}


@pytest.mark.parametrize("release", KNOWN)
def test_the_gates_are_the_recorded_faults(release):
    gates = {patch.name: patch.releases(release) for patch in PATCHES}
    assert gates == {patch.name: FAULTS[release][patch.name] for patch in PATCHES}


@pytest.mark.parametrize("release", RECORDED)
def test_the_records_are_those_of_todays_reproducers(release):
    assert outcomes.stale(RECORDED[release]) == [], "run tools/survey.py"


@pytest.mark.parametrize(
    ("seen", "verdict"),
    [
        (["ok", "ok"], False),
        (["ok", "n/a: needs torch 2.7"], False),
        (["ok", "n/a: needs two devices"], None),
        (["RuntimeError: npu::npu_geglu is not modelled by npu-compat's simulator"], None),
        ([], None),
        (["n/a: needs two devices", "crashed with SIGSEGV"], True),
    ],
)
def test_a_reproducer_that_could_not_run_is_no_proof_of_soundness(seen, verdict):
    assert outcomes.verdict(seen) is verdict


def test_nothing_is_known_of_a_module_that_cannot_be_imported():
    assert outcomes.PATCHES["transfer"].releases("2.12.0rc1") is None


def test_the_generated_files_are_up_to_date():
    for path, text in generate.files().items():
        assert path.read_text(encoding="utf-8") == text, "run tools/generate.py"


@pytest.mark.parametrize(
    ("build", "like"),
    [
        ("2.7.1+cpu", ["2.7.1"]),
        ("2.7.1.dev20250724", ["2.7.1"]),
        ("2.8.0rc1", ["2.8.0"]),
        ("2.9.0.post1+git4c901a4", ["2.9.0", "2.9.0.post2"]),
        ("2.7.1.post7", ["2.7.1.post6", "2.7.1.post8"]),
        ("2.7.1.post99", ["2.7.1.post11"]),
    ],
)
def test_an_unknown_build_gets_what_its_neighbours_need(build, like):
    assert needed(build) == set().union(*map(needed, like))


@pytest.mark.parametrize("release", ["2.1.0", "2.1.0.post3", "2.2.0", "2.9.2", "3.0.0", "main"])
def test_nothing_is_known_of_other_lines(release):
    assert {patch.releases(release) for patch in PATCHES} == {None}


@pytest.mark.parametrize("release", ["2.11.0rc1", "2.12.0rc1"])
def test_these_candidates_lack_what_their_releases_have(release):
    assert "restart" in needed(release) - needed(release.removesuffix("rc1"))


def test_every_override_has_a_verdict_and_every_verdict_an_override():
    listed, verdicts = overrides.read(), overrides.verdicts()
    assert listed.keys() == RECORDED.keys()
    used = {it[:2]: overrides.verdict_of(*it[:2], verdicts) for it in overrides.by_override(listed)}
    assert [name for name, verdict in used.items() if not verdict] == []
    assert [it for it in verdicts if it not in used.values()] == []


def test_a_verdict_names_a_real_patch_or_test():
    tests = (outcomes.ROOT / "tests/device/on_the_cpu.py").read_text()
    for verdict in overrides.verdicts():
        if verdict.kind == "mended":
            assert set(verdict.detail.split(", ")) <= outcomes.PATCHES.keys()
        else:
            assert verdict.kind == "deliberate" or f"def {verdict.detail}(" in tests
