import pytest
import torch
from support import python

IMPORTS = """
import logging, os, subprocess, sys, warnings
warnings.simplefilter("ignore", FutureWarning)
warnings.filterwarnings("always", "repeated")
logging.captureWarnings(True)
logging.basicConfig(stream=sys.stdout, format="logged %(message)s")
variables = dict(os.environ)
import torch_npu
from torch_npu.contrib import transfer_to_npu
print("after the imports")
warnings.warn("hidden", FutureWarning)
for _ in range(2):
    warnings.warn("repeated")
for name in "TORCH_DEVICE_BACKEND_AUTOLOAD", "TORCH_WARM_POOL":
    assert os.environ.get(name) == variables.get(name), name
assert not open(f"/proc/self/task/{os.getpid()}/children").read(), "workers were started"
"""


@pytest.mark.patch("process", by_itself=True)
def test_the_imports_leave_the_process_as_they_found_it():
    done = python(IMPORTS, NPU_COMPAT="process")
    later = done.stdout.partition("after the imports")[2]
    assert later.count("logged") == later.count("UserWarning: repeated") == 2
    assert "hidden" not in later + done.stderr


@pytest.mark.patch("process")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_keeps_others_wrappers_of_its_iterator(workers):
    loader = torch.utils.data.DataLoader([1, 2], num_workers=workers)
    kind = type(iter(loader))
    inner = kind.__next__
    kind.__next__ = lambda iterator: -inner(iterator).item()
    assert [*loader, *loader] == [-1, -2, -1, -2]
