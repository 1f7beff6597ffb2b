"""CUDA code, with no edit. Each test imports `transfer_to_npu`, so each has several cases."""

import importlib.util
import io
import json
import os
import sys
import zipfile

import pytest
import torch
import torch.distributed as dist
from support import findings_during, our_warnings, python, saved

import npu_compat

pytestmark = pytest.mark.patch("cuda", by_itself=True)


def cuda():
    statuses = npu_compat.apply("default,cuda")
    assert statuses["cuda"].state == "active"
    assert "failed" not in {it.state for it in statuses.values()}


@pytest.mark.guards_against_harm
def test_all_leaves_it_off():
    assert npu_compat.apply("all")["cuda"].state == "off" and not torch.cuda.is_available()


SCRIPT = """
import os, subprocess, sys, torch

assert "accelerate" not in sys.modules and os.environ["ASCEND_RT_VISIBLE_DEVICES"] == "1,3"
os.environ["CUDA_VISIBLE_DEVICES"] = "2"
assert (torch.cuda.device_count(), os.environ["ASCEND_RT_VISIBLE_DEVICES"]) == (1, "2")
assert torch.ones(1, device="cuda").device == torch.device("npu:0")
child = "import torch; print(torch.cuda.device_count(), torch.ones(1).cuda(2).device)"
subprocess.run([sys.executable, "-c", child], env={**os.environ, "CUDA_VISIBLE_DEVICES": "1,2,3"})
"""


