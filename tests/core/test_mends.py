"""The tables of mends, as they are read without torch."""

import json
from types import SimpleNamespace

import generate
import outcomes
import pytest

from npu_compat.conditions import ALWAYS, NEVER, Call, Given, OneOf, Operand
from npu_compat.helpers import chips

ROWS = [(patch, row) for patch, table in outcomes.TABLES.items() for row in table.rows]


def test_each_row_says_what_it_does_and_is_gated_by_its_own_patchs_reproducer():
    assert [row.operators for _, row in ROWS if not row.summary.endswith(".")] == []
    gated = [(patch, row.shown_by) for patch, row in ROWS if row.shown_by]
    assert gated and all(it in outcomes.PATCHES[patch].reproducers for patch, it in gated)


def test_an_operator_that_may_be_missing_is_taken_over_on_some_release():
    taken = json.loads(generate.EDITS.read_text())
    # One that lacks a kernel on only a few releases may have one on all of those that are mapped.
    rows = [(patch, row) for patch, row in ROWS if row.with_kernel is not False]
    optional = {(patch, it) for patch, row in rows for it in row.operators if it.endswith("?")}
    assert optional and [it for patch, it in optional if it[:-1] not in taken[patch]] == []


def test_each_function_that_a_row_stands_for_is_in_the_data():
    chip = chips.read(chips.USUAL)
    atoms = [atom for _, row in ROWS for atom in row.when.atoms()]
    functions = {name for atom in atoms for name in getattr(atom, "functions", ())}
    assert len(functions) > 300 and functions <= {*chip.operators, *chip.collectives}


@pytest.mark.parametrize(
    ("chip", "refused"), [("910B", ["float64"]), ("910A", ["bfloat16"]), ("950", [])]
)
def test_a_refusal_is_the_chips_own(chip, refused):
    def is_taken(dtype):
        on_the_npu = {
            "device": SimpleNamespace(type="npu"),
            "layout": "strided",
            "is_nested": False,
        }
        matrix = SimpleNamespace(dtype=dtype, ndim=2, **on_the_npu)
        rows = [row for _, row in ROWS if "aten::mm" in row.operators]
        conditions = [row.condition_for("aten::mm", chips.read(chip)) for row in rows]
        return any(it.holds(Call({"self": matrix, "mat2": matrix})) for it in conditions)

    assert [dtype for dtype in ("float32", "float64", "bfloat16") if is_taken(dtype)] == refused


def test_conditions_are_simplified_and_read_as_words():
    given, is_sum = Given("weight"), OneOf("reduce_op", ("sum", "avg"))
    assert (given & NEVER, given | NEVER, given | ALWAYS, ~NEVER) == (NEVER, given, ALWAYS, ALWAYS)
    assert str(~given & (is_sum | Operand("x", "int8", 9, traits="on_npu"))) == (
        "not (`weight` is given) and "
        "(`reduce_op` is sum or avg or `x` is int8, of 9 dimensions or more, on npu)"
    )
    with pytest.raises(ValueError, match="no trait 'on_gpu'"):
        Operand(traits="on_gpu")
