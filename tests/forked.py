"""Runs each test in a fork of a process that has imported torch_npu but not started the device.

So tests may change any global, and a crash or a hang fails one test. A test starts with no patch
on. If it is marked `patch(name)`, it runs with that patch alone, forced on, and again with
every patch that the release needs. With `patch(name, by_itself=True)` it runs once, and turns the
patch on by itself. If it is marked `either_way` and runs alone, it runs once more as on a machine
that cannot build the gate. With `--proofs`, it also runs without the patch; see tools/proofs.py.
If it is marked `with_kernels`, the simulator runs torch_npu's own kernels for it.
"""

import importlib
import os
import sys
import traceback
from unittest import mock

import proofs
import pytest

import npu_compat
from npu_compat import simulator
from npu_compat._core import catalogue
from npu_compat._verify import isolate, worker

for name in [name for name in os.environ if name.startswith("NPU_COMPAT")]:
    del os.environ[name]
os.environ["NPU_COMPAT_SIM_DEVICES"] = "4"  # Some releases count them as they are imported.
os.environ["NPU_COMPAT_SIM_STRICT"] = "1"
with mock.patch.dict(os.environ, NPU_COMPAT="off"):
    import torch
    import torch._dynamo  # Imported here, or each fork would spend seconds on it.
    import torch_npu  # noqa: F401

    from npu_compat._core.takeover import gate

if not simulator.is_running():
    raise pytest.UsageError("run these tests under `npu-compat simulate`")
worker.prepare_for_forks()
gate.library()
torch.set_num_threads(1)
# torch rebuilds its pool after a fork, and aborts if two of autograd's threads do so at once.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
pytest.register_assert_rewrite("support", "operator_cases", "families", "ranks", "routes")

WITHOUT = "without"
WITHOUT_THE_GATE = "all-without-the-gate"
#: Some faults are hangs, and a run without the patch need not wait long for those.
SECONDS_WITHOUT = 60


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("patch")
    if not marker:
        return
    if marker.kwargs.get("by_itself"):
        variants = [""]
    elif metafunc.config.getoption("--together"):
        variants = ["all"]
    else:
        variants = [marker.args[0], "all"]
    if metafunc.definition.get_closest_marker("either_way") and len(variants) > 1:
        variants.append(WITHOUT_THE_GATE)
    is_guard = metafunc.definition.get_closest_marker("guards_against_harm")
    if metafunc.config.getoption("--proofs") and not is_guard:
        variants.append(WITHOUT)
    metafunc.parametrize("patches", variants, indirect=True)


@pytest.fixture(autouse=True)
def patches(request):
    return getattr(request, "param", [])


def disable(name):
    """Keep a patch from doing anything, even where a test applies it or starts another Python."""
    patches = catalogue.everything()
    patches[name] = patches[name]._replace(edits=tuple, edits_after={}, mends=None, on_import={})
    os.environ["DISABLED_PATCH"] = name


def outcome(test, seconds, disabled=None):
    def run():
        try:
            if test.get_closest_marker("with_kernels"):
                simulator.run_kernels()
            if disabled:
                disable(disabled)
            else:
                names = test.funcargs["patches"]
                if names == WITHOUT_THE_GATE:
                    importlib.import_module("support").go_without_the_gate()
                    names = "all"
                npu_compat.apply(names, force=names != "all")
            test.obj(**{name: test.funcargs[name] for name in test._fixtureinfo.argnames})
        except BaseException:
            return traceback.format_exc()
        finally:
            sys.stdout.flush()
        return "ok"

    return isolate.outcome(run, seconds)


def run_without_the_patch(test):
    patch = test.get_closest_marker("patch").args[0]
    proof = proofs.Proof(
        test.config.getoption("--proofs"), patch, test.path.name, test.originalname
    )
    if proof.is_made():
        pytest.skip("another case or release has shown that it fails without the patch")
    proof.ask_for()
    if outcome(test, SECONDS_WITHOUT, disabled=patch) == "ok":
        pytest.skip("this case passes without the patch on this release")
    proof.make()
    pytest.xfail("it fails without the patch")


def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.funcargs["patches"] == WITHOUT:
        run_without_the_patch(pyfuncitem)
    result = outcome(pyfuncitem, pyfuncitem.config.getoption("--seconds"))
    if result != "ok":
        pytest.fail(result, pytrace=False)
    return True
