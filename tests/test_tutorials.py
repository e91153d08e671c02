"""Follows each docs/tutorial-*.md as its reader would, in a folder that starts with only search_spaces/.

A page's fenced blocks are taken in order:

- One whose first line is a file's name in a comment, such as `# train.py`, is saved as that file.
- Any other `sh` block is run, and must succeed. Any other `python` block is too.
- A `text` block is what the last run printed. `...` stands for any part of a line, or for whole lines.
- One right under a line `<!-- not run: WHY -->` is passed over.

A line `<!-- check: EXPRESSION -->` holds a promise of the prose. There `read(PATH)` gives a JSON file's
contents, `folder` is the working folder, and `printed` is what the last run printed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STEP = re.compile(
    r"^<!-- check: (?P<check>[^\n]*) -->$"
    r"|^(?P<skipped><!-- not run: [^\n]* -->\n)?```(?P<language>\w*)\n(?P<body>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


def run(language, code, folder):
    program = {"sh": ["bash", "-e", "-o", "pipefail"], "python": [sys.executable]}[language]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [*program, "-c", code],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{code}\n{done.stdout}"
    return done.stdout


def assert_shown(promised, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in promised.splitlines():
        if line.strip(". "):
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\nis not in\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorial-*.md")), ids=lambda page: page.name)
def test_a_tutorial_does_what_it_says(page, tmp_path):
    def read(path):
        return json.loads((tmp_path / path).read_text("utf-8"))

    shutil.copytree(ROOT / "search_spaces", tmp_path / "search_spaces")
    printed, promises = "", 0
    for step in STEP.finditer(page.read_text("utf-8")):
        if step["skipped"]:
            continue
        if step["check"]:
            assert eval(step["check"], {"read": read, "folder": tmp_path, "printed": printed}), step["check"]
            promises += 1
        elif name := re.match(r"# ([\w-]+\.\w+)\n", step["body"]):
            (tmp_path / name[1]).write_text(step["body"], "utf-8")
        elif step["language"] in ("sh", "python"):
            printed = run(step["language"], step["body"], tmp_path)
        elif step["language"] == "text":
            assert_shown(step["body"], printed)
            promises += 1
    assert promises
