"""The base of the stand-ins for torch's builtins."""

from __future__ import annotations

import wrapt

from npu_compat import Function


class Builtin(wrapt.ObjectProxy):  # type: ignore[misc]
    """It equals the builtin, so tables that were made before the import still find it."""

    def __init__(self, builtin: Function, name: str) -> None:
        super().__init__(builtin)
        self._self_name = name  # wrapt keeps a name with this prefix on the proxy.

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> str:
        return self._self_name

    def __copy__(self) -> Builtin:
        return self

    def __deepcopy__(self, memo: object) -> Builtin:
        return self
