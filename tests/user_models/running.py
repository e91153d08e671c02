"""Whole commands with a user's model, in the test's own process."""

from textwrap import dedent

from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file
from tests.study.searching import Recorder

IMPORTS = "import keras, keras_tuner, numpy as np, tensorflow as tf\nfrom keras import layers\n"


def settings_with(folder, code, *layers, task="regression"):
    """`code` defines `model`, and for arrays `load` too."""
    folder.mkdir(exist_ok=True)
    (file := folder / "mine.py").write_text(IMPORTS + dedent(code))
    base = space_file(folder, task) | {"space": None, "model": f"{file}:model"}
    if "def load" in code:
        base["data"] = {"loader": f"{file}:load"}
    small = {"training": {"epochs": 2}, "study": {"trials": 1}, "export": {"formats": ["keras"]}}
    return load_settings([base, small, *layers])[0]


def run(settings, export=True):
    """What the command returns, and what it told its listeners."""
    recorder = Recorder()
    with jobs_in_process():
        return run_search(settings, [recorder], export=export), recorder
