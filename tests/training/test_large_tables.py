"""What large tables and forecasts need: the linear path, samples to screen on, and no memory of dates."""

import datetime

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

import hpsearch
from hpsearch.base.errors import InputError
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.models.built_in import for_the_table, trainable, trees
from hpsearch.models.built_in.linear_baseline import linear_scores
from hpsearch.models.presentation import ModelPresentation
from hpsearch.models.train import train_fixed
from hpsearch.tabular.data.table import load_table
from tests.export.exports import exported, jobs_in_process
from tests.small_tables import LABELS, prepared, set_up, table

TREES = {"family": {"trees": {"depth": 2}}, "max_teraflops": 1e-4}


def line_of(folder, **columns):
    pl.DataFrame(columns).write_parquet(folder / "rows.parquet")
    data = load_settings([{"data": {"train": str(folder / "rows.parquet"), "label": "y"}}])[0].data
    encoding = load_table(data).encode(folder / "arrays", ["robust"]).encoding
    slopes = zip(encoding.features, encoding.line, strict=False)
    return {each.column: slope * encoding.label.spread for each, [slope] in slopes if slope}


def test_the_line_takes_only_what_is_linear(tmp_path):
    straight, bent, idle, noise = np.random.default_rng(0).normal(size=(4, 2000))
    y = 6 * straight + 2 * np.abs(bent) + bent + noise
    assert line_of(tmp_path, straight=straight, bent=bent, idle=idle, y=y) == pytest.approx(
        {"straight": 6}, rel=0.02
    )
    assert line_of(tmp_path, x=straight, y=np.exp(straight)) == {}
    assert line_of(tmp_path, x=straight, y=straight + 3 * noise) == {}
    with_typos = np.where(np.arange(2000) % 300, straight, 1000)
    assert line_of(tmp_path, x=with_typos, y=6 * straight + noise) == {}


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("space", [TREES, {"heads": 2}], ids=["trees", "mlp"])
def test_large_values_extrapolate_also_after_fine_tuning(tmp_path, space):
    frame = table().with_columns(price=pl.col("price") + 2000 * pl.col("size"))
    far = frame[:1].with_columns(size=pl.col("size") + 100)

    def slope(model):
        near, beyond = (hpsearch.load(model).predict(each)["prediction"][0] for each in (frame[:1], far))
        return (beyond - near) / 100

    model = exported(tmp_path, {"space": space | {"linear_path": True}}, frame=frame)
    assert slope(model) == pytest.approx(2500, rel=0.03)
    if space is not TREES:
        tuning = {"training": {"init_from": str(model), "epochs": 1}}
        assert slope(exported(tmp_path / "tuned", tuning, frame=frame[:40])) == pytest.approx(2500, rel=0.03)


def test_a_trial_trains_on_the_sample_and_the_export_on_every_row(tmp_path, monkeypatch):
    seen, booster = [], trees.Booster

    def counting(columns, starts, trained, parameters):
        seen.append(len(trained.labels))
        return booster(columns, starts, trained, parameters)

    monkeypatch.setattr(trees, "Booster", counting)
    model = exported(tmp_path, {"space": TREES | {"sample_rows": 100}})
    assert seen == [100, 300] and hpsearch.load(model).info["retrained_on"] == "all"


def test_the_sample_is_of_training_rows_from_all_over_the_table(tmp_path):
    dataset = prepared(tmp_path)[2]
    [whole], [sampled] = dataset.splits(), dataset.splits(60)
    assert len(set(sampled.trained)) == 60 and set(sampled.trained) < set(whole.trained)
    assert np.ptp(sampled.trained) > 250
    np.testing.assert_array_equal(sampled.held_out, whole.held_out)
    np.testing.assert_array_equal(dataset.splits(1000)[0].trained, whole.trained)


@pytest.fixture
def many_rows(tmp_path, monkeypatch):
    """A space file whose 240 training rows count as many."""
    monkeypatch.setattr(trainable, "_FAMILY_ROWS", 100)
    monkeypatch.setattr(for_the_table, "_SAMPLED_PAST", 100)
    monkeypatch.setattr(for_the_table, "_LEAST_SAMPLE", 80)
    table().drop("sold", "grade").write_csv(tmp_path / "rows.csv")
    data = {"train": str(tmp_path / "rows.csv"), "label": "price", "validation": 0.2}
    return {"data": data, "output": str(tmp_path / "out")}


def test_a_large_table_keeps_its_trees_and_is_screened_on_a_sample(many_rows, tmp_path):
    ready = set_up(load_settings([many_rows])[0], tmp_path / "arrays")
    assert {"mlp", "trees"} <= set(ready.settings.space.family.values)
    assert ready.settings.space.sample_rows.values == (80,) and ready.publishing_time.retraining_ratio > 3
    with pytest.raises(InputError, match="kernel takes at most 100 training rows"):
        set_up(load_settings([many_rows, {"space": {"family": "kernel"}}])[0], tmp_path / "arrays")


def test_an_earlier_study_of_a_large_table_keeps_to_its_mlps(many_rows):
    settings = load_settings([many_rows])[0]
    earlier = trainable.default_space(settings, "regression", 240)
    assert trainable.complete(settings, "regression", 240, earlier).space.family.values == ("mlp",)


