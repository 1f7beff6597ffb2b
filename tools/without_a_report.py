"""Run a command on the simulator, as `npu-compat simulate` does, but with no report.

It is for our own tests and tools, which meet faults on purpose and judge them themselves.
"""

import os
import sys

from npu_compat import simulator

if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], simulator.environment())
