import hypothesis
import turns

_common = {
    "deadline": None,
    "database": None,
    "report_multiple_bugs": False,
    "suppress_health_check": hypothesis.HealthCheck,
}
hypothesis.settings.register_profile("quick", max_examples=100, derandomize=True, **_common)
hypothesis.settings.register_profile("long", max_examples=3000, **_common)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--seconds", type=float, default=600, help="when a device test counts as hung")
    parser.addoption("--exchange", help="a folder of files that other releases have written")
    parser.addoption("--proofs", help="a folder in which to note the tests that fail unpatched")
    parser.addoption("--all-samples", action="store_true", help="try all of torch's operators")
    parser.addoption("--together", action="store_true", help="test no patch alone, to save time")
    parser.addoption(
        "--apart", action="store_true", help="only the cases that --together leaves out"
    )
    parser.addoption("--patch", help="run only this patch's tests, with that patch alone")
    parser.addoption("--turn", type=int, choices=range(turns.COUNT), help="see tools/turns.py")


def pytest_collection_modifyitems(config, items):
    turn = config.getoption("--turn")

    def is_chosen(test):
        if turn is not None:
            return turns.falls_to(test, turn, config.getoption("--proofs"))
        patches = test.callspec.params.get("patches", "") if hasattr(test, "callspec") else ""
        if config.getoption("--apart"):
            return patches not in ("", "all")
        marker = test.get_closest_marker("patch")
        return marker and marker.args[0] == config.getoption("--patch") and "all" not in patches

    if config.getoption("--patch") or config.getoption("--apart") or turn is not None:
        config.hook.pytest_deselected(items=[test for test in items if not is_chosen(test)])
        items[:] = [test for test in items if is_chosen(test)]
