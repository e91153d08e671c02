"""The LiteRT file that `auto` adds, so that predicting needs no TensorFlow."""

import numpy as np
import pytest

import hpsearch
from hpsearch.config.loading import load_settings
from hpsearch.models.export import to_litert
from hpsearch.models.export.conversion import optional_formats
from hpsearch.models.export.folder import read_folder
from tests.cli.test_imports import FOR_THE_STUDY, UNUSED, imported_by
from tests.export.exports import exported
from tests.export.test_explaining import FROZEN
from tests.small_tables import table

AUTO = {"export": {"formats": "auto"}}


def test_the_default_export_predicts_without_tensorflow_or_the_study(tmp_path):
    model = hpsearch.load(exported(tmp_path, AUTO))
    assert model.info["formats"] == ["keras", "saved_model", "litert"]
    program = (
        "import hpsearch, polars; from hpsearch.cli.app import main\n"
        "hpsearch.load(sys.argv[2]).predict(polars.read_csv(sys.argv[3])[:1]); main()"
    )
    assert not imported_by(program, "predict", model.path, tmp_path / "table.csv") & {*FOR_THE_STUDY, *UNUSED}
    rows = table(20)
    one_by_one = [model.predict(row)["prediction"][0] for row in rows.iter_slices(1)]
    np.testing.assert_allclose(one_by_one, model.predict(rows)["prediction"], rtol=1e-5)


def test_a_conversion_that_nobody_asked_for_may_fail(tmp_path, monkeypatch):
    def fail(*_):
        raise hpsearch.RunError("no such operator")

    monkeypatch.setattr(to_litert, "write", fail)
    model = hpsearch.load(exported(tmp_path, AUTO))
    assert model.info["formats"] == ["keras", "saved_model"] and "failed_formats" not in model.info
    assert model.info["skipped_formats"] == {"litert": "no such operator"}


@pytest.mark.parametrize(
    ("folder", "layer", "expected"),
    [
        ("regression", {}, ["litert"]),
        ("regression", {"export": {"formats": ["auto", "litert"]}}, []),
        ("regression", {"export": {"formats": ["keras", "saved_model"]}}, []),
        ("regression", {"model": "model.py:build"}, []),
        ("families_threshold", {}, []),  # It has free text.
    ],
)
def test_it_is_tried_only_where_it_can_work(folder, layer, expected):
    settings, _ = load_settings([{"data": {"train": "rows.csv", "label": "y"}}, layer])
    assert optional_formats(settings, read_folder(FROZEN / folder)[2]) == expected
