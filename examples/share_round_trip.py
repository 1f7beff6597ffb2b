"""Turn an NPU tensor into text, and get it back on the NPU in this process and in another.

Nothing here calls npu-compat: having it installed is enough. Without an NPU, run
`npu-compat simulate python examples/share_round_trip.py`.
"""

import base64
import io
from multiprocessing.reduction import ForkingPickler

import torch
import torch_npu  # noqa: F401


def to_text(tensor: torch.Tensor) -> str:
    buffer = io.BytesIO()
    ForkingPickler(buffer).dump(tensor)
    return base64.b64encode(buffer.getvalue()).decode()


def show(where: str, text: str) -> None:
    tensor = ForkingPickler.loads(base64.b64decode(text))  # A pickler has no `load` method.
    print(f"{where}: {tensor.cpu().tolist()} on {tensor.device}", flush=True)


if __name__ == "__main__":
    # Where the release has IPC the text is a handle, so keep the tensor until it is loaded.
    weights = torch.arange(4.0).npu()
    show("this process", to_text(weights))
    context = torch.multiprocessing.get_context("spawn")
    child = context.Process(target=show, args=("another process", to_text(weights)))
    child.start()
    child.join()
    raise SystemExit(child.exitcode)
