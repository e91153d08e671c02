import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from hpsearch.tabular.columns.scaling import MAX_KNOTS, fit_label
from hpsearch.tabular.data.encoding import CLIP, Encoding
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.settings.data import DataSettings
from tests.data.tables import load, trips, with_label

SCALINGS = ["standard", "robust", "quantile"]


def encoded(folder, cells, scaling, kind="numeric"):
    """The one column's encoding, fitted on every cell."""
    frame = pl.DataFrame({"a": cells, "y": np.arange(len(cells)) + 0.5})
    table = load_table(DataSettings(train=frame, validation=frame.head(1), label="y", features={kind: "a"}))
    dataset = table.encode(folder, [scaling])
    return dataset.numbers(scaling)[: len(cells)], dataset.encoding


def soft_clip(z):
    return z / np.sqrt(1 + (z / CLIP) ** 2)


def test_robust_scaling_ignores_an_outlier_and_flags_a_gap(tmp_path):
    numbers, _ = encoded(tmp_path, [*map(float, range(12)), 1e30, None], "robust")
    np.testing.assert_allclose(numbers[:, 0], [*soft_clip((np.arange(12) - 6) / 6), CLIP, 0], atol=1e-6)
    assert numbers[:, 1].tolist() == [0] * 13 + [1]


def test_robust_scaling_of_a_column_that_is_mostly_zero(tmp_path):
    numbers, _ = encoded(tmp_path, [0.0] * 97 + [1e-4, 2e-4, 50.0], "robust")
    np.testing.assert_allclose(numbers[-4:-1, 0], soft_clip(np.array([0, 0.5, 1])), atol=1e-6)


def test_standard_scaling(tmp_path):
    assert encoded(tmp_path, [1.0, 5.0] * 6, "standard")[1].scalings["standard"].model_dump() == {
        "center": (3,),
        "spread": (2,),
    }


def test_quantile_scaling_makes_a_skewed_column_normal(tmp_path):
    normal = np.random.default_rng(0).normal(size=5000)
    numbers, encoding = encoded(tmp_path, np.exp(normal), "quantile")
    assert np.median(np.abs(numbers[:, 0] - normal)) < 0.03
    (knots,) = encoding.scalings["quantile"].knots
    assert len(knots) == MAX_KNOTS and (np.diff(np.float32(knots)) > 0).all()


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("cells", [[7.0] * 12, [np.nan] * 12, [-3e38, 3e38] * 6, [0, 1e-44, np.inf] * 4])
def test_hostile_columns_stay_small(tmp_path, scaling, cells):
    _, encoding = encoded(tmp_path, pl.Series(cells, dtype=pl.Float64), scaling)
    inputs = {"a": np.float32([*cells, 0, -3e38, 3e38, np.nan, -np.inf])}
    assert np.abs(encode_inputs(inputs, encoding, scaling)[0]).max() <= CLIP * 1.001


def test_the_same_hour_has_the_same_place_on_any_day(tmp_path):
    hours = np.datetime64("2024-03-04T00", "ms") + np.arange(0, 72, 6).astype("timedelta64[h]")
    numbers, _ = encoded(tmp_path, hours, "standard", "datetime")
    trend, sine, cosine = numbers.T
    assert (np.diff(trend) > 0).all()
    np.testing.assert_allclose(sine, np.tile(sine[:4], 3), atol=0.02)  # one tick
    assert (sine.argmax() % 4, cosine.argmax() % 4) == (1, 0)


def test_a_wild_label_barely_moves_its_scale():
    labels = np.random.default_rng(0).normal(10, 2, size=100).astype(np.float32)
    assert fit_label(np.r_[labels, 1e12]) == pytest.approx((10, 2), abs=0.3)


def test_rows_written_in_stretches_are_those_of_the_serving_path(tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"a": random.normal(size=210_000), "b": np.repeat(list("uvw"), 70_000)})
    dataset = load_table(DataSettings(train=frame.with_columns(y="a"), label="y")).encode(
        tmp_path, ["robust"]
    )
    inputs = {"a": frame["a"].to_numpy().astype(np.float32), "b": frame["b"].to_numpy()}
    numbers, categories = encode_inputs(inputs, dataset.encoding, "robust")
    assert np.array_equal(dataset.numbers("robust"), numbers)
    assert np.array_equal(dataset.categories(), categories)


def test_what_crosses_to_a_worker_needs_no_polars(tmp_path):
    table = load(tmp_path, trips(), label="fare", weight="riders", test=0.1)
    dataset = table.encode(tmp_path, SCALINGS)
    assert Encoding.model_validate_json(dataset.encoding.model_dump_json()) == dataset.encoding
    assert (len(dataset.weights()), len(table.test.weights)) == (54, 6)
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps((dataset, table.test)), check=True)


def test_a_sample_has_the_awkward_rows(tmp_path):
    columns = with_label(mass=[5.5] * 300, town=["a", "b"] * 150)
    columns["mass"][101], columns["mass"][102], columns["town"][103] = None, 1e9, "rare"
    table = load(tmp_path, columns, validation=pl.DataFrame(columns))
    sample = table.sample(12)
    assert len(sample) == 12 and len(table.sample(1000)) == 300
    assert np.isnan(sample.inputs["mass"]).any() and 1e9 in sample.inputs["mass"]
    assert "rare" in sample.inputs["town"]
