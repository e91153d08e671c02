"""Accents work in a locale that has none."""

import json
import os
import subprocess
import sys

SPACE = """
# café
command: echo "loss=1" {goût}
objective: loss
space: {goût: [sucré, salé]}
study: {name: étude, trials: 1}
"""


def test_accents_in_names_paths_and_choices_under_an_ascii_locale(tmp_path):
    (tmp_path / "thé.yaml").write_text(SPACE, "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    def output_of(command, *arguments):
        line = [sys.executable, "-m", "hpsearch", command, "thé.yaml", *arguments]
        return subprocess.check_output(line, env=os.environ | ascii_only, cwd=tmp_path).decode()

    assert "sucré" in output_of("check")
    output_of("run", "--set", "study.start_with=[{goût: salé}]")
    assert (tmp_path / "runs/étude/best/output.log").read_text("utf-8").split() == ["loss=1", "salé"]
    assert json.loads((tmp_path / "runs/étude/best/info.json").read_bytes())["params"] == {"goût": "salé"}