def test_it_is_said_when_trees_are_left_out(many_rows, tmp_path):
    notes = set_up(load_settings([many_rows, {"data": {"stream": True}}])[0], tmp_path / "arrays").table.notes
    assert "Only MLPs are searched, since a model of trees cannot be fitted to a streamed table." in notes


@pytest.fixture
def forecast(tmp_path):
    """A space file for ten months of rows, in which each day has its own luck, and two more to test on."""
    random = np.random.default_rng(0)
    day, x = np.repeat(np.arange(365), 12), random.normal(size=365 * 12)
    rows = pl.DataFrame(
        {"when": np.datetime64("2023-01-01") + day, "x": x, "y": 2 * x + random.normal(size=365)[day]}
    )
    rows = rows.with_columns(month=pl.col("when").dt.month())
    rows.filter(pl.col("month") <= 10).write_csv(tmp_path / "train.csv")
    rows.filter(pl.col("month") > 10).write_csv(tmp_path / "test.csv")
    data = {name: str(tmp_path / f"{name}.csv") for name in ("train", "test")} | {"label": "y"}
    return {"data": data, "output": str(tmp_path / "out"), "export": {"formats": "keras"}}


def test_later_test_rows_make_the_built_in_space_a_forecast(forecast, tmp_path):
    ready = set_up(load_settings([forecast])[0], tmp_path / "arrays")
    assert ready.settings.data.split.time == "when"
    assert ready.table.clocks == {"when": [0], "month": [0]}
    assert ready.settings.space.scaling.values == ("steady",)

    at_random = set_up(load_settings([forecast, {"data": {"split": "random"}}])[0], tmp_path / "arrays")
    assert not at_random.table.clocks and "steady" not in at_random.settings.space.scaling.values


def test_a_forecast_may_use_the_date_where_the_label_has_a_trend(forecast, tmp_path):
    rows = pl.read_csv(tmp_path / "train.csv")
    rows.with_columns(pl.col("y") + pl.col("month")).write_csv(tmp_path / "train.csv")
    space = set_up(load_settings([forecast])[0], tmp_path / "arrays").settings.space
    assert {each["scaling"] for each in space.starts()} == {"robust", "steady"}


def test_the_linear_baseline_of_a_forecast_follows_a_column_that_moves_on(forecast, tmp_path):
    for role in ("train", "test"):
        rows = pl.read_csv(path := tmp_path / f"{role}.csv")
        rows.with_columns(pl.col("y") + 10 * pl.col("month")).write_csv(path)
    ready = set_up(load_settings([forecast])[0], tmp_path / "arrays")
    assert set(ready.dataset.encoding.scalings) == {"robust", "steady"}
    assert linear_scores(["rmse"], ready.dataset, ready.table.test)["rmse"] < 3


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_the_linear_baseline_is_that_of_scikit_learn(tmp_path, task):
    frame = table(700).with_columns(pl.col("age").fill_null(2), pl.col("size") ** 4)
    frame[400:].write_csv(tmp_path / "test.csv")
    layer = {"data": {"test": str(tmp_path / "test.csv")}, "training": {"epochs": 1}}
    info = hpsearch.load(exported(tmp_path, layer, task=task, frame=frame[:400])).info

    numbers, y = frame.select("size", "age").to_numpy(), frame[LABELS[task]].to_numpy()
    x = np.hstack([numbers / numbers.std(axis=0), frame.select("colour", "shop").to_dummies()])
    if task == "regression":
        expected = root_mean_squared_error(y[400:], Ridge().fit(x[:400], y[:400]).predict(x[400:]))
    else:
        expected = log_loss(y[400:], LogisticRegression().fit(x[:400], y[:400]).predict_proba(x[400:]))
    assert info["test_linear"] == {info["objective"]["name"]: pytest.approx(expected, rel=0.02)}
    assert "a linear model" in dict(ModelPresentation().summary_rows(info, "best"))["Test"]


def test_a_study_that_began_with_a_random_split_keeps_it(forecast, tmp_path):
    begun = {"data": {"split": "random"}, "space": TREES, "study": {"trials": 1}}
    with jobs_in_process():
        run_search(load_settings([forecast, begun])[0], [], export=False)
    assert set_up(load_settings([forecast])[0], tmp_path / "arrays").settings.data.split.time is None


def test_a_steady_model_predicts_alike_for_any_week(forecast, tmp_path):
    space = {
        "space": TREES | {"scaling": "steady", "linear_path": True},
        "data": {"split": {"time": "when"}, "validation": 0.02},
    }
    settings = load_settings([forecast, space, {"export": {"formats": "litert"}}])[0]
    with jobs_in_process():
        train_fixed(settings, [])
    mondays = [datetime.date(2023, 1, 2) + datetime.timedelta(weeks=each) for each in range(0, 60, 7)]
    rows = pl.DataFrame({"when": mondays, "x": 0.5, "month": [each.month for each in mondays]})
    model = hpsearch.load(settings.output)
    assert "litert" in model.info["formats"] and model.predict(rows)["prediction"].n_unique() == 1
