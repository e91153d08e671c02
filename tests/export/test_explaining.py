"""`predict --explain`, and `evaluate --against`."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import hpsearch
from hpsearch.models.export.comparing import Answers, compared
from hpsearch.models.export.explaining import Explainer, typical_row
from hpsearch.models.export.folder import read_folder
from hpsearch.tabular.columns.numeric import Numeric
from hpsearch.tabular.columns.scaling import AffineScaling
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.tasks.classification import Binary
from hpsearch.tabular.tasks.regression import Regression
from hpsearch.tabular.tasks.several import Several
from tests.cli import in_process
from tests.cli.in_process import succeeding

FROZEN = Path(__file__).parents[1] / "release/frozen"
NEW, SALES = FROZEN.parent / "inputs/new.csv", FROZEN.parent / "inputs/sales.csv"


def explained(function, count, label=None):
    """Five random rows of numbers whose middles are 0, and their explanations."""
    encoding = Encoding(
        features=tuple(Numeric(column=f"x{at}") for at in range(count)),
        scalings={"robust": AffineScaling(center=(0,) * count, spread=(1,) * count)},
        label=label or Regression(column="y"),
    )
    rows = np.random.default_rng(0).normal(size=(count, 5)).astype(np.float32)
    inputs = {f"x{at}": each for at, each in enumerate(rows)}

    def run(given):
        return function(np.array(list(given.values())))

    return rows, pl.DataFrame(Explainer(encoding, run).columns(inputs, run(inputs)))


@pytest.mark.parametrize("count", [3, 7, 8, 300])
def test_a_pair_shares_its_product_and_an_unused_column_gets_nothing(count):
    x, found = explained(lambda x: {"prediction": 5 + 2 * x[0] + x[0] * x[1]}, count)
    expected = [np.full(5, 5), 2 * x[0] + x[0] * x[1] / 2, x[0] * x[1] / 2, *np.zeros((count - 2, 5))]
    np.testing.assert_allclose(found.to_numpy().T, expected, atol=1e-5)


def test_few_columns_are_exact_however_they_interact():
    x, found = explained(lambda x: {"prediction": x.prod(axis=0)}, 5)
    np.testing.assert_allclose(found.drop("base").to_numpy().T, [x.prod(axis=0) / 5] * 5, atol=1e-6)
    x, found = explained(lambda x: {"prediction": 1 + x[0]}, 1)
    np.testing.assert_allclose(found["contribution_x0"], x[0], atol=1e-6)


def test_several_labels_are_explained_apart():
    numbers = Several.of([Regression(column="a"), Regression(column="b")])
    x, found = explained(lambda x: {"prediction": x.T}, 2, numbers)
    assert found.columns == [
        f"{name}_{y}" for y in "ab" for name in ("base", "contribution_x0", "contribution_x1")
    ]
    np.testing.assert_allclose(
        found.to_numpy().T, [0 * x[0], x[0], 0 * x[0], 0 * x[0], 0 * x[0], x[1]], atol=1e-6
    )

    flags = Several.of([Binary(column=name, classes=("no", "yes")) for name in "ab"])
    x, found = explained(lambda x: {"probabilities": np.stack([0.5 - x.T / 9, 0.5 + x.T / 9], -1)}, 2, flags)
    np.testing.assert_allclose(
        found.select("base_b", "contribution_x1_b").to_numpy().T, [[0.5] * 5, x[1] / 9], atol=1e-6
    )


@pytest.mark.parametrize("name", ["regression", "classes", "families_threshold"])
def test_contributions_add_up_to_what_is_predicted(name):
    model = hpsearch.load(FROZEN / name)
    found = pl.read_csv(io.StringIO(succeeding("predict", model.path, NEW, "--explain")[0]))
    plain = pl.read_csv(FROZEN / name / "predictions.csv")
    assert found.columns == [
        *plain.columns,
        "base",
        *(f"contribution_{each}" for each in model.info["inputs"]),
    ]
    shares = plain.select(cs.starts_with("probability_")).to_numpy()
    expected = {0: lambda: plain["prediction"], 2: lambda: shares[:, 1], 3: lambda: shares.max(axis=1)}
    total = found.select(pl.sum_horizontal("base", cs.starts_with("contribution_"))).to_series()
    np.testing.assert_allclose(total, expected[len(model.info["classes"])](), rtol=1e-4, atol=1e-5)
    sizes = found.select(cs.starts_with("contribution_").abs().mean()).row(0, named=True)
    assert max(sizes, key=sizes.get) == "contribution_size"


def test_the_base_is_the_typical_row_whatever_else_is_asked():
    model, rows = hpsearch.load(FROZEN / "regression"), pl.read_csv(NEW)
    typical = pl.DataFrame(
        {name: each.tolist() for name, each in typical_row(read_folder(model.path)[2]).items()}
    )
    assert typical["size"][0] == pytest.approx(pl.read_csv(SALES)["size"].median(), rel=0.05)
    alone, among = (model.predict(each, explain=True)[0] for each in (rows[5:6], rows[5:]))
    assert alone["base"][0] == pytest.approx(model.predict(typical)["prediction"][0])
    np.testing.assert_allclose(alone.to_numpy(), among.to_numpy(), atol=0.01)
    assert model.predict(rows[:0], explain=True).schema == alone.schema
    with pytest.raises(hpsearch.InputError, match='"base" cannot be kept'):
        model.predict(rows.with_columns(base=1), keep="base", explain=True)


def test_the_interval_of_a_difference_is_that_of_paired_rows():
    random, count = np.random.default_rng(0), 2000
    labels = random.normal(size=count)
    errors = [shared := 10 * random.normal(size=count), shared * 1.01 + random.normal(size=count) / 10]
    first, second = (
        Answers(Regression(column="y"), labels, {"prediction": labels + each}, None, np.arange(count))
        for each in errors
    )
    found, gaps = compared(first, second), np.abs(errors[0]) - np.abs(errors[1])
    low, high = found["mae"]["interval"]
    assert found["mae"]["difference"] == pytest.approx(gaps.mean()) == (low + high) / 2
    assert high - low == pytest.approx(2 * 1.96 * gaps.std() / count**0.5, rel=0.15)
    assert {each["verdict"] for name, each in found.items() if name != "mape"} == {"better"}
    assert compared(second, first)["r2"]["verdict"] == "worse"
    assert compared(first, first)["rmse"]["verdict"] == "unclear"


def test_a_few_rows_give_no_verdict():
    first, second = (
        Answers(Regression(column="y"), np.ones(1), {"prediction": np.full(1, each)}, None, np.arange(1))
        for each in (1.0, 2.0)
    )
    assert compared(first, second)["mae"]["verdict"] == "unclear"


def test_two_folders_are_compared_on_the_scores_that_each_has_alone():
    rows, folders = FROZEN.parent / "inputs/reviews.csv", (FROZEN / "ensemble", FROZEN / "families_threshold")
    first, second = map(hpsearch.load, folders)
    found = json.loads(succeeding("evaluate", folders[0], rows, "--against", folders[1], "--json")[0])
    assert found == first.evaluate(rows, against=second)
    for key, model in (("value", first), ("against", second)):
        assert {name: each[key] for name, each in found.items()} == model.evaluate(rows)

    status, _, err = in_process.hpsearch("evaluate", folders[0], rows, "--against", FROZEN / "regression")
    assert status == 2 and 'different labels: "sold" and "price"' in err
