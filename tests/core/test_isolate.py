import os
import signal
import time

import pytest

from npu_compat._verify import isolate


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: "ok", "ok"),
        (lambda: {}["key"], "KeyError: 'key'"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed with SIGKILL"),
        (lambda: os._exit(3), "exited with 3"),
    ],
)
def test_outcome(function, expected):
    assert isolate.outcome(function, 60) == expected


def test_a_hang_is_ended():
    assert isolate.outcome(lambda: time.sleep(600), 0.1) == "hung for 0.1 s"
