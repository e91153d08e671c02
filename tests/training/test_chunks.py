"""Training from chunks takes the steps that training from memory would, given the same order of rows."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from hpsearch.models.built_in.mlp import fitting
from hpsearch.networks.chunks import shuffle_by_chunk
from tests.data.streams import shrink
from tests.small_tables import prepared, table


def test_an_epoch_takes_every_row_once_and_one_chunk_after_another():
    rows = np.flatnonzero(np.arange(1000) % 5).astype(np.int32)
    first, second = (shuffle_by_chunk(rows, 90, np.random.default_rng(seed)) for seed in (0, 1))
    np.testing.assert_array_equal(np.sort(first), rows)
    assert np.count_nonzero(np.diff(first // 90)) == 11
    assert (first // 90 != second // 90).any() and (np.diff(first) < 0).mean() > 0.4


@pytest.mark.parametrize(
    ("task", "layer", "xla"),
    [
        ("regression", {"space": {"schedule": "cosine", "batch_size": 17}}, True),  # a last batch of 2 rows
        ("multiclass", {"data": {"folds": 2}, "training": {"gradient_accumulation": 2}}, False),
    ],
)
def test_chunks_give_the_weights_of_memory(tmp_path, monkeypatch, task, layer, xla):
    shrink(monkeypatch)
    monkeypatch.setattr(fitting, "_VALIDATION_BATCH", 1)
    monkeypatch.setattr(fitting, "repays_xla", lambda *_: xla)
    frame = table(1320).with_columns(w=pl.int_range(pl.len()) % 3)
    streamed = {"data": {"stream": True, "weight": "w"}}
    settings, config, dataset = prepared(tmp_path, streamed, layer, task=task, frame=frame)
    assert dataset.chunk_rows < 100

    chunked = fitting.MlpFitting(config, dataset, 0, settings)
    results = [chunked.run_epoch(epoch) for epoch in (1, 2)]

    class InTheOrderOfChunks:
        def __init__(self, seed):
            self.random = np.random.Generator(np.random.PCG64(seed))

        def permutation(self, rows):
            return shuffle_by_chunk(rows, dataset.chunk_rows, self.random)

    held = fitting.MlpFitting(config, replace(dataset, chunk_rows=None), 0, settings)
    monkeypatch.setattr(np.random, "default_rng", InTheOrderOfChunks)
    monkeypatch.setattr(fitting, "repays_xla", lambda *_: False)
    for epoch, result in enumerate(results, 1):
        expected = held.run_epoch(epoch)
        assert result.training_loss == pytest.approx(expected.training_loss, rel=1e-4)
        assert result.metrics == pytest.approx(expected.metrics, rel=1e-4)
        np.testing.assert_allclose(result.predictions, expected.predictions, rtol=1e-4, atol=1e-5)
    for ours, theirs in zip(chunked.weights()[-1], held.weights()[-1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
