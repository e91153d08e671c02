"""Searches over a function or a command, in real worker processes."""

from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search

LOSS = {"name": "loss", "direction": "minimize"}


def settings_of(folder, *, study=None, **keys):
    study = {"trials": 3, "workers": 1, "sampler": "random", "pruner": "none"} | (study or {})
    return load_settings([{"study": study, "output": folder / "out"} | keys])[0]


def searched(folder, *, export=False, **keys):
    return run_search(settings_of(folder, **keys), [], export=export)
