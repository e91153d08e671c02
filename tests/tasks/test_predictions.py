"""Each kind of prediction, from the space file to `predict`, `evaluate`, the report and every format."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

import hpsearch
from hpsearch.base.errors import DataWarning, InputError
from hpsearch.cli.summary import print_summary
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import Summary, run_search
from hpsearch.models.keras_trainable import KerasTrainable
from hpsearch.trials.base import Selection
from tests.export.exports import exported, jobs_in_process
from tests.small_tables import prepared, set_up, space_file, table

PROFIT = """
def profit(labels, predictions, weights):
    assert labels.shape == predictions.shape == weights.shape
    return weights @ ((predictions > 0.2) * (5 * labels - 1)) / weights.sum()

def each(labels, predictions, weights):
    return labels - predictions

def broken(labels, predictions, weights):
    return 1 / 0
"""
KINDS = {
    "rare": {
        "data": {"label": "order", "positive": "fraud", "class_weight": "balanced"},
        "export": {"threshold": {"recall": 0.9}},
    },
    "counts": {
        "data": {"label": "visits", "features": {"numeric": ["size", "upper"]}},
        "objective": "poisson",
        "export": {"intervals": 0.9},
    },
    "numbers": {"data": {"label": ["price", "rent"]}, "space": {"heads": 2}, "export": {"intervals": 0.8}},
    "flags": {"data": {"label": ["sold", "order"], "stream": True}, "export": {"threshold": "f1"}},
}


def rows(count=1000, seed=0):
    frame, random = table(count, seed), np.random.default_rng([seed, 1])
    signal = (frame["price"].to_numpy() - 5000) / 1000
    return frame.with_columns(
        order=np.where(signal + random.normal(0, 0.6, count) > 2.3, "fraud", "ok"),
        visits=random.poisson(np.exp(signal - 1)),
        rent=signal / 100 + random.normal(0, 0.002, count),
        change=signal,
        upper=frame["age"],  # Named like an output.
    )


def own(folder, name="profit"):
    (folder / "cost.py").write_text(PROFIT)
    return {"objective": {"name": name, "direction": "maximize", "function": f"{folder}/cost.py:{name}"}}


def model_of(folder, kind, *layers):
    common = {"data": {"test": 0.2, "validation": 0.3}, "training": {"epochs": 6}}
    return hpsearch.load(exported(folder, common, KINDS[kind], *layers, frame=rows()))


def said_of(model, capsys):
    """The summary, and the report."""
    print_summary(Summary(load_settings([space_file(model.path.parent)])[0], info=model.info), as_json=False)
    return capsys.readouterr().out, (model.path.parent / "report.html").read_text("utf-8")


def test_a_rare_class_under_the_users_metric(tmp_path, capsys):
    model, new = model_of(tmp_path, "rare", own(tmp_path)), rows(3000, seed=1)
    predicted, scores, threshold = model.predict(new), model.evaluate(new), model.info["threshold"]
    is_fraud, is_flagged = new["order"] == "fraud", predicted["prediction"] == "fraud"
    assert is_flagged.equals(predicted["probability_fraud"] >= np.float32(threshold["value"]))
    assert scores["recall"] == pytest.approx(reference.recall_score(is_fraud, is_flagged))
    assert 0.9 <= threshold["held_out"]["recall"] < 0.94 and 0.8 < scores["recall"] < 0.98
    assert predicted["probability_fraud"].mean() == pytest.approx(is_fraud.mean(), abs=0.03)
    assert list(model.info["test"]) == ["profit", "precision", "recall"]
    assert model.info["test_constant"]["profit"] < model.info["test_interval"]["profit"][0]
    summary, report = said_of(model, capsys)
    assert "fraud from a probability of" in summary
    assert "observed share" in report and "It predicts <code>fraud</code>" in report


def test_counts_with_intervals(tmp_path, capsys):
    model, new = model_of(tmp_path, "counts"), rows(3000, seed=1)
    predicted, scores = model.predict(new), model.evaluate(new)
    assert model.info["task"] == "count" and predicted.columns == ["prediction", "lower", "upper"]
    with pytest.warns(DataWarning, match="far outside"):
        assert model.predict(new.with_columns(size=-1e6)).to_numpy().min() >= 0
    assert scores["poisson"] < 1.25 and scores["coverage"] == pytest.approx(0.9, abs=0.05)
    assert scores["coverage"] == new["visits"].is_between(predicted["lower"], predicted["upper"]).mean()
    summary, report = said_of(model, capsys)
    assert "90% (test rows: coverage=" in summary and "90% intervals hold" in report


def test_several_numbers_of_unlike_scales(tmp_path, capsys):
    model, new = model_of(tmp_path, "numbers"), rows(1000, seed=1)
    predicted, scores = model.predict(new), model.evaluate(new, losses=tmp_path / "losses.csv")
    assert predicted.columns[2:4] == ["upper_price", "prediction_rent"]
    assert model.predict(new[:0]).schema == predicted.schema
    for name in ("price", "rent"):
        assert scores[f"r2_{name}"] == pytest.approx(
            reference.r2_score(new[name], predicted[f"prediction_{name}"])
        )
        assert scores[f"r2_{name}"] > 0.85 and 0.72 < scores[f"coverage_{name}"] < 0.92
    assert pl.read_csv(tmp_path / "losses.csv")["loss"].mean() == pytest.approx(scores["mse"], 1e-4)
    summary, report = said_of(model, capsys)
    assert "rent: rmse=" in summary and "actual rent" in report


def test_several_flags_each_have_a_threshold(tmp_path, capsys):
    model, new = model_of(tmp_path, "flags"), rows(1000, seed=1)
    predicted, scores = model.predict(new), model.evaluate(new)
    assert predicted.columns == [
        "prediction_sold",
        "probability_sold",
        "prediction_order",
        "probability_order",
    ]
    for name, positive in (("sold", "sí"), ("order", "ok")):
        chosen, cut = predicted[f"prediction_{name}"] == positive, model.info["by_label"][name]["threshold"]
        assert chosen.equals(predicted[f"probability_{name}"] >= np.float32(cut["value"]))
        assert scores[f"f1_{name}"] == pytest.approx(reference.f1_score(new[name] == positive, chosen))
        assert scores[f"auc_{name}"] > 0.9
    assert said_of(model, capsys)[1].count("observed share") == 2


def test_the_example_finds_cancelled_flights(tmp_path, pytestconfig):
    quick = {"study": {"trials": 2, "workers": 1}, "training": {"epochs": 6}, "export": {"formats": "keras"}}
    example = pytestconfig.rootpath / "search_spaces/rare-classes.yaml"
    with jobs_in_process():
        info = run_search(load_settings([example, quick, {"output": str(tmp_path)}])[0], [], export=True).info
    assert info["threshold"]["class"] == "cancelled" and 0.5 < info["test"]["recall"] < 0.9
    assert info["test"]["average_precision"] > 3 * info["test_constant"]["average_precision"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_same_outputs(tmp_path, kind):
    """An export compares each format with the trained network."""
    formats = ["keras", "saved_model", "litert", "onnx"]
    assert model_of(tmp_path, kind, {"export": {"formats": formats}}).info["formats"] == formats


@pytest.mark.slow
def test_a_trial_without_its_predictions_is_trained_again_for_them(tmp_path, monkeypatch):
    usual, publish = model_of(tmp_path / "usual", "rare").info["threshold"], KerasTrainable.publish

    def from_elsewhere(self, job, selection, folder):
        bare = replace(selection.winner, snapshot=None)
        return publish(self, job, Selection(bare, [bare], selection.validation, selection.facts), folder)

    monkeypatch.setattr(KerasTrainable, "publish", from_elsewhere)
    assert model_of(tmp_path / "again", "rare").info["threshold"] == usual


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        ({"export": {"threshold": "f1"}}, "a threshold parts two classes"),
        ({"export": {"threshold": "recall"}}, "give the least recall to reach"),
        ({"export": {"threshold": "auc"}}, 'no threshold maximises "auc"'),
        ({"export": {"threshold": {"recall": 90}}}, "expected a share above 0 and up to 1"),
        ({"export": {"threshold": 1}}, "expected a probability between 0 and 1"),
        ({"export": {"intervals": 0.999}}, "need 999 held-out rows, and there are 60"),
        ({"export": {"intervals": 0.9}, "data": {"label": "sold"}}, "intervals are for numbers"),
        ({"data": {"label": "order", "positive": "Frauds"}}, 'Did you mean "fraud"'),
        ({"data": {"label": "grade", "positive": "top"}}, "one of two classes"),
        ({"data": {"label": "change"}, "objective": "rmsle"}, "needs labels of 0 or more"),
        ({"data": {"label": "change"}, "training": {"metrics": "poisson"}}, "poisson needs labels of 0"),
        ({"data": {"label": ["price", "sold"]}}, '"price" is regression and "sold" is binary'),
        ({"data": {"label": ["sold", "grade"]}}, '"grade" has 3 classes'),
        ({"data": {"label": ["price", "price"]}}, "listed twice"),
        ({"data": {"label": ["price", "size"]}}, "is also in data.label"),
        ({"data": {"label": []}}, "expected a column's name"),
        ({"data": {"label": ["sold", "order"], "class_weight": "balanced"}}, "it is for one label"),
        ({"data": {"label": ["price", "rent"]}, "model": "a.py:b", "space": "auto"}, "It predicts one label"),
        ({"objective": {"name": "profit", "direction": "maximize"}}, 'say what computes "profit"'),
        ({"objective": {"name": "f1", "direction": "maximize", "function": "a.py:b"}}, '"f1" is taken'),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_work_is_refused_before_the_search(tmp_path, layer, problem):
    with pytest.raises(InputError, match=problem):
        prepared(tmp_path, layer, frame=rows(300))


@pytest.mark.parametrize(
    ("name", "problem"),
    [("each", "must return one number"), ("broken", "cost.py:10: ZeroDivisionError"), ("gone", 'no "gone"')],
)
def test_a_faulty_metric_is_refused_before_the_search(tmp_path, name, problem):
    with pytest.raises(InputError, match=problem):
        prepared(tmp_path, own(tmp_path, name), task="binary")


def test_only_an_edit_that_changes_a_metrics_values_changes_the_study(tmp_path):
    def fingerprint(code):
        layer = own(tmp_path)
        (tmp_path / "cost.py").write_text(code)
        return set_up(
            load_settings([space_file(tmp_path, "binary"), layer])[0], tmp_path
        ).checked_fingerprint()

    assert (
        fingerprint(PROFIT)
        == fingerprint(f"# A remark.{PROFIT}")
        != fingerprint(PROFIT.replace("5 *", "6 *"))
    )


def test_a_later_layer_replaces_a_threshold_whole(tmp_path):
    layers = [{"export": {"threshold": {goal: 0.9}}} for goal in ("recall", "precision")]
    assert load_settings([space_file(tmp_path), *layers])[0].export.threshold == {"precision": 0.9}
