"""Searches with the arithmetic trainer, wired to the trackers and the report as a command's are."""

import subprocess
import sys

from hpsearch.config.loading import load_settings
from hpsearch.reporting.session import reporting
from hpsearch.search.loop import search
from tests.study.fakes import FakeTrainer
from tests.study.searching import SPACE, ThreadExecutor, opened


def settings_with(output, tracking=None, space=SPACE, objective="rmse", **study):
    tree = {
        "data": {"train": "rows.csv", "label": "y"},
        "objective": objective,
        "space": space,
        "training": {"epochs": 5},
        "study": {"name": output.name, "sampler": "random", "pruner": "none", "trials": 3} | study,
        "tracking": {"flush_timeout": 250} | (tracking or {}),
        "output": str(output),
    }
    return load_settings([tree])[0]


def run(settings, trainer=None, listeners=()):
    """Returns the trials and the notices."""
    notices = []
    with opened(settings) as study, reporting(settings, study, notices.append) as report:
        listeners = [report.tracking, *listeners]
        search(study, ThreadExecutor(), trainer or FakeTrainer(), listeners=listeners, wait_for_others=False)
        return study.trials(), notices


def command(*arguments, **options):
    line = [sys.executable, "-m", "hpsearch", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)
