import hypothesis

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
