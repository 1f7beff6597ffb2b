"""Runs a function on several ranks, each forked before the device starts."""

import contextlib
import math
import multiprocessing
import os
import pickle
import tempfile
import time
import traceback

import torch
import torch.distributed as dist


def _rank(rank, count, store, device, function, connection):
    try:
        os.environ["LOCAL_RANK"] = str(rank)
        if device == "npu":
            torch.npu.set_device(rank)
        backend = "hccl" if device == "npu" else "gloo"
        dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=count)
        answer = function(rank), None
        if device == "npu":
            torch.npu.synchronize()
    except BaseException:
        answer = None, traceback.format_exc()
    connection.send_bytes(pickle.dumps(answer))
    if not answer[1]:
        connection.recv_bytes()  # gloo's peers may still be reading from this rank.
    os._exit(0)


def _answer(connection):
    with contextlib.suppress(EOFError):
        if connection.poll():
            return pickle.loads(connection.recv_bytes())
    return None, None


def outcomes(count, function, device="npu"):
    """Each rank's (result, traceback). One that died has neither."""
    context, answers = multiprocessing.get_context("fork"), {}
    with tempfile.TemporaryDirectory() as folder:
        ranks = []
        for rank in range(count):
            ours, theirs = context.Pipe()
            arguments = rank, count, f"{folder}/store", device, function, theirs
            ranks.append((context.Process(target=_rank, args=arguments), ours))
            ranks[-1][0].start()
            theirs.close()
        deadline = math.inf
        while len(answers) < count and time.monotonic() < deadline:
            for rank, (process, connection) in enumerate(ranks):
                has_ended = not process.is_alive()
                if rank not in answers and (connection.poll(0.01) or has_ended):
                    answers[rank] = _answer(connection)
                    if answers[rank][1]:  # The others may be waiting for it in the store.
                        deadline = min(deadline, time.monotonic() + 20)
        for process, _ in ranks:
            process.kill()
            process.join()
    return [answers.get(rank, (None, "it hung")) for rank in range(count)]


def on_ranks(count, function, device="npu"):
    answers = outcomes(count, lambda rank: [function(rank)], device)
    assert all(result for result, _ in answers), "\n".join(str(error) for _, error in answers)
    return [result[0] for result, _ in answers]
