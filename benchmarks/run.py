"""Measure npu-compat, on a real NPU or under `npu-compat simulate`. It prints Markdown tables."""

import argparse
import warnings

import overhead
import torch
import torch_npu
import transfers

from npu_compat import simulator


def main() -> None:
    parts = [*(path.__name__ for path in transfers.PATHS), "overhead"]
    totals = list(transfers.LOADS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", nargs="+", choices=totals, default=totals)
    parser.add_argument("--seconds", type=float, default=3, help="the least time for a comparison")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = "simulated NPU: times are host overhead only" if simulator.is_running() else "real NPU"
    print(f"torch_npu {torch_npu.__version__}, torch {torch.__version__}, {device}")
    transfers.main(arguments.only, arguments.sizes, arguments.seconds)
    if "overhead" in arguments.only:
        overhead.main(arguments.seconds)


if __name__ == "__main__":
    main()