def test_the_setting_reaches_a_script_and_its_workers_in_silence():
    variables = {"CUDA_VISIBLE_DEVICES": '"1, 3"\r', "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    done = python(SCRIPT, NPU_COMPAT="+cuda", **variables)
    assert done.stdout.endswith("3 npu:2\n")
    assert "npu-compat" not in done.stderr and "transfer_to_npu" not in done.stderr


def test_visible_devices_stay_within_the_users_own():
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1,2,3"
    cuda()
    cases = [("2", "2", ""), ("3,1", "1,3", "rising"), ("0", "1,2,3", "is ignored")]
    cases += [("", "1,2,3", ""), ("-1", "1,2,3", ""), ("1,GPU-8f3a,2", "1", "no NPU's number")]
    for wanted, expected, complaint in cases:
        with our_warnings() as messages:
            os.environ["CUDA_VISIBLE_DEVICES"] = wanted
        assert os.environ["ASCEND_RT_VISIBLE_DEVICES"] == expected
        assert len(messages) == bool(complaint) and complaint in "".join(messages)
    del os.environ["CUDA_VISIBLE_DEVICES"]
    assert os.environ.pop("ASCEND_RT_VISIBLE_DEVICES") == "1,2,3"
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    assert os.environ["ASCEND_RT_VISIBLE_DEVICES"] == ""


def test_a_chip_without_bfloat16_has_a_lower_capability():
    code = "import torch; print(torch.cuda.is_bf16_supported(), torch.cuda.get_device_capability())"
    assert python(code, NPU_COMPAT="+cuda", NPU_COMPAT_SIM_CHIP="910A").stdout.endswith(
        "False (7, 0)\n"
    )


def test_devices_memory_and_random_numbers():
    cuda()
    properties = torch.cuda.get_device_properties(device=torch.device("cuda:1"))
    assert (properties.major, properties.minor, properties.total_memory) == (8, 0, 2**36)
    assert properties.name == torch.cuda.get_device_name("cuda:1")
    assert torch.cuda.is_bf16_supported() and torch.cuda.get_device_capability() == (8, 0)
    block = torch.ones(1024, device="cuda:1")
    assert torch.cuda.memory_allocated("cuda:1") >= 4096 and block.is_cuda
    torch.cuda.reset_accumulated_memory_stats("cuda:1")
    with pytest.raises(torch.cuda.OutOfMemoryError):
        torch.empty(2**40, device="cuda")
    torch.cuda._lazy_call(lambda: torch.cuda.default_generators[0].manual_seed(5))
    assert torch.cuda.initial_seed() == 5
    state, first = torch.cuda.get_rng_state("cuda"), torch.rand(3, device="cuda")
    torch.cuda.set_rng_state(state, "cuda:0")
    with torch.random.fork_rng([0]):
        torch.rand(3, device="cuda")
    assert torch.rand(3, device="cuda").equal(first)
    assert torch.ones(1).type("torch.cuda.HalfTensor").type() == "torch.npu.HalfTensor"
    assert torch.ones(1).type(torch.cuda.DoubleTensor).dtype == torch.float64
    with torch.device("cuda:1"):
        assert str(torch.nn.Linear(1, 1).weight.device) == "npu:1"


def test_a_checkpoint_from_a_gpu_loads_onto_the_npu():
    cuda()
    file = io.BytesIO()
    with zipfile.ZipFile(saved(torch.arange(3))) as ours, zipfile.ZipFile(file, "w") as theirs:
        for name in ours.namelist():
            theirs.writestr(name, ours.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    file.seek(0)
    loaded = torch.load(file)
    assert (str(loaded.device), loaded.tolist()) == ("npu:1", [0, 1, 2])


def test_streams_events_and_graphs():
    cuda()
    side, ones = torch.cuda.streams.Stream(torch.device("cuda")), torch.ones(2).cuda()
    start, end = (torch.cuda.streams.Event(enable_timing=True) for _ in range(2))
    side.wait_stream(torch.cuda.current_stream("cuda"))
    with torch.cuda.stream(side):
        start.record()
        twos = ones * 2
        end.record()
    end.synchronize()
    assert twos.tolist() == [2, 2] and start.elapsed_time(end) >= 0
    assert side.cuda_stream != torch.cuda.default_stream().cuda_stream
    assert torch.Stream("cuda:1").device == torch.device("npu:1") and isinstance(side, torch.Stream)
    torch.accelerator.synchronize("cuda:0")
    with torch.cuda.graphs.graph(cuda_graph=(graph := torch.cuda.graphs.CUDAGraph())):
        result = ones + 1
    ones.fill_(5)
    graph.replay()
    assert result.tolist() == [6, 6]


def test_the_switches_for_tf32_move_those_for_hf32():
    cuda()
    with findings_during() as found:
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
    assert found == [] and not torch.npu.is_initialized()
    torch.cuda.init()
    assert (torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32) == (True, False)
    torch.set_float32_matmul_precision("highest")
    with torch.backends.cudnn.flags(allow_tf32=True):
        assert (torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32) == (False, True)
    if torch.__version__ >= "2.9":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.backends.cudnn.conv.fp32_precision = "ieee"
    assert not torch.npu.conv.allow_hf32
    assert torch.npu.matmul.allow_hf32 == (torch.__version__ >= "2.9")
    with our_warnings() as messages:
        torch.backends.cudnn.deterministic = True
    assert "use_deterministic_algorithms" in messages[0]


def test_the_profiler_and_nvtx(tmp_path, capfd):
    cuda()
    profiler, tables = torch.profiler, []

    def keep(profile):
        tables.append(profile.key_averages().table(sort_by="cuda_time_total"))
        profile.export_chrome_trace(str(tmp_path / "trace.json"))

    activities = [profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.CUDA]
    options = {"schedule": profiler.schedule(wait=0, warmup=1, active=1), "on_trace_ready": keep}
    with our_warnings() as messages, profiler.profile(activities=activities, **options) as profile:
        for _ in range(2):
            with profiler.record_function("my step"), torch.cuda.nvtx.range("step"):
                torch.ones(2).cuda().neg()
            profile.step()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::neg" in tables[0] and "my step" in {event.get("name") for event in events}
    assert len(messages) == 1 and "only the host's times" in messages[0]
    nvtx = torch.cuda.nvtx
    assert [nvtx.range_push("a"), nvtx.range_push("b"), nvtx.range_pop()] == [0, 1, 1]
    nvtx.mark("here")
    with torch.cuda.profiler.profile():
        assert torch.cuda.cudart().cudaProfilerStart() == 0
    assert "[ERROR]" not in capfd.readouterr().out


@pytest.mark.parametrize("backend", [None, "nccl", "cpu:gloo,cuda:nccl"])
def test_a_process_group(tmp_path, backend):
    cuda()
    assert dist.Backend.default_device_backend_map["cuda"] == "hccl"
    dist.init_process_group(backend, f"file://{tmp_path}/store", rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda(), [0])
    model(torch.ones(1).cuda()).backward()
    dist.all_reduce(total := model.module.bias.grad, group=dist.new_group([0], backend="nccl"))
    assert total.item() == 1


def test_data_parallel_trains_from_a_batch_on_the_cpu():
    cuda()
    model = torch.nn.Linear(2, 1).cuda()
    with torch.autocast("cuda", torch.float16):
        result = torch.nn.DataParallel(model)(torch.ones(8, 2))
    result.sum().backward()
    assert result.dtype == torch.float16 and model.weight.grad.tolist() == [[8, 8]]


def test_a_whole_graph_compiles():
    def step(tensor):
        with torch.autocast("cuda", torch.bfloat16):
            product = tensor @ torch.ones(2, 2, device="cuda")
        return product + torch.arange(2).to("cuda") + torch.zeros(2, device=tensor.device)

    cuda()
    assert torch.compile(step, fullgraph=True)(torch.ones(1, 2).cuda()).tolist() == [[2, 3]]


def test_a_custom_operator_for_cuda():
    cuda()

    @torch.library.custom_op("mine::double", mutates_args=(), device_types="cuda")
    def double(tensor: torch.Tensor) -> torch.Tensor:
        return tensor * 2

    with findings_during() as found:
        assert double(torch.ones(1).cuda()).item() == 2
    assert found == []


def launch_a_triton_kernel():
    triton = importlib.import_module("triton")
    triton.runtime.driver.active.get_current_device()


def test_what_cannot_be_translated_names_the_line_and_a_way_out(tmp_path):
    cuda()
    extensions = torch.utils.cpp_extension
    inline = {"cuda_sources": "//", "build_directory": str(tmp_path)}
    cases = [
        (lambda: extensions.CUDAExtension("fast", ["fast.cu"]), "build for Ascend"),
        (lambda: extensions.load("fast", ["fast.cu"], build_directory=tmp_path), "for Ascend"),
        (lambda: extensions.load_inline("fast", "//", **inline), "build for Ascend"),
        (launch_a_triton_kernel, "Install triton-ascend"),
        (lambda: torch.cuda.temperature(), "npu-smi"),
        (lambda: torch.cuda.cudart().cudaHostRegister(0, 0, 0), "Leave the call out"),
        (lambda: torch.set_default_tensor_type(torch.cuda.FloatTensor), "set_default_device"),
        (lambda: torch._C._VariableFunctions.ones(1, device="cuda"), "`device` of a tensor"),
    ]
    for call, advice in cases:
        with pytest.raises((RuntimeError, ImportError), match=rf"test_cuda.py:\d+.*{advice}"):
            call()


def test_a_built_cuda_extension_says_what_it_is(tmp_path):
    cuda()
    build = f"cd {tmp_path} && g++ -shared -xc++ /dev/null -Wl,--no-as-needed"
    assert not os.system(f"{build} -o libcudart.so.9 && {build} -L. -l:libcudart.so.9 -o fast.so")
    sys.path.append(str(tmp_path))
    with pytest.raises(ImportError, match=r"test_cuda.py:\d+: the CUDA extension fast cannot run"):
        importlib.import_module("fast")


def test_revert_takes_off_its_own_edits_and_leaves_the_translator():
    cuda()
    assert torch.cuda.get_arch_list() == []
    npu_compat.revert()
    assert torch.profiler.profile is not torch.profiler.profiler.profile
    assert torch.ones(1, device="cuda").is_npu
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("flash_attn")
