"""Imports are most of a short command's time, so each command loads only the packages that it needs."""

import subprocess
import sys
from pathlib import Path

SPACES = Path(__file__).parents[2] / "search_spaces"
FOR_THE_STUDY = {"optuna", "sqlalchemy"}
UNUSED = {"tensorflow", "keras", "boto3", "grpc", "scipy", "pandas", "mlflow", "ray"}

# It stops where the first worker would be told what to import.
COMMAND = """
import sys
from unittest.mock import patch
from hpsearch.cli.app import main
with patch("hpsearch.launchers.local.LocalLauncher.launch", side_effect=SystemExit(0)):
    main()
"""


def imported_by(program, *arguments):
    listing = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))\n"
    done = subprocess.run(
        [sys.executable, "-c", listing + program, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_nothing_heavy():
    loaded = imported_by("import hpsearch.__main__", "--help")
    assert not loaded & {"numpy", "polars", *FOR_THE_STUDY, *UNUSED}


def test_check_needs_no_optuna_for_the_settings_of_the_study():
    study = ["--set", "study.sampler=random", "--storage", "postgresql://localhost/studies"]
    loaded = imported_by("import hpsearch.__main__", "check", SPACES / "builtin.yaml", *study)
    assert not loaded & {"jinja2", *FOR_THE_STUDY, *UNUSED}


def test_workers_start_before_the_data_and_the_study_are_loaded(tmp_path):
    loaded = imported_by(COMMAND, "run", SPACES / "flights.yaml", "--output", tmp_path)
    assert not loaded & {"polars", "jinja2", *FOR_THE_STUDY, *UNUSED}


def test_the_study_and_its_report_load_no_cloud_client():
    assert not imported_by("import hpsearch.search.loop, hpsearch.reporting.report.page") & UNUSED
