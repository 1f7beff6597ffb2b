"""What `explain` makes of the messages of CANN, HCCL and torch_npu."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

from npu_compat._core import catalogue
from npu_compat._diagnose import causes, logs, messages, versions

#: Lines from public reports, each with a pattern for what good advice says.
with (Path(__file__).parents[1] / "data/errors.csv").open(encoding="utf-8") as file:
    SAMPLES = list(csv.reader(file))[1:]


def diagnose(log):
    return causes.diagnose(io.BytesIO(log.encode()), catalogue.built_in())


def names(log):
    return [cause.name for cause in diagnose(log).causes]


def traceback(error, prefix="", file="train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 7, in step', "    f()"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *error.splitlines()])


def timeout(prefix):
    error = "RuntimeError: NPU function error: AclrtSynchronizeStream, error code is 507048\n"
    return traceback(error + "EI0002: The wait execution of the Notify register times out.", prefix)


@pytest.mark.parametrize(("line", "pattern"), SAMPLES)
def test_the_advice_for_a_reported_line(machine, line, pattern):
    done = machine.cli("explain", input=line)
    advice = [it for it in done.stdout.splitlines() if not it.startswith("  > ")]
    assert done.returncode == 0 and re.search(pattern, "\n".join(advice))


def test_the_json_keeps_its_fields_and_text_survives_any_terminal(machine):
    log = "[rank2]: 错误 RuntimeError: NPU out of memory."
    report = json.loads(machine.cli("explain", "--json", input=log).stdout)
    assert list(report) == ["npu_compat", "patches", "causes"]
    assert [(it["rank"], it["message"]) for it in report["causes"]] == [(2, log)]
    assert machine.cli("explain", input=log, PYTHONIOENCODING="ascii").returncode == 0


@pytest.mark.parametrize("message", messages.known().values(), ids=lambda it: it.name)
def test_each_entry_is_whole_and_is_the_first_for_its_own_messages(message):
    assert message.meaning and message.next and message.sources
    assert set(message.hides) <= messages.known().keys()
    lines = [text.replace("…", "X") for text in message.texts]
    lines += [f"error code is {it}" if it.isdigit() else f"{it}: x" for it in message.codes]
    assert {names(line)[0] for line in lines} <= {message.name}


ORDINARY = [
    "ValueError: bad batch\n[ERROR] 2026-01-01 (PID:1, Device:0) ERR99999 UNKNOWN application",
    "ModuleNotFoundError: No module named 'triton'",
    "RuntimeError: 0 active drivers ([]). There should only be one.",
    "KeyError: 'dynamic'",
    "RuntimeError: a leaf Variable that requires grad is being used in an in-place operation.",
    "OSError: [Errno 98] Address already in use",
    "AttributeError: `np.float_` was removed in the NumPy 2.0 release.",
    "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
    "torch.OutOfMemoryError: CUDA out of memory.",
    "KeyError: 3\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError:",
    "AssertionError: step 507035 of run 8f2-E30006-a1, at /data/EI0002/x",
]


@pytest.mark.parametrize("error", ORDINARY)
def test_an_ordinary_error_gets_no_advice(error):
    assert diagnose(traceback(error, "[rank1]: ")) == ([], {})


def test_a_patch_is_blamed_only_if_the_traceback_fits():
    error = "ModuleNotFoundError: No module named 'triton'"
    fitting = traceback(error, file="site-packages/torch_npu/_inductor/config.py")
    assert diagnose(fitting).patches == {"compile": ["No module named 'triton'"]}
    long_ago = "torch_npu/_inductor/config.py:3: UserWarning\n" + "step\n" * 2000
    assert diagnose(long_ago + traceback(error)).patches == {}
    assert diagnose("RuntimeError: Cannot re-initialize NPU in forked subprocess.").patches == {}


@pytest.mark.parametrize(
    ("function", "words", "dtype", "is_mended"),
    [
        ("aclnnMatmul", "Tensor self not implemented for DT_DOUBLE", "float64", True),
        ("aclnnAdd", "The self tensor cannot be larger than 8 dimensions.", None, True),
        ("aclnnMatmul", "Tensor self not implemented for DT_FLOAT16", "float16", False),
        ("aclnnSwiGlu", "Tensor x not implemented for DT_DOUBLE", "float64", False),
    ],
)
def test_a_refusal_names_its_operator_and_only_a_setting_that_helps(
    function, words, dtype, is_mended
):
    error = f"RuntimeError: call {function} failed, error code is 161002\n[ERROR] ERR00100\n"
    (cause,), patches = diagnose(traceback(f"{error}AclNN_Parameter_Error(EZ1001): {words}"))
    assert (cause.operator, cause.dtype) == (function, dtype)
    assert ("NPU_COMPAT=+operators" in cause.next, "operators" in patches) == (is_mended,) * 2


def test_a_refusal_of_an_older_chip_is_known_to_be_mended():
    error = "RuntimeError: call aclnnMatmul failed\nTensor self not implemented for DT_BFLOAT16"
    (cause,), _ = diagnose(traceback(error))
    assert cause.dtype == "bfloat16" and "NPU_COMPAT=+operators" in cause.next


FIRST_ERRORS = {
    "out-of-memory": "torch.OutOfMemoryError: NPU out of memory. Tried to allocate 2.00 GiB",
    "first-error": "KeyError: 'labels'",
    "kernel-fault": "RuntimeError: NPU function error: Synchronize, error code is 507035",
    "cann-failed": "RuntimeError: NPU function error: aclrtMemcpy, error code is 507999",
}


@pytest.mark.parametrize("name", FIRST_ERRORS)
@pytest.mark.parametrize("order", [list, reversed], ids=["in time", "file by file"])
def test_the_first_real_error_comes_before_the_timeouts(name, order):
    warning = "Warning: Device do not support double dtype now\n"
    failure = traceback(FIRST_ERRORS[name], "[rank3]: ")
    waits = timeout("[rank0]: ") + traceback("RuntimeError: in clean-up", "[rank0]: ")
    log = warning + "".join(order([failure, waits])) + traceback("errors.ChildFailedError:")
    found = [(cause.name, cause.rank) for cause in diagnose(log).causes]
    assert found == [(name, 3), ("collective-timeout", 0), ("lost-precision", None)]


def test_with_no_ranks_named_only_an_earlier_exception_is_the_cause():
    error = traceback("ValueError: bad batch", "2026-01-01T12:00:00.5Z ")
    assert names(error + timeout("")) == ["first-error", "collective-timeout"]
    assert names((error + timeout("")).replace("\n", "\r"))[0] == "first-error"
    assert names(timeout("") + error) == ["collective-timeout"]


def test_a_vaguer_message_is_left_out_only_beside_the_one_that_says_more():
    vague = "RuntimeError: NPU function error: Synchronize, error code is 507015\n"
    gap = "aclnnFoo is not modelled by npu-compat's simulator\n"
    assert names(vague + gap) == ["simulator-gap"]
    assert names(vague + "step\n" * 2000 + gap) == ["kernel-fault", "simulator-gap"]


@pytest.mark.parametrize("cut", [1, 30, 70, 100, 6050, 24050])
def test_an_error_may_straddle_two_reads(cut):
    error = "RuntimeError: call aclnnMm failed\nEZ1001: self not implemented for DT_DOUBLE, x\n"
    (cause,), _ = diagnose("\n" * (logs.CHUNK - cut) + error + "\n" * 30000)
    assert (cause.operator, cause.message) == ("aclnnMm", error.splitlines()[1])


@pytest.mark.parametrize(
    ("torch_npu", "cann", "remedy"),
    [
        ("2.7.1", "8.3.RC2", None),
        ("2.7.1+git1", "8.5.0", "install torch_npu==2.7.1.post2, or CANN 8.3.RC1"),
        ("2.7.1", "12.0.0", None),
        ("2.10.0", "9.0.0", None),
        ("2.7.1.post6", "8.3.RC1", "install torch_npu==2.7.1, or CANN 9.0.0 or later"),
        ("2.5.1", "6.3.RC2", "install CANN 8.1.RC1"),
    ],
)
def test_published_pairs(torch_npu, cann, remedy):
    found = [problem.remedy for problem in versions.pair_problems(torch_npu, cann)]
    assert found == ([remedy] if remedy else [])


@pytest.mark.parametrize(
    "prefix",
    ["[rank5]: ", "[default5]:", "(VllmWorker rank=5 pid=9) ", "(Worker_TP5 pid=9) ERROR "],
)
def test_the_rank_is_read_from_each_launchers_prefix(prefix):
    log = traceback("KeyError: 'labels'", prefix) + timeout("[rank0]: ")
    first = diagnose(log).causes[0]
    assert (first.name, first.rank) == ("first-error", 5)
