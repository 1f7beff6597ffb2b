import contextlib
import copy
import io
import logging
import os
import pickle

import pytest
import torch
from support import matrix, python, saved

import npu_compat
from npu_compat._verify import isolate

LOGS_VARIABLES = "torch_npu" in os.getenv.__code__.co_filename


@pytest.mark.patch("logs")
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_variables_are_logged_only_on_request(is_asked_for):
    logging.basicConfig(stream=(log := io.StringIO()), level=logging.DEBUG, force=True)
    if is_asked_for:
        logging.getLogger("torch_npu.env").setLevel(logging.INFO)
    os.environ.update(FIRST="secret", SECOND="secret")
    assert os.getenv("FIRST") == os.environ.get("SECOND") == "secret"
    assert log.getvalue().count("secret") == 2 * (is_asked_for and LOGS_VARIABLES)


def printed(function):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        function()
    return output.getvalue()


@pytest.mark.patch("logs")
def test_pickling_is_silent_and_a_real_legacy_file_is_as_before():
    def legacy():
        torch.load(saved(matrix(), _use_new_zipfile_serialization=False), weights_only=False)

    unpatched = isolate.outcome(lambda: npu_compat.revert() and f"> {printed(legacy)}", 60)
    assert printed(lambda: pickle.loads(pickle.dumps(matrix()))) == ""
    assert f"> {printed(legacy)}" == unpatched


@pytest.mark.patch("logs", by_itself=True)
def test_an_uncaught_exception_leaves_standard_output_to_the_program():
    code = "import torch, torch_npu; print('results'); 1 / 0"
    done = python(code, check=False, NPU_COMPAT="logs")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "results")
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.patch("logs")
def test_a_deep_copy_of_the_environment_answers_for_itself():
    os.environ["A_SETTING"] = "first"
    variables = copy.deepcopy(os.environ)
    variables["A_SETTING"] = "second"
    assert (variables.get("A_SETTING"), os.environ.get("A_SETTING")) == ("second", "first")
