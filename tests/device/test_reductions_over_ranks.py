"""The collectives that `operators` mends."""

import threading
import time

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from support import fractal, matrix, needs_torch
from torch.distributed import _functional_collectives as functional

pytestmark = [pytest.mark.patch("operators"), pytest.mark.either_way]
DOUBLE = torch.float64


def reductions(rank):
    def own(dtype, size=2):
        values = torch.arange(size, dtype=DOUBLE) + rank + 1
        return (values / 3 if dtype == DOUBLE else values).to(dtype).to(device)

    device, seen = "npu" if dist.get_backend() == "hccl" else "cpu", []
    for dtype, name in (
        (DOUBLE, "SUM"),
        (DOUBLE, "MAX"),
        (torch.bfloat16, "PRODUCT"),
        (torch.int64, "BOR"),
    ):
        dist.all_reduce(x := own(dtype), getattr(dist.ReduceOp, name), async_op=True).wait()
        seen += x.tolist()
    dist.reduce(x := own(DOUBLE), dst=1)
    if rank == 1:
        seen += x.tolist()
    return seen


def test_reductions_that_hccl_refuses_are_those_of_gloo():
    for ours, gloos in zip(on_ranks(3, reductions), on_ranks(3, reductions, "cpu")):
        assert ours == pytest.approx(gloos, rel=1e-15)


def test_an_average_and_each_kind_of_reduce_scatter():
    def run(rank):
        def own(size):
            return (torch.arange(size, dtype=DOUBLE) + rank + 2**40).npu()

        dist.all_reduce(average := own(1), dist.ReduceOp.AVG)
        dist.reduce_scatter_tensor(whole := own(1), own(2))
        dist.reduce_scatter(uneven := own(rank + 1), [own(1), own(2)])
        return [(average - 2**40).tolist(), (whole - 2**41).tolist(), (uneven - 2**41).tolist()]

    assert on_ranks(2, run) == [[[0.5], [1], [1]], [[0.5], [3], [1, 3]]]


def test_an_average_of_integers_is_rounded_towards_zero():
    def run(rank):
        def own(dtype):
            return torch.tensor([-3 - rank, 3 + rank], dtype=dtype).npu()

        dist.all_reduce(large := own(torch.int64) + 2**60, dist.ReduceOp.AVG)
        dist.all_reduce(small := own(torch.int8), dist.ReduceOp.AVG, async_op=True).wait()
        dist.reduce(at_root := own(torch.int32), 1, dist.ReduceOp.AVG)
        dist.reduce_scatter_tensor(
            part := own(torch.int32)[:1], own(torch.int32), dist.ReduceOp.AVG
        )
        return [(large - 2**60).tolist(), small.tolist(), at_root.tolist(), part.item()]

    assert on_ranks(2, run) == [[[-4, 3], [-3, 3], [-3, 3], part] for part in (-3, 3)]


@pytest.mark.parametrize("is_a_tensor", [False, True])
def test_a_sum_is_multiplied_first(is_a_tensor):
    def run(rank):
        factor = torch.tensor([0.25]).npu() if is_a_tensor else 0.25
        given, part = torch.tensor([4.0, 8.0]).npu() + rank, torch.zeros(1).npu()
        dist.reduce_scatter_tensor(part, given, dist._make_nccl_premul_sum(factor))
        dist.all_reduce(
            total := torch.tensor([4.0 + rank]).npu(), dist._make_nccl_premul_sum(factor)
        )
        return part.item(), total.item()

    assert on_ranks(2, run) == [(2.25, 2.25), (4.25, 2.25)]


@needs_torch("2.7")
def test_fsdp2_divides_its_gradients_by_a_given_number():
    def run(rank):
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.init_device_mesh("npu", (2,))
        model = fully_shard(torch.nn.Linear(2, 2, bias=False).npu(), mesh=mesh)
        model.set_reduce_scatter_divide_factor(8.0)
        model(torch.ones(1, 2).npu()).sum().backward()
        return model.weight.grad.to_local().tolist()

    assert on_ranks(2, run) == [[[0.25, 0.25]]] * 2


def test_callers_in_c_plus_plus_are_mended():
    def run(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).npu().double())
        own = torch.tensor([[rank + 1 / 3]], dtype=DOUBLE).npu()
        model(own).sum().backward()
        largest = functional.all_reduce(own, "max", dist.group.WORLD)
        return [model.module.weight.grad.item(), largest.item()]

    assert on_ranks(2, run) == [pytest.approx([5 / 6, 4 / 3], rel=1e-14)] * 2


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
def test_a_rank_lets_its_other_threads_run_while_it_waits_for_its_peers(dtype):
    def run(rank):
        groups, totals = [dist.new_group(), dist.new_group()], []

        def reduce(which):
            torch.npu.set_device(rank)
            time.sleep(0.5 * (which != rank))  # The ranks reach the groups in opposite orders.
            dist.all_reduce(total := torch.ones(1, dtype=dtype).npu(), group=groups[which])
            totals.append(total.item())

        (side := threading.Thread(target=reduce, args=[1])).start()
        reduce(0)
        side.join()
        return totals

    assert on_ranks(2, run) == [[2, 2]] * 2


def test_a_batch_arrives_whatever_format_each_end_has():
    def exchange(rank):
        def made(values, is_tiled):
            return fractal(values, f"npu:{rank}") if is_tiled else values.to(f"npu:{rank}")

        arrived = []
        for sends_tiles, receives_tiles in (True, True), (True, False), (False, True):
            target, peer = made(matrix(32, 32) * 0, receives_tiles), 1 - rank
            sent = dist.P2POp(dist.isend, made(matrix(32, 32), sends_tiles), peer)
            for work in dist.batch_isend_irecv([sent, dist.P2POp(dist.irecv, target, peer)]):
                work.wait()
            arrived.append(target.cpu().equal(matrix(32, 32)))
        return arrived

    assert on_ranks(2, exchange) == [[True] * 3] * 2
