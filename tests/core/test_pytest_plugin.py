SUITE = """
import npu_compat, pytest, sys

def on():
    return [name for name, it in npu_compat.status().items() if it.state == "pending"]

@pytest.fixture
def seen_by_fixture():
    return on()

@pytest.mark.npu_compat("x.extra", ["x.always"])
def test_marked(seen_by_fixture):
    assert on() == seen_by_fixture == ["x.always", "x.extra"]

forced = pytest.mark.npu_compat("x.old", force=True)

@pytest.mark.parametrize("expected", [pytest.param(["x.old"], marks=forced), []])
def test_one_case_is_marked(expected):
    assert on() == expected and "torch" not in sys.modules
"""


def test_the_marker_lasts_for_one_test(machine):
    machine.install("2.8.0")
    (machine.folder / "test_it.py").write_text(SUITE)
    done = machine.python("-m", "pytest", "--strict-markers", NPU_COMPAT="off")
    assert "3 passed" in done.stdout, done.stdout


def test_simulate_says_what_it_lacks(machine):
    done = machine.python("-m", "pytest", "--npu-simulate")
    assert done.returncode == 4 and "--npu-simulate: torch_npu is not installed" in done.stderr


def test_a_suite_that_does_not_ask_for_it_sees_no_warning(machine):
    (machine.folder / "test_it.py").write_text("def test_it(): pass")
    done = machine.python("-c", "import npu_compat, pytest; pytest.main(['-Werror'])")
    assert "1 passed in" in done.stdout, done.stdout + done.stderr
