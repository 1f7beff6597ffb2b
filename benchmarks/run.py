"""Measure npu-compat, on a real NPU or under `npu-compat simulate`. It prints Markdown tables."""

import argparse
import os
import sys
import tempfile
import warnings

import checkpoints
import operators
import overhead
import torch
import torch_npu
import training
import transfers

from npu_compat import simulator

PATHS = list(dict.fromkeys(case[0].__name__ for case in transfers.CASES))


def main() -> None:
    parts = [*PATHS, "cpu", "start_up", "training", "cuda", "kernels", "operators", "checkpoints"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=3, help="the least time for a comparison")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    arguments = parser.parse_args()
    only, is_quick = arguments.only, arguments.quick
    seconds = 0 if is_quick else arguments.seconds
    if "NPU_COMPAT_SIM_FINDINGS" in os.environ:
        # For a report, the simulator looks harder at an unpatched call than at a patched one.
        del os.environ["NPU_COMPAT_SIM_FINDINGS"]
        os.execv(sys.executable, [sys.executable, *sys.argv])
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # torch rebuilds its pool after a fork, and aborts if two threads do so at once.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    device = "simulated NPU: times are host overhead only" if simulator.is_running() else "real NPU"
    print(f"torch_npu {torch_npu.__version__}, torch {torch.__version__}, {device}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if set(only) & set(PATHS):
            transfers.main(only, is_quick, seconds)
        if "cpu" in only:
            overhead.on_the_cpu(seconds)
        if "start_up" in only:
            overhead.start_up(is_quick)
        if "training" in only:
            training.main(is_quick, seconds)
        if "cuda" in only:
            training.compare_the_translators(is_quick, seconds)
        if "kernels" in only and simulator.is_running():
            training.compare_the_simulators_ways(is_quick, seconds)
        if "operators" in only:
            operators.main(seconds)
        if "checkpoints" in only:
            checkpoints.main(is_quick)


if __name__ == "__main__":
    main()
