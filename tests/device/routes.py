"""Every way in which a program reaches a default patch, for tests/device/test_harm.py."""

import contextlib
import copy
import io
import logging
import os
import pickle
import tempfile
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu
from kinds import DEVICE
from support import HAS_IPC, pin_saves, reloaded, round_trip, saved, saved_legacy
from torch.multiprocessing import reductions

from npu_compat.helpers import samples


def discard(result):
    """For a route whose result cannot be compared."""


def pickled(obj):
    return pickle.loads(pickle.dumps(obj))


def pinned(obj):
    pin_saves()
    return reloaded(obj)


def queued(tensor):
    """`Queue` pickles in a thread of its own, which has set no device."""
    queue = torch.multiprocessing.get_context("fork").Queue()
    queue.put([tensor, tensor.detach()])
    queue.close()
    queue.join_thread()


def reduced(tensor):
    """With no IPC, the unpatched call returns, but what it returns shares nothing."""
    reductions.reduce_tensor(tensor if HAS_IPC else torch.ones(1))


def by_value(tensor):
    os.environ["NPU_COMPAT_SHARE"] = "copy"
    return queued(tensor)


def saved_asynchronously(tensor):
    with tempfile.TemporaryDirectory() as folder:
        threads = set(threading.enumerate())
        torch_npu.utils.save_async(tensor, f"{folder}/it.pt")
        for thread in set(threading.enumerate()) - threads:
            thread.join()
        return torch.load(f"{folder}/it.pt", weights_only=False)


def mapped(tensor):
    with tempfile.NamedTemporaryFile() as file:
        torch.save(tensor, file.name)
        return torch.load(file.name, mmap=True, weights_only=False)


def in_a_module(tensor):
    module = torch.nn.Module()
    module.register_buffer("held", tensor)
    return module.share_memory().held


#: Each gives a tensor with the same values, or None.
OF_TENSORS = {
    "deepcopy": copy.deepcopy,
    "pickle": pickled,
    "save": reloaded,
    "weights only": lambda tensor: torch.load(saved(tensor), weights_only=True),
    "mapped": mapped,
    "legacy": lambda tensor: torch.load(saved_legacy(tensor), "cpu", weights_only=False),
    "save_async": saved_asynchronously,
    "send": round_trip,
    "queue": queued,
    "queue by value": by_value,
    "reduce_tensor": reduced,
    "share_memory_": lambda tensor: discard(tensor.share_memory_().is_shared()),
    "share_memory": in_a_module,
}
#: Unpatched, loading may open device 0, which would hide a save that does.
SAVING_ONLY = {
    "saving": lambda tensor: discard(saved(tensor)),
    "pickling": lambda tensor: discard(pickle.dumps(tensor)),
}
if torch.__version__ >= "2.7":
    OF_TENSORS["pinned"] = pinned
    SAVING_ONLY["pinned saving"] = lambda tensor: pin_saves() or discard(saved([tensor, tensor]))


def copied(storage, device="cpu"):
    return torch.UntypedStorage(storage.nbytes(), device=device).copy_(storage)


def offloaded_and_restored(storage):
    host = copied(storage)
    storage.copy_(torch.zeros(storage.nbytes(), dtype=torch.uint8).untyped_storage())
    assert storage.copy_(src=host) is storage
    return copied(storage)


def through_a_file(storage):
    file = io.BytesIO()
    storage._write_file(file, False, True, 1)
    file.seek(0)
    return torch.UntypedStorage(storage.nbytes(), device=DEVICE)._set_from_file(
        file, None, False, 1
    )


#: Each gives a storage with the same bytes, or None.
OF_STORAGES = {
    "cpu": lambda storage: storage.cpu(),
    "copy_ to the host": copied,
    "copy_ on the device": lambda storage: copied(storage, DEVICE),
    "copy_ there and back": offloaded_and_restored,
    "clone": lambda storage: storage.clone(),
    "tolist": lambda storage: torch.UntypedStorage(storage.tolist()),
    "deepcopy": copy.deepcopy,
    "save": lambda storage: reloaded(storage).untyped(),
    "file": through_a_file,
    "reduce_storage": lambda storage: discard(reductions.reduce_storage(storage)),
}


