import re

import pytest

from npu_compat.helpers import chips

DTYPE = r"FLOAT(16|8_\w+)?|BF16|DOUBLE|U?INT(8|16|32|64)|BOOL|COMPLEX(32|64|128)|HIFLOAT8"


@pytest.mark.parametrize("name", chips.names())
def test_each_entry_names_its_source_and_the_version_read(name):
    chip = chips.read(name)
    entries = {**chip.operators, **chip.collectives, **chip.fused}
    assert len(entries) > 100 or name == "950"
    unsourced = [
        key for key, entry in entries.items() if not re.match(r"\S+@\S+:", entry["source"])
    ]
    assert unsourced == []


@pytest.mark.parametrize("name", chips.names())
def test_no_dtype_or_field_is_misspelt(name):
    chip = chips.read(name)
    known = {"source", "arguments"}
    assert {field for entry in chip.operators.values() for field in entry} <= known
    arguments = [argument for entry in chip.operators.values() for argument in entry["arguments"]]
    fields = {field for argument in arguments for field in argument}
    assert fields <= {"name", "position", "takes", "lacks", "most_dimensions"}
    lists = [argument.get(field, "") for argument in arguments for field in ("takes", "lacks")]
    lists += [dtypes for entry in chip.collectives.values() for dtypes in entry["takes"].values()]
    assert [word for word in " ".join(lists).split() if not re.fullmatch(DTYPE, word)] == []
