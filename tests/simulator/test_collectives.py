import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, outcomes
from support import findings_during, lenient


def own(rank, size=2):
    return torch.arange(size).float().npu() + rank + 1


def blank(*sizes):
    return [torch.zeros(size).npu() for size in sizes]


def reductions(rank):
    seen = {}
    for name in "SUM", "PRODUCT", "MAX", "MIN", "AVG":
        dist.all_reduce(x := own(rank), getattr(dist.ReduceOp, name))
        seen[name] = x.tolist()
    assert seen == {"SUM": [6, 9], "PRODUCT": [6, 24], "MAX": [3, 4], "MIN": [1, 2], "AVG": [2, 3]}
    for dtype in torch.float16, torch.bfloat16, torch.int64, torch.int8:
        dist.all_reduce(x := own(rank).to(dtype))
        assert x.tolist() == [6, 9]
    dist.all_reduce(large := torch.ones(3 << 20).npu())
    assert large.eq(3).all()
    dist.reduce(x := own(rank), dst=1)
    assert rank != 1 or x.tolist() == [6, 9]
    dist.reduce_scatter_tensor(x := blank(1)[0], own(rank, 3))
    assert x.tolist() == [6 + 3 * rank]
    dist.reduce_scatter(x := blank(rank + 1)[0], [own(rank, size) for size in (1, 2, 3)])
    assert x.tolist() == [6, 9, 12][: rank + 1]


def gathers(rank):
    dist.broadcast(x := own(rank), src=2)
    assert x.tolist() == [3, 4]
    dist.all_gather_into_tensor(x := blank(6)[0], own(rank))
    assert x.tolist() == [1, 2, 2, 3, 3, 4]
    dist.all_gather(parts := blank(1, 2, 3), own(rank, rank + 1))
    assert [it.tolist() for it in parts] == [[1], [2, 3], [3, 4, 5]]
    dist.gather(own(rank), parts := blank(2, 2, 2) if rank == 1 else None, dst=1)
    assert rank != 1 or [it.tolist() for it in parts] == [[1, 2], [2, 3], [3, 4]]
    dist.scatter(x := blank(2)[0], [own(5 * it) for it in range(3)] if rank == 0 else None)
    assert x.tolist() == [5 * rank + 1, 5 * rank + 2]
    dist.all_gather_object(objects := [None] * 3, "x" * rank)
    assert objects == ["", "x", "xx"]


def all_to_all(rank):
    dist.all_to_all_single(x := blank(3)[0], own(10 * rank, 3))
    assert x.tolist() == [rank + 1, rank + 11, rank + 21]
    dist.all_to_all_single(x := blank(3 * rank)[0], own(10 * rank, 3), [rank] * 3, [0, 1, 2])
    assert x.tolist() == [[], [1, 11, 21], [2, 3, 12, 13, 22, 23]][rank]
    dist.all_to_all(parts := blank(1, 2, 3), [own(rank, rank + 1)] * 3)
    assert [it.tolist() for it in parts] == [[1], [2, 3], [3, 4, 5]]


def point_to_point(rank):
    x = blank(2)[0]
    ring = [
        dist.P2POp(dist.irecv, x, (rank - 1) % 3),
        dist.P2POp(dist.isend, own(rank), (rank + 1) % 3),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert x[0].item() == (rank - 1) % 3 + 1
    if rank == 0:
        dist.send(own(7), dst=2)
    if rank == 2:
        dist.recv(x, src=0)
        assert x.tolist() == [8, 9]


def subgroups(rank):
    group = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(x := own(rank), group=group)
        assert x.tolist() == [4, 6]
    dist.barrier()


def a_rank_that_waits_elsewhere_still_takes_part(rank):
    on_host = dist.new_group(backend="gloo")
    dist.all_reduce(x := own(rank))
    assert rank or x.tolist() == [6, 9]
    dist.barrier(on_host)


def a_result_that_is_not_waited_for_is_stale(rank):
    on_host = dist.new_group(backend="gloo")
    dist.barrier()
    x = own(rank)
    if rank:
        dist.barrier(on_host)
    work = dist.all_reduce(x, async_op=True)
    if not rank:
        assert x.tolist() == [1, 2]
        dist.barrier(on_host)
    work.wait()
    assert x.tolist() == [6, 9]


CASES = [reductions, gathers, all_to_all, point_to_point, subgroups]
CASES += [a_rank_that_waits_elsewhere_still_takes_part, a_result_that_is_not_waited_for_is_stale]


@pytest.mark.parametrize("case", CASES)
def test_on_three_ranks(case):
    assert on_ranks(3, case) == [None] * 3


def test_a_rank_that_dies_fails_its_peers_and_leaves_nothing(tmp_path):
    def work(rank):
        os.environ["TMPDIR"] = str(tmp_path)
        dist.all_reduce(x := own(rank))
        x.tolist()
        assert "/dev/shm" not in open("/proc/self/maps").read()  # noqa: SIM115
        if rank == 1:
            if not os.fork():  # As a DataLoader's worker, which outlives its parent for a while.
                time.sleep(600)
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(x)
        torch.npu.synchronize()

    first, dead, last = (error for _, error in outcomes(3, work))
    assert dead is None and "is gone" in first and "is gone" in last
    assert not list(tmp_path.iterdir())


def test_collectives_that_do_not_match_are_an_error():
    answers = outcomes(2, lambda rank: dist.all_reduce(own(rank, rank + 1)))
    assert all("HCCL: rank" in error for _, error in answers)


def test_a_reduction_that_hccl_lacks():
    def multiply(rank):
        with lenient(), findings_during() as found:
            dist.all_reduce(x := own(rank).bfloat16(), dist.ReduceOp.PRODUCT)
        with pytest.raises(RuntimeError, match="prod is not implemented for DT_BF16"):
            dist.all_reduce(own(rank).bfloat16(), dist.ReduceOp.PRODUCT)
        dist.all_reduce(x)
        return x.tolist(), [(each["operator"], each["where"].split(":")[0]) for each in found]

    assert on_ranks(2, multiply) == [([4, 12], [("HcclAllReduce", __file__)])] * 2


def test_sync_batch_norm_is_batch_norm_over_all_ranks():
    batch = torch.randn(6, 3, 4, generator=torch.Generator().manual_seed(0))

    def step(layer, inputs):
        outputs = layer(inputs.requires_grad_())
        outputs.pow(3).sum().backward()
        return [values.detach().cpu() for values in (outputs, inputs.grad, layer.running_var)]

    ranks = on_ranks(2, lambda rank: step(torch.nn.SyncBatchNorm(3).npu(), batch[rank::2].npu()))
    outputs, gradient, variance = step(torch.nn.BatchNorm1d(3), batch.clone())
    for rank, actual in enumerate(ranks):
        expected = [outputs[rank::2], gradient[rank::2], variance]
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
