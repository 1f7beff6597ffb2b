"""Which of a simulated job's findings fail it."""

import json
from pathlib import Path

import pytest

from npu_compat import NpuCompatError
from npu_compat.simulator.report._findings import Finding
from npu_compat.simulator.report._policy import Policy

#: As 0.4.0's code writes it, for a /project/job.py whose lines 3 and 4 are these.
OLD_REPORT = Path(__file__).parents[1] / "data/report-0.4.0.json"
PRODUCT, SORT = "doubles @ doubles", "doubles.sort()"


def findings_in(folder, lines, name="job.py"):
    """A refusal for each line that has one."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
    operators = {"@": "aten::matmul", "sort": "aten::sort"}
    return [
        Finding("refused", operator, f"{path}:{number}", 1, "", None, False)
        for number, line in enumerate(lines, start=1)
        for sign, operator in operators.items()
        if sign in line
    ]


def baseline_of(folder, lines, encoding="utf-8"):
    findings = [it.as_json() for it in findings_in(folder, lines)]
    text = json.dumps({"findings": findings, "run": {"root": str(folder)}})
    (folder / "known.json").write_text(text, encoding=encoding)
    return str(folder / "known.json")


@pytest.mark.parametrize(
    ("lines", "name", "new"),
    [
        (["", "", PRODUCT], "job.py", []),
        ([f"y = {PRODUCT}"], "job.py", []),
        (["a @ b", PRODUCT], "job.py", ["a @ b"]),
        ([PRODUCT, PRODUCT], "job.py", [PRODUCT]),
        ([SORT], "job.py", [SORT]),
        ([PRODUCT], "other/job.py", [PRODUCT]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_passes_just_what_it_holds_in_any_checkout(tmp_path, lines, name, new, encoding):
    policy = Policy(None, baseline_of(tmp_path / "old", [PRODUCT], encoding), tmp_path / "new")
    failures = policy.failures_among(findings_in(tmp_path / "new", lines, name))
    assert [finding.code for finding in failures] == new


def test_a_line_that_is_still_there_does_not_stand_for_another(tmp_path):
    policy = Policy(None, baseline_of(tmp_path / "old", [PRODUCT]), tmp_path / "new")
    _, other = findings_in(tmp_path / "new", [PRODUCT, "a @ b"])
    assert policy.failures_among([other]) == [other]


def test_a_report_of_an_earlier_release_is_a_baseline(tmp_path):
    findings = findings_in(tmp_path, ["", SORT, PRODUCT, "a @ b"])
    assert Policy(None, str(OLD_REPORT), tmp_path).failures_among(findings) == findings[2:]


@pytest.mark.parametrize(
    ("kinds", "failing"),
    [
        (None, ["refused", "differs"]),
        ("None", []),
        ("CPU_fallback, cuda", ["cuda", "cpu-fallback"]),
    ],
)
def test_the_kinds_that_fail(tmp_path, kinds, failing):
    findings = [
        Finding(kind, "aten::mm", "<string>:1", 1, "", None, raised)
        for kind in ("refused", "differs", "cuda", "cpu-fallback")
        for raised in (False, True)
    ]
    assert [it.kind for it in Policy(kinds, None, tmp_path).failures_among(findings)] == failing


@pytest.mark.parametrize("kinds", ["", "refuse", "none,cuda"])
def test_an_unknown_kind_is_named(tmp_path, kinds):
    with pytest.raises(NpuCompatError, match="cannot fail on"):
        Policy(kinds, None, tmp_path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"findings": [{}]}', '{"findings": ['])
def test_a_file_that_is_no_report_is_refused(tmp_path, text):
    (tmp_path / "known.json").write_text(text)
    with pytest.raises(NpuCompatError, match="is no report of"):
        Policy(None, str(tmp_path / "known.json"), tmp_path)
