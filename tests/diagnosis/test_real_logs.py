"""`explain`, given what torch_npu really prints."""

import json
import subprocess
import sys

import pytest
from support import python

pytestmark = pytest.mark.on_every_turn

CALLS = """
import multiprocessing, traceback, torch, torch_npu
x = torch.ones(2, 2, dtype=torch.float64).npu()

def attention():
    query = torch.ones(2, 1, 4, 16).half().npu()
    mask = torch.zeros(2, 1, 1, 4).bool().npu()
    torch_npu.npu_fusion_attention(query, query, query, 1, "BNSD", atten_mask=mask)

def fork():
    child = multiprocessing.get_context("fork").Process(target=torch.npu.init)
    child.start()
    child.join()

for call in [
    lambda: x.sort(),
    attention,
    fork,
    lambda: torch.empty(1 << 40, device="npu"),
    lambda: torch.npu.set_device(15),
    lambda: torch.ones(2) + torch.ones(2).npu(),
    lambda: torch_npu.npu_fast_gelu(x.float()),
]:
    try:
        call()
    except Exception:
        traceback.print_exc()
"""
RANKS = """
import torch, torch_npu, torch.distributed as dist, os, sys
rank = int(sys.argv[1])
torch.npu.set_device(rank)
dist.init_process_group("hccl", "file://" + sys.argv[2], rank=rank, world_size=2)
total = torch.ones(1).npu()
dist.all_reduce(total)
total.item()
batch = {0: total}[rank]
dist.all_reduce(batch)
batch.item()
"""


def explain(log):
    command = [sys.executable, "-m", "npu_compat", "explain", "--json"]
    return json.loads(subprocess.run(command, input=log, capture_output=True, text=True).stdout)


def test_each_error_is_known_and_only_a_patch_that_mends_one_is_named():
    report = explain(python(CALLS, NPU_COMPAT="off", NPU_COMPAT_SIM_STRICT="1").stderr)
    names = "refused attention-mask forked out-of-memory no-device mixed-devices simulator-gap"
    assert [it["name"] for it in report["causes"]] == names.split()
    refused = report["causes"][0]
    assert (refused["operator"], refused["dtype"]) == ("aclnnSort", "float64")
    assert list(report["patches"]) == ["operators"]


def test_the_rank_that_failed_comes_before_the_one_that_waited(tmp_path):
    commands = [[sys.executable, "-c", RANKS, rank, tmp_path / "store"] for rank in "01"]
    ranks = [subprocess.Popen(it, stderr=subprocess.PIPE, text=True) for it in commands]
    first, *others = explain("".join(rank.communicate()[1] for rank in ranks))["causes"]
    assert (first["name"], first["rank"], first["message"]) == (
        "first-error",
        1,
        "[rank1]: KeyError: 1",
    )
    assert {it["kind"] for it in others} == {"consequence"}
