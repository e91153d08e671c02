"""One contract for every family beside the MLP, and what each must get right of its own."""

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import hpsearch
from hpsearch.base.errors import InputError
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import export_study, run_search
from hpsearch.models.built_in.categories import CategoryFeatures
from hpsearch.models.built_in.families import FAMILIES
from hpsearch.models.built_in.kernel import family as kernel
from hpsearch.models.built_in.kernel.basis import Basis
from hpsearch.models.built_in.kernel.metric import Metric, distances, gradient
from hpsearch.models.settings.catalog import FAMILY, MLP
from hpsearch.networks.batches import mapped_rows
from hpsearch.tabular.data.dataset import Split
from tests.export.exports import exported, jobs_in_process
from tests.small_tables import prepared, space_file, table

every_family = pytest.mark.parametrize("name", FAMILIES)
QUICK = {"max_teraflops": 1e-3}


def with_many_shops(rows=400):
    """A category that is too large for indicators, and a text, each of which tells part of the price."""
    frame, random = table(rows), np.random.default_rng(1)
    shop, is_new = random.integers(40, size=rows), random.integers(2, size=rows)
    return frame.with_columns(
        shop=pl.Series([f"shop {each}" for each in shop]),
        note=np.array(["an old and worn thing", "brand new in its box"])[is_new],
        price=frame["price"] + 1000 * (shop % 2) + 300 * is_new,
    )


def family_on(folder, name, *layers, task="regression", frame=None):
    _, config, dataset = prepared(
        folder, {"space": {"family": name} | QUICK}, *layers, task=task, frame=frame
    )
    split = Split(dataset.fitted_rows(), dataset.validation_rows())
    return FAMILIES[name](config, dataset, 0), split


def test_the_space_file_knows_every_family():
    assert {MLP, *FAMILIES} == set(FAMILY.options)


@every_family
@pytest.mark.parametrize(
    ("task", "data"),
    [
        ("regression", {"features": {"text": ["note"]}}),
        ("regression", {"task": "count"}),
        ("regression", {"label": ["price", "size"], "features": {"numeric": ["age"]}}),
        ("binary", {"class_weight": "balanced"}),
        ("multiclass", {"weight": "size", "features": {"numeric": ["age"]}}),
    ],
)
def test_its_keras_layers_give_what_it_was_scored_on(tmp_path, monkeypatch, name, task, data):
    monkeypatch.setattr(kernel, "CELL_ROWS", 100)
    family, split = family_on(tmp_path, name, {"data": data}, task=task, frame=with_many_shops())
    inputs = {key: each[split.held_out] for key, each in mapped_rows(family.dataset, "robust")[0].items()}
    [weights], units = family.fit([split])
    for own, expected in ((weights, units), family.refit(split, [weights])):
        outputs = family.label.output_layer(tf.constant(expected, tf.float32))
        np.testing.assert_allclose(family.network(own, "network")(inputs), outputs, rtol=1e-3, atol=2e-3)


@every_family
def test_one_seed_gives_one_model_and_held_out_labels_do_not_enter_it(tmp_path, name):
    family, split = family_on(tmp_path, name, frame=with_many_shops())
    weights, units = family.fit([split])
    again, other = (type(family)(family.config, family.dataset, 0) for _ in range(2))
    np.testing.assert_array_equal(again.fit([split])[1], units)

    other.labels = family.labels.copy()
    other.labels[split.held_out] = 0
    fresh = type(family)(family.config, family.dataset, 0)
    np.testing.assert_array_equal(other.refit(split, weights)[1], fresh.refit(split, weights)[1])


@every_family
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_it_learns_and_is_exported(tmp_path, monkeypatch, name, task):
    monkeypatch.setattr(kernel, "CELL_ROWS", 300)
    edge = ["litert", "onnx"] * (task == "multiclass" and name != "kernel")  # It has the layers of radial.
    layer = {
        "data": {"test": 0.3},
        "space": {"family": name} | QUICK,
        "export": {"formats": ["keras", *edge]},
    }
    info = hpsearch.load(exported(tmp_path, layer, task=task, frame=with_many_shops(800))).info
    metric = info["objective"]["name"]
    assert info["test"][metric] < 0.7 * info["test_constant"][metric]
    assert info["formats"] == ["keras", *edge]


@every_family
def test_what_it_cannot_do_is_refused_before_the_search(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} takes no limit on parameters"):
        family_on(tmp_path, name, {"study": {"constraints": {"parameters": {"max": 100}}}})
    with pytest.raises(InputError, match=f"{name} cannot be fitted to a streamed table"):
        family_on(tmp_path, name, {"data": {"stream": True}})


