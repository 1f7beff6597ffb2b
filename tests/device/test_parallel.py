import pytest
import torch
from torch.nn.parallel import comm

pytestmark = pytest.mark.patch("parallel")


def test_data_parallel_gives_the_gradients_of_the_whole_batch():
    torch.manual_seed(0)
    model, batch = torch.nn.Linear(4, 3), torch.randn(7, 4)
    expected = torch.autograd.grad(model(batch).square().sum(), [*model.parameters()])
    parallel = torch.nn.DataParallel(model.npu(), [0, 1, 2])
    parallel(batch.npu()).square().sum().backward()
    torch.testing.assert_close([it.grad.cpu() for it in model.parameters()], [*expected])


def placed(tensors):
    return [(str(it.device), it.tolist()) for it in tensors]


def test_each_kind_of_copy():
    whole = torch.arange(3.0).npu()
    parts = comm.scatter(whole, [1, 0], [1, 2])
    assert placed(parts) == [("npu:1", [0]), ("npu:0", [1, 2])]
    assert placed(comm.scatter(whole, out=[it * 0 for it in parts])) == placed(parts)
    gathered = [comm.gather(parts, 0, 1), comm.gather(parts, 0, "cpu")]
    gathered.append(comm.gather(parts, out=whole * 0))
    assert placed(gathered) == [(device, [0, 1, 2]) for device in ("npu:1", "cpu", "npu:0")]
    copies = [*comm.broadcast(whole, [0, 1]), *comm.broadcast(whole, out=[gathered[0] * 0])]
    assert placed(copies) == [(f"npu:{index}", [0, 1, 2]) for index in (0, 1, 1)]
