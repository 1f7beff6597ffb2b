"""Runs each test in a fork of a process that has imported torch_npu but not started the device.

So tests may change any global, and a crash or a hang fails one test. A test starts with no patch
on. If it is marked `patch(name)`, it runs with that patch alone, forced on, and again with
every patch that the release needs.
"""

import os
import sys
import traceback
from unittest import mock

import pytest

import npu_compat
from npu_compat import simulator
from npu_compat._verify import isolate

for name in [name for name in os.environ if name.startswith("NPU_COMPAT")]:
    del os.environ[name]
os.environ["NPU_COMPAT_SIM_DEVICES"] = "4"  # Some releases count them as they are imported.
with mock.patch.dict(os.environ, NPU_COMPAT="off"):
    import torch
    import torch._dynamo  # Imported here, or each fork would spend seconds on it.
    import torch_npu  # noqa: F401

if not simulator.is_running():
    raise pytest.UsageError("run these tests under `npu-compat simulate`")
torch.set_num_threads(1)
# torch rebuilds its pool after a fork, and aborts if two of autograd's threads do so at once.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
pytest.register_assert_rewrite("support", "families", "ranks")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("patch"):
        metafunc.parametrize("patches", [marker.args[0], "all"], indirect=True)


@pytest.fixture(autouse=True)
def patches(request):
    return getattr(request, "param", [])


def pytest_pyfunc_call(pyfuncitem):
    def run():
        try:
            patches = pyfuncitem.funcargs["patches"]
            npu_compat.apply(patches, force=patches != "all")
            names = pyfuncitem._fixtureinfo.argnames
            pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
        except BaseException:
            return traceback.format_exc()
        finally:
            sys.stdout.flush()
        return "ok"

    result = isolate.outcome(run, seconds=pyfuncitem.config.getoption("--seconds"))
    if result != "ok":
        pytest.fail(result, pytrace=False)
    return True
