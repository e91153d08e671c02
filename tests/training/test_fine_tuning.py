import shutil

import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.models.built_in.mlp.fitting import MlpFitting
from hpsearch.models.export.model import Model
from hpsearch.tabular.data.transform import encode_inputs
from tests.data.tables import read_examples
from tests.export.exports import exported
from tests.small_tables import COLOURS, RICH_SPACES, prepared, table


def changed_table():
    """Other statistics, a category gone, and new ones that sort first."""
    frame = table(seed=1, colours=["amber", *COLOURS[1:]])
    return frame.with_columns(
        pl.col("size") + 1, pl.col("price") * 2, pl.col("shop").replace("shop 3", "a kiosk")
    )


def tuning(folder, earlier, **training):
    layers = (
        {"space": "auto"},
        {"space": {"learning_rate": 0.01}, "training": {"init_from": earlier, **training}},
    )
    settings, config, dataset = prepared(folder, *layers, frame=changed_table())
    return MlpFitting(config, dataset, 5, settings), config, dataset


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("earlier"), {"space": {"hidden_units": [8, 5]}})


@pytest.mark.parametrize(("name", "tolerance"), [(None, 1e-5), ("periodic", 1e-5), ("heads and bins", 0.06)])
def test_it_starts_from_the_earlier_predictions(tmp_path, earlier, name, tolerance):
    earlier = exported(tmp_path / "earlier", {"space": RICH_SPACES[name]}) if name else earlier
    fitting, config, dataset = tuning(tmp_path, earlier)
    rows = table(seed=2).filter(pl.col("size").is_between(8, 13), pl.col("age").fill_null(1) < 8)
    inputs = read_examples(rows, dataset.encoding, labelled=False).inputs
    numbers, categories = encode_inputs(inputs, dataset.encoding, config.scaling)
    outputs = fitting.network({"numbers": numbers, "categories": categories})
    predictions = dataset.encoding.label.predictions(outputs)
    np.testing.assert_allclose(predictions, Model(earlier).predict(rows)["prediction"], rtol=tolerance)


def test_frozen_layers_hold_still(tmp_path, earlier):
    fitting, _, _ = tuning(tmp_path, earlier, freeze=["hidden_*"])
    before = fitting.network.get_weights()
    fitting.run_epoch(1)
    weights = zip(fitting.network.weights, before, fitting.weights()[0], strict=True)
    moved = {weight.path.split("/")[0] for weight, old, new in weights if (old != new).any()}
    assert moved == {"embedding_shop", "output"}


def test_mistakes_are_named(tmp_path, earlier):
    with pytest.raises(InputError, match='Did you mean "hidden_0"'):
        tuning(tmp_path, earlier, freeze=["hiden_0"])
    with pytest.raises(InputError, match="nothing to train"):
        tuning(tmp_path, earlier, freeze=["*"])
    with pytest.raises(InputError, match="not a model folder"):
        tuning(tmp_path, tmp_path)


def test_a_damaged_model_is_named_before_any_trial(tmp_path, earlier):
    path = shutil.copytree(earlier, tmp_path / "copy") / "model.keras"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"copy/model\.keras is damaged"):
        tuning(tmp_path, path.parent)
