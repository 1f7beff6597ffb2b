import proofs


def test_a_test_or_a_patch_without_a_failure_is_a_gap(tmp_path):
    proved = proofs.Proof(tmp_path, "share", "test_share.py", "test_proved")
    unproved = proofs.Proof(tmp_path, "save", "test_save.py", "test_unproved")
    proved.ask_for()
    proved.make()
    unproved.ask_for()
    assert (proved.is_made(), unproved.is_made()) == (True, False)
    assert proofs.gaps(tmp_path, ["share", "save"]) == [
        "save test_save.py::test_unproved passes without the patch",
        "no test fails without save",
    ]
