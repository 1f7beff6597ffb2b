"""What `explain` makes of the messages of CANN, HCCL and torch_npu."""

import csv
import json
import re
import tracemalloc
from pathlib import Path

import pytest

from npu_compat._core import catalogue
from npu_compat._diagnose import causes, logs, messages, versions

#: Lines from public reports, each with a pattern for what good advice says.
with (Path(__file__).parents[1] / "data/errors.csv").open(encoding="utf-8") as file:
    SAMPLES = list(csv.reader(file))[1:]


def diagnose(log):
    pieces = (log[start : start + logs.CHUNK] for start in range(0, len(log), logs.CHUNK))
    return causes.diagnose(pieces, catalogue.built_in())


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
    assert names(vague + "more\n" * 2000 + gap) == ["kernel-fault", "simulator-gap"]


@pytest.mark.parametrize("cut", [1, 30, 70, 100, 6050, 24050])
def test_an_error_may_straddle_two_reads(cut):
    error = "RuntimeError: call aclnnMm failed\nEZ1001: self not implemented for DT_DOUBLE, x\n"
    (cause,), _ = diagnose("\n" * (logs.CHUNK - cut) + error + "\n" * 30000)
    assert (cause.operator, cause.message) == ("aclnnMm", error.splitlines()[1])


@pytest.mark.parametrize(
    ("torch_npu", "cann", "remedy"),
    [
        ("2.7.1", "8.3.RC2", None),
        ("2.7.1", "8.2.RC1", None),
        ("2.7.1.post2", "9.1.0", None),
        ("2.7.1.post8", "8.5.0", None),
        ("2.7.1.post8", "8.3.RC1", "install torch_npu==2.7.1, or CANN 9.1.0"),
        ("2.7.1+git1", "8.5.0", "install torch_npu==2.7.1.post2, or CANN 8.3.RC1"),
        ("2.7.1", "12.0.0", None),
        ("2.10.0", "9.0.0", None),
        ("2.7.1.post6", "8.3.RC1", None),
        ("2.13.0", "8.3.RC1", "install CANN 9.1.0, or torch_npu==2.8.0 with the torch of its line"),
        ("2.5.1", "6.3.RC2", "install CANN 8.1.RC1"),
    ],
)
def test_published_pairs(torch_npu, cann, remedy):
    found = [problem.remedy for problem in versions.pair_problems(torch_npu, cann)]
    assert found == ([remedy] if remedy else [])


PREFIXES = {
    "[rank{}]: ": 5,
    "[default{}]:": 5,
    "[default1]:[rank{}]: ": 5,
    "(VllmWorker rank={} pid=9) ": 5,
    "(Worker_TP{} pid=9) ERROR ": 5,
    " {}: ": 5,
    "0: [rank{}]: ": 5,
    "[1,{}]<stderr>:": 5,
    "node-7: [rank{}]: ": 5,
    "node{}: ": None,
    "10.0.0.{}: ": None,
    "2026-03-01T10:00:0{}.1Z stderr F ": None,
    "trainer-{}  | ": None,
    "[pod/job-{}/main] ": None,
    '{{"log":"': None,
}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_first_error_and_its_rank_are_found_behind_each_prefix(prefix):
    log = traceback("KeyError: 'labels'", prefix.format(5)) + timeout(prefix.format(0))
    first = diagnose(log).causes[0]
    assert (first.name, first.rank) == ("first-error", PREFIXES[prefix])


def test_the_global_rank_may_be_in_a_line_nearby():
    error = "RuntimeError: NPU out of memory.\n[ERROR] (PID:1, Device:3, RankID:11) ERR00006"
    assert diagnose(traceback(error, "[default3]:")).causes[0].rank == 11


OUT_OF_MEMORY = "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "0: "])
@pytest.mark.parametrize("steps", [5, 5000])
@pytest.mark.parametrize(
    "survived",
    [
        "OSError: image file is truncated, skipping sample 12\n",
        traceback("OSError: image file is truncated"),
        "Exception ignored in: <function close>\n" + traceback("OSError: it is closed"),
        traceback(OUT_OF_MEMORY),
    ],
)
def test_an_error_that_was_survived_is_not_the_first(prefix, steps, survived):
    lines = [*survived.splitlines(), *["step 1: loss 2.0"] * steps]
    log = "".join(f"{prefix}{line}\n" for line in lines) + traceback("KeyError: 'labels'", prefix)
    first, *others = diagnose(log + timeout("[rank1]: ")).causes
    assert first.message == f"{prefix}KeyError: 'labels'"
    assert [it.name for it in others if it.survived] == ["out-of-memory"] * ("NPU" in survived)


