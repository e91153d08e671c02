import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "search_spaces"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trials", "left"),
    [("boosting", 12, "output.log"), ("script", 6, "weights.txt"), ("vertex", 2, "model/model.pkl")],
)
def test_example(tmp_path, monkeypatch, name, trials, left):
    # As in an activated environment, so that a command's `python` has the examples' packages.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    line = [sys.executable, "-m", "hpsearch", "run", EXAMPLES / f"{name}.yaml", f"--trials={trials}"]
    done = subprocess.run([*line, f"--output={tmp_path}", "--workers=1", "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["trials"] == trials and set(result["outcomes"]) <= {"completed", "pruned"}
    assert name != "boosting" or result["outcomes"]["pruned"]
    assert result["best"]["value"] < 17  # The best constant scores 25.5.
    assert (tmp_path / "best" / left).is_file()
