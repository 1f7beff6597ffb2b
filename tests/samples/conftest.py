from forked import patches, pytest_generate_tests, pytest_pyfunc_call  # noqa: F401
