"""Environment variables as people type them."""

import os


def read(name: str) -> str:
    """The value without the quotes and line ends that env files leave on it; "" if unset."""
    return os.environ.get(name, "").strip().strip("\"'").strip()
