"""The faults that `share` mends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npu_compat.helpers import samples, torch


def _round_trip(obj: Any) -> Any:
    pickler = torch.multiprocessing.reducer.ForkingPickler
    return pickler.loads(pickler.dumps(obj))


def _receive(connection: Any) -> None:
    try:
        connection.send(samples.describe(connection.recv()))
    except Exception as error:
        connection.send(error)


def _expect_to_arrive(make: Callable[[], Any]) -> None:
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=_receive, args=(theirs,))
    receiver.start()  # Before the device starts, which a fork does not survive.
    theirs.close()
    try:
        tensor = make()
        ours.send(tensor)
        answer = ours.recv()
    except EOFError:
        raise AssertionError("the receiver crashed") from None
    finally:
        receiver.kill()
    if isinstance(answer, Exception):
        raise answer
    samples.expect_same(answer, tensor)


def to_another_process() -> None:
    _expect_to_arrive(lambda: samples.matrix().npu())


def private_format() -> None:
    _expect_to_arrive(lambda: samples.fractal(samples.matrix(33, 40)))


def within_one_process() -> None:
    tensor = samples.matrix().npu()
    samples.expect_same(_round_trip(tensor), tensor)


def sparse_cpu_tensor() -> None:
    reductions = torch.multiprocessing.reductions
    samples.need(hasattr(reductions, "reduce_sparse_tensor"), "a torch that shares sparse tensors")
    samples.expect_same(_round_trip(torch.eye(3).to_sparse()).to_dense(), torch.eye(3))


def share_memory_of_a_module() -> None:
    module = torch.nn.Linear(2, 2).npu()
    address = module.weight.data_ptr()
    samples.expect(module.share_memory().weight.data_ptr() == address, "the weight moved")


ALL = (
    to_another_process,
    private_format,
    within_one_process,
    sparse_cpu_tensor,
    share_memory_of_a_module,
)