def test_a_row_never_sees_its_own_label_in_a_categorys_statistics(tmp_path):
    _, _, dataset = prepared(tmp_path, frame=with_many_shops())
    rows, features = np.arange(len(dataset.labels())), CategoryFeatures(dataset, 0)
    noise = np.random.default_rng(0).normal(size=(len(rows), 1))
    assert abs(np.corrcoef(features.arrays(rows, noise)[0][-1][:, 0], noise[:, 0])[0, 1]) < 0.15
    parity = dataset.categories()[:, -1:] % 2.0
    assert np.corrcoef(features.arrays(rows, parity)[0][-1][:, 0], parity[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("criterion", ["likelihood", "leave_one_out"])
def test_a_kernels_gradient_is_that_of_its_criterion(tmp_path, monkeypatch, criterion):
    _, _, dataset = prepared(tmp_path)
    rows, random = np.arange(40), np.random.default_rng(0)
    targets = random.normal(size=(40, 2)).astype(np.float32)
    features = Basis(dataset, "robust").features(rows, targets)
    shapes = [(), features.groups.max() + 1, len(features.axes), (features.axes[-1] + 1,) * 2, (), ()]
    metric = Metric(*(random.normal(0, 0.1, shape) for shape in shapes))

    def cost(metric):
        points = (features.values @ metric.projection(features)).astype(float)
        apart = distances(points, points)
        matrix = np.exp(-apart) * (1 + metric.smoothness * apart) + metric.noise * np.eye(40)
        solved = (inverse := np.linalg.inv(matrix)) @ targets
        if criterion == "likelihood":
            return np.linalg.slogdet(matrix)[1] + 40 * np.log(np.vdot(solved, targets))
        return 20 * np.log(np.square(solved / np.diag(inverse)[:, None]).sum())

    slopes = gradient(metric, features, rows, targets, np.ones(40, np.float32), criterion)
    for field, value, slope in zip(Metric._fields, metric, slopes, strict=True):
        step = 0.003 * random.normal(size=np.shape(value))
        up, down = (cost(metric._replace(**{field: value + sign * step})) for sign in (1, -1))
        assert np.vdot(slope, step) == pytest.approx((up - down) / 2, rel=0.02, abs=1e-6), field

    monkeypatch.setattr("scipy.linalg.lapack.spotri", lambda factor, **_: (factor, 1))
    assert gradient(metric, features, rows, targets, np.ones(40, np.float32), criterion) is None


def test_the_built_in_space_averages_families_and_can_still_be_fine_tuned(tmp_path):
    search = {"space": {"preset": "light"} | QUICK, "study": {"trials": 3}, "export": {"formats": "keras"}}
    data = space_file(tmp_path, frame=with_many_shops())["data"]
    layers = [{"data": data, "output": str(tmp_path / "out")}, search]
    with jobs_in_process():
        summary = run_search(load_settings(layers)[0], [], export=True)
        assert [trial.params["family"] for trial in summary.trials] == [MLP, "sparse", "radial"]
        families = {each["config"]["family"]["name"] for each in summary.info["ensemble"]["members"]}
        assert {MLP} < families
        assert summary.info["validation"]["rmse"] < min(trial.value for trial in summary.trials)
        assert next(iter(summary.info["importance"]["columns"])) == "size"

        tuning = {"training": {"init_from": str(tmp_path / "out" / "best"), "epochs": 1}}
        assert exported(tmp_path / "tuned", tuning, frame=with_many_shops()).is_dir()
        # A limit that comes later leaves only the MLP.
        limit = {"study": {"constraints": {"parameters": {"max": 10**6}}}}
        assert export_study(load_settings([*layers, limit])[0], [], None).info["params"]["family"] == MLP


def test_a_texts_statistic_is_a_regression_on_its_terms(tmp_path):
    frame = with_many_shops()
    _, _, dataset = prepared(
        tmp_path, {"data": {"features": {"text": ["note"], "embedding": []}}}, frame=frame
    )
    is_new = frame["note"].str.contains("new").to_numpy()[:, None] * 1.0
    rows, features = np.arange(len(is_new)), CategoryFeatures(dataset, 0)
    statistic = features.arrays(rows, is_new[:300])[0][-1][:, 0]
    np.testing.assert_array_equal(statistic > 0, is_new[:, 0] > 0)


def test_trees_from_a_sample_get_more_rounds_on_all_rows_only_while_there_is_time(tmp_path):
    space = {"family": {"trees": {"learning_rate": 0.01}}, "sample_rows": 20, "max_teraflops": 0}
    family, split = family_on(tmp_path, "trees", {"space": space})
    fitted = [[np.zeros((31, 1))]]  # Only the number of rounds is read: thirty, after the constants.
    assert len(family.refit(split, fitted)[0][0]) > 31
    assert len(family.refit(split, fitted, deadline=0)[0][0]) == 31
