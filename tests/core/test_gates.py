import outcomes
import pytest
from npu_compat._releases import KNOWN

from npu_compat._core import catalogue

PATCHES = list(catalogue.built_in().values())

RECORDED = outcomes.read()


def needed(release):
    return {patch.name for patch in PATCHES if patch.affects(release)}


@pytest.mark.parametrize("release", KNOWN)
def test_the_gates_are_the_recorded_faults(release):
    assert needed(release) == outcomes.faults(RECORDED)[release]


@pytest.mark.parametrize("release", RECORDED)
def test_each_fault_is_recorded_as_gone_with_todays_patches(release):
    assert outcomes.is_current(RECORDED[release]), "run tools/survey.py"
    patched = [row[mode] for row in RECORDED[release] for mode in ("with", "together")]
    assert not any(map(outcomes.is_failure, patched))


def test_the_generated_files_are_up_to_date():
    for path, text in outcomes.generated(RECORDED).items():
        assert path.read_text(encoding="utf-8") == text, "run tools/survey.py"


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


@pytest.mark.parametrize("release", ["2.2.0", "2.9.2", "3.0.0", "main"])
def test_nothing_is_known_of_other_lines(release):
    assert {patch.affects(release) for patch in PATCHES} == {None}
