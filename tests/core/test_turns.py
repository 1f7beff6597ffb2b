from pathlib import Path
from types import SimpleNamespace

import proofs
import pytest
import turns

EVERY_TURN = list(range(turns.COUNT))


def turns_of(name, *marks, evidence=None):
    test = SimpleNamespace(
        nodeid=f"tests/device/test_save.py::{name}",
        path=Path("tests/device/test_save.py"),
        originalname=name,
        get_closest_marker={mark.name: mark for mark in marks}.get,
    )
    return [turn for turn in EVERY_TURN if turns.falls_to(test, turn, evidence)]


def test_each_case_has_one_turn_and_each_turn_has_some():
    found = {tuple(turns_of(f"test_it[{number}]")) for number in range(30)}
    assert found == {(turn,) for turn in EVERY_TURN}


@pytest.mark.parametrize("mark", [pytest.mark.on_every_turn, pytest.mark.skipif(False, reason="")])
def test_one_that_depends_on_the_release_has_every_turn(mark):
    assert turns_of("test_it", mark) == EVERY_TURN


def test_a_patchs_test_has_every_turn_until_it_has_failed_without_the_patch(tmp_path):
    patch, guard = pytest.mark.patch("save"), pytest.mark.guards_against_harm
    assert turns_of("test_it", patch, evidence=tmp_path) == EVERY_TURN
    assert len(turns_of("test_it", patch, guard, evidence=tmp_path)) == 1
    proofs.Proof(tmp_path, "save", "test_save.py", "test_it").make()
    assert len(turns_of("test_it", patch, evidence=tmp_path)) == 1
