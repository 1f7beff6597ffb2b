"""The versions of installed packages, found without importing them."""

from .._core.installed import required_version_of, version_of

__all__ = ["required_version_of", "version_of"]
