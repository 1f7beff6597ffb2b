"""What a simulator hears of the patches. On a real NPU, these lists stay empty."""

from __future__ import annotations

from collections.abc import Callable

#: Each is called when a patch has taken over a kernel, or given one back.
of_kernels: list[Callable[[], object]] = []
#: Each is given a patch's name and an operator's, as a call is sent through the CPU.
of_detours: list[Callable[[str, str], object]] = []
#: Each is given what a patch has run in a way that a chip may not, and the reason.
of_unchecked: list[Callable[[str, str], object]] = []
