"""Files that one release writes, patched or not, load on another with the default patches.

With `--exchange FOLDER`, each release adds its own files there and reads those of all the others.
"""

import pickle
from pathlib import Path

import pytest
import torch
import torch_npu
from support import Peer, fractal, matrix, packed, pin_saves, raw

import npu_compat

pytestmark = pytest.mark.on_every_turn


def expected():
    return {
        "weight": matrix(),
        "transposed": matrix().t()[1:],
        "view": packed(device="cpu")[512:576].view(torch.float16),
        "parameter": matrix().bfloat16(),
        "second device": matrix(),
        "tiles": matrix(),
        "whole tiles": matrix(32, 64),
    }


def write(folder, names, pin):
    npu_compat.apply(names)
    if pin:
        pin_saves()
    state = {
        "weight": matrix().npu(),
        "transposed": matrix().npu().t()[1:],
        "view": packed()[512:576].view(torch.float16),
        "parameter": torch.nn.Parameter(matrix().bfloat16().npu()),
        "second device": matrix().to("npu:1"),
        "tiles": fractal(matrix()),
        "whole tiles": fractal(matrix(32, 64)),
    }
    stem = f"{torch_npu.__version__} {names or 'unpatched'}{' pinned' * pin}"
    torch.save(state, folder / f"{stem}.pt")
    if names and not pin:
        torch.save(state, folder / f"{stem} legacy.pt", _use_new_zipfile_serialization=False)
        (folder / f"{stem}.pickle").write_bytes(pickle.dumps(state))


@pytest.fixture
def folder(request, tmp_path):
    return Path(request.config.getoption("--exchange") or tmp_path)


def test_every_file_loads_with_the_right_values(folder):
    ways = [(names, False) for names in ("", "default", "all")]
    ways += [(names, True) for names in ("default", "all") if torch.__version__ >= "2.7"]
    for way in ways:
        Peer()(write, folder, *way)
    npu_compat.apply()
    right = {name: raw(tensor) for name, tensor in expected().items()}
    for path in sorted(folder.iterdir()):
        for options in {}, {"map_location": "cpu"}, {"map_location": "npu:1"}:
            print(path.name, options)
            is_pickle = path.suffix == ".pickle"
            state = pickle.loads(path.read_bytes()) if is_pickle else torch.load(path, **options)
            assert {name: raw(tensor) for name, tensor in state.items()} == right
            if options and not is_pickle:
                assert {str(it.device) for it in state.values()} == {options["map_location"]}
