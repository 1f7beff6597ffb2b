"""Uses of names that torch_npu replaces. As a script, it prints their results in stock torch."""

import io
import json
import logging
import os
import sys
import types
import zipfile

import torch
import torch.distributed as dist


def _communicate(rank):
    sent, received = torch.full((2,), 1.0 + rank), torch.zeros(2)
    operations = [
        dist.P2POp(dist.isend, sent, 1 - rank),
        dist.P2POp(dist.irecv, received, 1 - rank),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    count = dist.group.WORLD._get_sequence_number_for_group()
    try:
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2 + rank, 1, bias=bool(rank)))
        refusal = None
    except RuntimeError as error:
        refusal = "DDP expects same model" in str(error)
    return [received.tolist(), model.module.weight.tolist(), count, refusal]


def gloo():
    from ranks import on_ranks

    return on_ranks(2, _communicate, "cpu")


def rendezvous():
    from torch.distributed.elastic.rendezvous import RendezvousParameters
    from torch.distributed.launcher import api

    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", RANK="0", WORLD_SIZE="1")
    store, *place = next(dist.distributed_c10d.rendezvous("env://"))
    backends = (RendezvousParameters(it, "127.0.0.1:29", "run", 1, 1) for it in ("static", "c10d"))
    return [type(store).__name__, place, *map(api._get_addr_and_port, backends)]


def dynamo():
    graphs, marker = [], torch.nn.Identity()

    def backend(graph, inputs):
        graphs.append([it.op for it in graph.graph.nodes])
        return graph

    def function(tensor):
        return types.SimpleNamespace(it=tensor.sum().add(id(marker) > 0)).it

    inductor = torch._TorchCompileInductorWrapper("default", {"max_autotune": False}, None)
    result = torch._dynamo.optimize(backend)(function)(torch.ones(2))
    return [result.item(), graphs, inductor.config["max_autotune"]]


def saving():
    torch.serialization.save({"ones": torch.ones(3)}, f=(file := io.BytesIO()))
    with zipfile.ZipFile(file) as archive:
        return [archive.read(f"archive/{it}").hex() for it in ("data.pkl", "data/0")]


def dlpack():
    source = torch.arange(6.0)[::2]
    copies = [
        torch.from_dlpack(it(source)) for it in (torch.to_dlpack, torch.utils.dlpack.to_dlpack)
    ]
    return [[it.tolist(), it.stride(), it.data_ptr() == source.data_ptr()] for it in copies]


def settings():
    import torch.utils.deterministic

    torch._logging.set_logs(dynamo=logging.DEBUG)
    torch.utils.deterministic.fill_uninitialized_memory = False
    return [
        logging.getLogger("torch._dynamo").level,
        torch._C._get_deterministic_fill_uninitialized_memory(),
    ]


def decompositions():
    from torch._prims import rng_prims

    values, indices = torch.nn.functional.max_pool2d(
        torch.arange(16.0).view(1, 1, 4, 4), 2, return_indices=True
    )
    unpooled = torch._decomp.decompositions._max_unpoolnd(values, indices, [4, 4], 2)
    return [unpooled.tolist(), rng_prims.get_device([values], {})]


CASES = {
    it.__name__: it for it in (gloo, rendezvous, dynamo, saving, dlpack, settings, decompositions)
}

if __name__ == "__main__":
    print(json.dumps({name: case() for name, case in CASES.items()}))
    sys.exit("torch_npu" in sys.modules)
