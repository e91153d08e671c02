"""The report of searches that exported nothing. `test_examples.py` opens a whole one in a browser."""

import html
import re

import pytest
from ruamel.yaml import YAML

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.reporting.session import report_study
from tests.reporting.searches import run, settings_with
from tests.study.fakes import FakeTrainer


def body_of(folder):
    return (folder / "report.html").read_text("utf-8").partition("</main>")[0]


def test_the_proposed_range_resumes_the_study(tmp_path):
    space = {"learning_rate": {"min": 1e-5, "max": 1e-3, "log": True}}
    run(settings_with(tmp_path, space=space, trials=20, sampler="qmc"), FakeTrainer(epochs=2))
    body = body_of(tmp_path)
    assert "Mostly <code>learning_rate</code>" in body
    assert "no export of this study" in body
    proposed = YAML(typ="safe").load(html.unescape(re.search(r'(?s)id="next-space">(.*?)</pre>', body)[1]))
    assert proposed == {"space": {"learning_rate": {"min": 1e-5, "max": 1e-2, "log": True}}}
    assert len(run(settings_with(tmp_path, space=proposed["space"], trials=21))[0]) == 21


def test_a_search_that_fails_leaves_its_reasons_and_names_are_not_markup(tmp_path):
    with pytest.raises(RunError):
        run(settings_with(tmp_path, name="<img src=x>"), FakeTrainer(faults={"all": "raise"}))
    body = body_of(tmp_path)
    assert "No trial has completed" in body
    assert "the real cause" in body
    assert "<img" not in body


def test_several_objectives_add_the_trade_off(tmp_path):
    def train(trial):
        size = trial.params["units_0"]
        return TrialResult(Outcome.COMPLETED, 1 / size, 1, {"rmse": 1 / size, "parameters": size})

    settings = settings_with(tmp_path, objective=["rmse", "parameters"], trials=12)
    assert run(settings, lambda: train)[1] == []
    report_study(settings)
    assert "What a smaller model costs" in body_of(tmp_path)
    assert "Mostly <code>units_0</code>" in body_of(tmp_path)


def test_report_needs_only_the_study(tmp_path):
    with pytest.raises(InputError, match="There is no study"):
        report_study(settings_with(tmp_path))
    run(settings_with(tmp_path, trials=1))
    (tmp_path / "report.html").unlink()
    report_study(settings_with(tmp_path, space={}))
    assert "Trial 0 leads" in body_of(tmp_path)


def test_a_report_that_cannot_be_written_does_not_fail_the_search(tmp_path):
    (tmp_path / "report.html").mkdir()
    trials, [notice] = run(settings_with(tmp_path, trials=1))
    assert trials[0].outcome == "completed"
    assert "the report could not be written" in notice
    assert not list(tmp_path.glob(".report*"))
