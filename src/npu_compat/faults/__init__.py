"""The faults that are confirmed in torch_npu's kernels. docs/faults.md is written from them.

Each is a reproducer. A patch that mends one lists it among its own.
"""

from __future__ import annotations

from . import errors, forms, gradients, values
from ._declaration import Fault

#: By the heading that they have in the docs.
BY_KIND: dict[str, list[Fault]] = {
    heading: [it for it in vars(module).values() if isinstance(it, Fault)]
    for heading, module in {
        "Wrong gradients": gradients,
        "Wrong values": values,
        "Wrong shapes and dtypes": forms,
        "Errors": errors,
    }.items()
}
ALL = [fault for faults in BY_KIND.values() for fault in faults]