def step(optimizer, device, scaler=None, **options):
    weight = torch.nn.Parameter(torch.ones(2).to(device))
    optimizer = optimizer([weight], lr=0.5, **options)
    for _ in range(2):
        if scaler:
            scaler.scale(weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            weight.sum().backward()
            optimizer.step()
        optimizer.zero_grad()
    return weight.tolist()


def fused_optimizers():
    names = [name for name in dir(torch_npu.optim) if name.startswith("NpuFused")]
    kinds = [getattr(torch_npu.optim, name) for name in names if "Base" not in name]
    results = [step(kind, DEVICE) for kind in kinds]
    scaled = step(torch_npu.optim.NpuFusedSGD, DEVICE, torch.npu.amp.GradScaler())
    weight = torch.nn.Parameter(torch.ones(4).to(DEVICE))
    weight.sum().backward()
    results.append(torch_npu.optim.NpuFusedSGD([weight], 1).clip_grad_norm_fused_(1).item())
    return results, scaled, torch_npu.optim.NpuFusedSGD([torch.ones(1)], 1).get_combined_grads()


def scalers():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(scaler.state_dict())
    samples.start_one_rank("hccl")
    return [step(torch.optim.SGD, DEVICE, each) for each in (scaler, ShardedGradScaler())]


def queries():
    answers = torch.npu.get_device_name(1), torch.npu.get_device_properties(1).name
    answers += torch.npu.can_device_access_peer(1, 2), torch.npu.is_bf16_supported()
    if hasattr(torch.npu, "get_per_process_memory_fraction"):
        torch.npu.get_per_process_memory_fraction(1)
    return *answers, torch.npu.mem_get_info(1)[1]


def gathers():
    samples.start_one_rank("gloo")
    tensors, objects = [torch.zeros(1)], [None]
    dist.gather(torch.ones(1), tensors)
    dist.gather_object("sent", objects)
    return tensors[0].item(), objects


def constructors():
    nested = [torch.nested.nested_tensor, torch.nested.as_nested_tensor]
    parts = [construct([torch.ones(1), torch.ones(2)])[1].tolist() for construct in nested]
    return parts, torch.from_dlpack(torch.ones(2)).tolist()


def modules():
    torch.manual_seed(0)
    inputs = torch.ones(2, 2, 3).to(DEVICE)
    lstm, norm = torch.nn.LSTM(3, 2).npu(), torch.nn.SyncBatchNorm(2).to(DEVICE)
    with torch.autocast("npu", torch.float16):
        replicas = torch.nn.DataParallel(torch.nn.Identity(), [1])
        (copied,) = replicas.parallel_apply([replicas.module], [(inputs,)], ({},))
    return lstm(inputs)[0].tolist(), norm(copied).type(torch.half).tolist()


def restart():
    torch.npu.restart_device(1, True)
    return torch.ones(1).to(DEVICE).item()


def variable_logged_on_request():
    log = io.StringIO()
    logging.basicConfig(stream=log, force=True)
    logging.getLogger("torch_npu.env").setLevel(logging.INFO)
    os.environ["A_VARIABLE"] = "its value"
    return os.getenv("A_VARIABLE"), log.getvalue()


def legacy_file_of_the_cpu():
    file = saved_legacy({"weight": torch.ones(2), "conjugated": torch.tensor(1j).conj()})
    return str(torch.load(file, DEVICE, weights_only=False)["weight"])


def file_from_2_7_1():
    path = Path(__file__).parents[1] / "data/written_by_2.7.1.pt"
    described = []
    for weights_only in False, True:
        with contextlib.suppress(pickle.UnpicklingError):  # Unpatched, some releases refuse it.
            described.append(torch.load(path, "cpu", weights_only=weights_only) is not None)
    return described[0]


#: Each gives plain values. These run after `set_device(1)`, as a rank would.
ON_A_RANK = {
    "optimizer": lambda: step(torch.optim.AdamW, DEVICE, foreach=False),
    "fused optimizers": fused_optimizers,
    "scalers": scalers,
    "queries": queries,
    "modules": modules,
    "restart": restart,
    "file from 2.7.1": file_from_2_7_1,
    "legacy file": legacy_file_of_the_cpu,
    "loader": lambda: [int(item) for item in torch.utils.data.DataLoader([1], num_workers=1)],
}
#: These run before anything has started the device.
BEFORE_THE_START = {
    "loader": ON_A_RANK["loader"],
    "optimizer": lambda: step(torch.optim.AdamW, "cpu"),
    "gathers": gathers,
    "constructors": constructors,
    "variables": variable_logged_on_request,
}
