"""Lightning starts its second rank by running the script again, so that is a file of its own."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import main


def losses_of(way, precision):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("lightning_script.py")
        results = Path(folder, "losses.json")
        subprocess.run([sys.executable, script, way, precision, results], cwd=folder, check=True)
        return json.loads(results.read_text())


if __name__ == "__main__":
    main(
        {
            f"{way}{suffix}": functools.partial(losses_of, way, precision)
            for way in ("trainer", "fabric")
            for suffix, precision in [("", "32-true"), ("_bfloat16", "bf16-mixed")]
        }
    )
