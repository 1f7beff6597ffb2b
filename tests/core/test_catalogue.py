"""Other packages' patches, and the shape of our own code."""

import graphlib

import outcomes
import pytest

BROKEN = {
    "x.broken = no_such_module:PATCH": "x.broken could not be loaded (ModuleNotFoundError",
    "x.broken = made_up:always": "x.broken could not be loaded (TypeError",
    "x.broken = exits:PATCH": "x.broken could not be loaded (SystemExit",
    "broken = made_up:always": "'broken' is ignored",
    "x.always = exits:PATCH": "x.always is declared twice",
}


@pytest.mark.parametrize("entry", BROKEN)
def test_a_broken_patch_gives_one_warning_and_the_rest_go_on(machine, entry):
    machine.install("2.7.1")
    expected = machine.states()
    (machine.folder / "exits.py").write_text("raise SystemExit")
    (later := machine.folder / "later").mkdir()
    type(machine)(later).add("other", "1", [entry])
    path = {"PYTHONPATH": f"{machine.folder}:{later}"}
    done = machine.cli("lock", **path)
    assert (done.returncode, done.stderr.count("npu-compat: ")) == (0, 1)
    assert BROKEN[entry] in done.stderr
    assert machine.states(**path).items() - expected.items() <= {("x.broken", "failed")}


SOURCE = outcomes.ROOT / "src"
MODULES = [
    ".".join(it.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for it in SOURCE.rglob("*.py")
]
IMPORTS = {name: set(outcomes.imports_of(name)) - {name} for name in MODULES}


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("_core", ["_torch", "patches", "cli", "simulator", "_verify", "checkpoint"]),
        ("patches", ["_core", "cli", "_verify", "checkpoint"]),
        ("checkpoint", ["patches", "cli", "simulator"]),
    ],
)
def test_imports_go_one_way(layer, forbidden):
    inside = [name for name in MODULES if name.startswith(f"npu_compat.{layer}")]
    reached = {f"{it}.".split(".")[1] for name in inside for it in IMPORTS[name]}
    assert inside and not reached & set(forbidden)


def test_the_guide_shows_the_example_that_ci_installs():
    example = (outcomes.ROOT / "examples/acme/acme_patches.py").read_text().split('"""\n\n')[1]
    assert example in (outcomes.ROOT / "docs/writing-a-patch.md").read_text(encoding="utf-8")
