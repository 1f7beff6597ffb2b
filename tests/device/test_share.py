"""What holds however a tensor travels."""

import io
import os
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller

import pytest
import torch
import torch.multiprocessing as mp
from support import (
    HAS_IPC,
    SAVES_COPIES,
    Peer,
    Tagged,
    assert_same,
    describe,
    dumps,
    fractal,
    matrix,
    our_warnings,
    packed,
    round_trip,
)

from npu_compat import simulator

pytestmark = pytest.mark.patch("share")

TENSORS = {
    "plain": lambda: matrix().npu(),
    "second device": lambda: matrix().to("npu:1"),
    "bfloat16": lambda: matrix().bfloat16().npu(),
    "dtype view": lambda: packed()[512:576].view(torch.float16),
    "float8": lambda: packed().view(torch.float8_e4m3fn)[8:],
    "strided": lambda: matrix().npu().t()[1::2],
    "expanded": lambda: packed(4).expand(3, 4),
    "empty": lambda: torch.empty(0, 3, device="npu:1"),
    "scalar": lambda: torch.tensor(3.0).npu(),
    "leaf": lambda: matrix().npu().requires_grad_(),
    "parameter": lambda: torch.nn.Parameter(matrix().npu()),
    "frozen parameter": lambda: torch.nn.Parameter(packed(), requires_grad=False),
    "private format": lambda: fractal(matrix()),
    "pending write": lambda: torch.zeros(64, device="npu").add_(3),
}


@pytest.mark.parametrize("kind", TENSORS)
@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_it_arrives_there_and_here(kind, mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    peer, tensor = Peer(), TENSORS[kind]()
    assert peer(describe, tensor) == describe(round_trip(tensor)) == describe(tensor)


@pytest.mark.parametrize("mode", ["auto", "ipc", "copy"])
def test_what_cuda_refuses_is_refused(mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    with pytest.raises(RuntimeError, match="non-leaf tensor"):
        dumps(matrix().npu().requires_grad_()[1:])
    for storage in packed().untyped_storage(), packed()._typed_storage():
        with pytest.raises(RuntimeError, match="send the NPU tensor"):
            dumps(storage)


def test_a_subclass_is_refused_as_on_cuda_unless_it_arrives_unpatched(patches):
    tensor = matrix().npu().as_subclass(Tagged)
    if SAVES_COPIES and patches == "share":
        assert_same(round_trip(tensor), matrix().npu())
    else:
        with pytest.raises(RuntimeError, match="send the NPU tensor"):
            dumps(tensor)


@pytest.mark.parametrize("mode", ["auto", "copy"])
@pytest.mark.parametrize("count", [1, 3])
def test_the_error_of_a_failed_operator_reaches_the_sender(mode, count):
    os.environ["NPU_COMPAT_SHARE"] = mode
    tensors = [packed() for _ in range(count)]
    simulator.fail_queued_operator()
    with pytest.raises(RuntimeError, match=r"it was made to fail|507015"):
        dumps(tensors)


@pytest.mark.parametrize("mode", ["auto", "copy"])
def test_a_tensor_whose_storage_was_freed_does_not_crash_the_sender(mode):
    os.environ["NPU_COMPAT_SHARE"] = mode
    tensor = matrix().npu()
    tensor.untyped_storage().resize_(0)
    if HAS_IPC:
        assert round_trip([packed(), tensor])[1].shape == tensor.shape
    else:
        with pytest.raises(RuntimeError, match="its storage has been freed"):
            dumps([packed(), tensor])


def test_a_driver_whose_version_cannot_be_read_counts_as_new():
    os.environ["NPU_COMPAT_SIM_DRIVER"] = "unreadable"
    tensor = packed()
    assert (round_trip(tensor).data_ptr() == tensor.data_ptr()) == HAS_IPC


@pytest.mark.guards_against_harm
def test_a_picklers_own_table_is_asked_first():
    pickler = ForkingPickler(file := io.BytesIO())
    pickler.dispatch_table[torch.Tensor] = lambda tensor: (str, ("theirs",))
    pickler.dump(packed())
    assert ForkingPickler.loads(file.getvalue()) == "theirs"


def test_a_subclass_sees_share_memory():
    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function.__name__

    tensor = packed().as_subclass(Watching)
    assert (tensor.share_memory_(), tensor.is_shared()) == ("share_memory_", "is_shared")


def test_share_memory_moves_nothing():
    module = torch.nn.BatchNorm1d(2).to("npu")
    module.register_buffer("on_cpu", torch.ones(2))
    address = module.weight.data_ptr()
    assert module.share_memory() is module
    assert module.weight.share_memory_() is module.weight
    assert module.weight.data_ptr() == address
    assert all(tensor.is_shared() for tensor in module.state_dict().values())


def test_a_bad_mode_warns_once_and_counts_as_auto():
    os.environ["NPU_COMPAT_SHARE"] = "icp"
    tensor = packed()
    with our_warnings() as messages:
        copies = [round_trip(tensor), round_trip(tensor)]
    assert sum("'icp' is not auto, ipc or copy" in it for it in messages) == 1
    assert (copies[0].data_ptr() == tensor.data_ptr()) == HAS_IPC


def test_init_reductions_changes_nothing():
    tensor = fractal(matrix())
    mp.init_reductions()
    assert_same(round_trip(tensor), tensor)
    assert round_trip(torch.eye(2).to_sparse()).is_sparse


def test_cpu_tensors_are_shared_as_in_stock_torch_without_starting_the_npu():
    tensor = torch.zeros(4)
    round_trip(tensor).add_(1)
    assert tensor.tolist() == [1] * 4
    for sparse in torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr():
        assert torch.equal(round_trip(sparse).to_dense(), torch.eye(3))
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    assert [len(it) for it in round_trip(nested).unbind()] == [2, 3]
    assert round_trip(torch.empty(2, device="meta")).is_meta
    assert not torch.npu.is_initialized()


@pytest.mark.guards_against_harm
def test_a_reducer_that_another_library_registers_is_used():
    ForkingPickler.register(torch.Tensor, lambda tensor: (str, ("theirs",)))
    assert round_trip(torch.ones(1)) == "theirs"


def test_a_data_loader_yields_sparse_tensors():
    loader = torch.utils.data.DataLoader(
        [torch.eye(3).to_sparse()] * 2, batch_size=None, num_workers=1, timeout=60
    )
    assert [it.to_dense().tolist() for it in loader] == [torch.eye(3).tolist()] * 2


@pytest.mark.guards_against_harm
def test_a_data_loader_yields_npu_tensors():
    rows = list(matrix(4, 8))
    os.environ["NPU_COMPAT"] = "share"
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = torch.utils.data.DataLoader(rows, None, collate_fn=methodcaller("npu"), **options)
    assert [describe(it) for it in loader] == [describe(it.npu()) for it in rows]


def test_pool():
    with mp.get_context("fork").Pool(1) as pool:
        tensors = [matrix().npu(), fractal(matrix())]
        assert pool.map(describe, tensors) == [describe(it) for it in tensors]


def answer(inbox, outbox):
    outbox.put(describe(inbox.get()))


def test_queue():
    context = mp.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()
    context.Process(target=answer, args=(inbox, outbox)).start()
    tensor = matrix().to("npu:1")
    inbox.put(tensor)
    assert outbox.get(timeout=60) == describe(tensor)
