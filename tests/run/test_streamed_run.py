import polars as pl
import pytest

import hpsearch
from tests.data.streams import shrink
from tests.small_tables import space_file, table


@pytest.mark.slow
def test_a_streamed_table_is_searched_scored_and_exported(tmp_path, monkeypatch):
    shrink(monkeypatch)
    frame = table(600).with_columns(w=pl.int_range(pl.len()) % 3).sort("price")
    layer = {
        "data": {"stream": True, "weight": "w", "test": 0.2},
        "space": {"numeric_embedding": {"piecewise_linear": {"bins": 4, "size": 2}}},
        "export": {"formats": "keras"},
    }
    result = hpsearch.run(space_file(tmp_path, frame=frame), layer, trials=1, workers=1)
    assert result.model.info["retrained_on"] == "all"
    assert max(result.best.value, result.model.info["test"]["rmse"]) < frame["price"].std() / 3
    assert result.model.evaluate(table(seed=1).with_columns(w=1))["r2"] > 0.9