def test_an_error_that_was_once_survived_may_still_end_the_job():
    log = traceback(OUT_OF_MEMORY) + "step\n" * 5000 + traceback(OUT_OF_MEMORY.replace("2.", "3."))
    (cause,) = diagnose(log).causes
    assert "3.00 GiB" in cause.message and not cause.survived


def test_what_other_ranks_print_or_a_dying_one_flushes_is_no_survival():
    for prefix, progress in ("", "step 9\n" * 100), ("3: ", "4: step 9\n" * 5000):
        log = traceback("KeyError: 'labels'", prefix) + progress + timeout(prefix.replace("3", "4"))
        assert names(log) == ["first-error", "collective-timeout"]


FAILED = "RuntimeError: NPU function error: call aclnnFoo failed, error code is 561002\n"
REASON = "the number of experts must divide by the number of ranks"


@pytest.mark.parametrize(
    "log",
    [
        f"{FAILED}EZ9999: Inner Error!\nEZ9999[PID: 1] 2026-01-01-10:00:00.1 (EZ9999):  {REASON}",
        f"{FAILED}EZ9999: Inner Error!\nEZ9999: [PID: 1] 2026-01-01-10:00:00.1 {REASON}[FUNC:F]",
        f"{FAILED}[PID: 1] 2026-01-01 Some_New_Error(EQ4242): {REASON}",
        f"EZ9999  {REASON}\nRuntimeError: The Inner error is reported as above.",
        f"EQ4242: {REASON}",
        f"[ERROR] OP(7,python):2026-01-01-10:00:00.1 [tiling.cc:9]7 {REASON}",
        f"RuntimeError: HCCL function error: HcclAllReduce, error code is 4\nEI9999: {REASON}",
    ],
)
@pytest.mark.parametrize("prefix", ["", "(Worker_TP2 pid=9) "])
def test_a_reason_that_the_log_gives_is_quoted_first(log, prefix):
    (cause,) = diagnose(traceback(log, prefix)).causes
    assert cause.name == "stated-cause" and REASON in cause.message


def test_a_known_code_is_quoted_by_its_reason_and_not_by_another_ranks():
    log = f"[rank1]: {FAILED.replace('561002', '161002')}[rank2]: EZ1001: it is of another rank\n"
    (cause,) = diagnose(f"{log}[rank1]: AclNN_Parameter_Error(EZ1001): {REASON}").causes
    assert (cause.name, cause.rank) == ("bad-argument", 1) and REASON in cause.message


@pytest.mark.parametrize(
    ("error", "fact"),
    [
        (
            "module 'torch_npu' has no attribute 'npu_top_k_top_p'",
            r"torch_npu: 2\.1\.0\.post13 to 2\.1\.0\.post17, 2\.5\.1\.post1 to",
        ),
        ("'_OpNamespace' 'npu' object has no attribute 'npu_top_k_top_p'", r"2\.5\.1\.post1 to"),
        ("module 'torch_npu.npu' has no attribute 'NPUGraph'", "is in these releases"),
        ("cannot import name 'npu_rms_nrom' from 'torch_npu'", "No release"),
        ("module 'torch_npu' has no attribute 'npu'", "Every release"),
    ],
)
def test_a_missing_attribute_is_looked_up(error, fact):
    (cause,) = diagnose(traceback(f"AttributeError: {error}")).causes
    assert cause.name == "missing-attribute" and re.search(fact, cause.meaning)


def test_memory_does_not_grow_with_the_log():
    def peak(pieces):
        text = ("".join(f"step E{n:X}{i:04} ValueError\n" for i in range(4000)) for n in pieces)
        tracemalloc.start()
        causes.diagnose(text, {})
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(range(12)) < 1.5 * peak(range(3))
