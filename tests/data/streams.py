"""Makes small tables stream as large ones do: in many blocks and many chunks."""

import numpy as np

from hpsearch.tabular.data import arrays
from hpsearch.tabular.data.readers import blocks, sources
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings


def shrink(monkeypatch):
    for module, name, value in [
        (blocks, "HEAD_BYTES", 2500),
        (blocks, "BLOCK_BYTES", 2500),
        (sources, "BLOCK_CELLS", 400),
        (arrays, "CHUNK_BYTES", 2000),
    ]:
        monkeypatch.setattr(module, name, value)


def both_ways(train, **settings):
    """The table in memory, and streamed."""
    settings = {"train": train, "label": "fare", **settings}
    return [load_table(DataSettings(**settings, stream=stream)) for stream in (False, True)]


def sorted_rows(dataset):
    """Everything that is stored of each row, side by side."""
    columns = [dataset.numbers("robust"), dataset.categories(), dataset.labels(), dataset.folds()]
    rows = np.column_stack([*columns, *([] if dataset.weights() is None else [dataset.weights()])])
    return rows[np.lexsort(rows.T)]


def assert_alike(held, streamed, folder):
    """For a table that is smaller than the sample, streaming changes the order of the rows alone."""
    first, second = held.encode(folder / "held", ["robust"]), streamed.encode(folder / "streamed", ["robust"])
    assert first.chunk_rows is None and second.chunk_rows
    assert second.encoding == first.encoding
    assert (streamed.row_counts, streamed.fingerprint) == (held.row_counts, held.fingerprint)
    np.testing.assert_array_equal(sorted_rows(second), sorted_rows(first))
    np.testing.assert_equal(second.class_weights(), first.class_weights())
    np.testing.assert_equal(streamed.test and vars(streamed.test), held.test and vars(held.test))
