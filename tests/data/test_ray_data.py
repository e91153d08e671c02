"""Ray Data on a real cluster, whose CPUs are all reserved, as they are during a search."""

import polars as pl
import pytest

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.readers import sources
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.settings.sources import as_rows
from tests.data.streams import assert_alike, shrink
from tests.data.tables import trips, write
from tests.workers.ray_nodes import two_nodes

pytestmark = pytest.mark.slow

WEIGHTED = {"label": "fare", "weight": "riders", "test": 0.1}


@pytest.fixture(scope="module")
def ray():
    with two_nodes():
        import ray.data

        yield ray


def reserve_every_cpu(ray):
    group = ray.util.placement_group([{"CPU": 1}] * 2)
    assert group.wait(120)
    return group


def test_a_ray_dataset_is_data(ray, tmp_path, monkeypatch):
    shrink(monkeypatch)
    frame = pl.DataFrame(trips(150))
    dataset = ray.data.from_arrow([piece.to_arrow() for piece in frame.iter_slices(40)])
    rows = as_rows(dataset.map_batches(lambda batch: batch, batch_format="pyarrow", batch_size=None))
    assert rows.materialized.count() == 150
    group = reserve_every_cpu(ray)
    held, streamed = (load_table(DataSettings(train=rows, stream=each, **WEIGHTED)) for each in (False, True))
    assert_alike(held, streamed, tmp_path)
    assert held.fingerprint == load_table(DataSettings(train=frame, **WEIGHTED)).fingerprint
    ray.util.remove_placement_group(group)


def test_the_nodes_read_the_files_at_urls(ray, tmp_path, monkeypatch):
    for seed in range(3):
        write(tmp_path, trips(50, seed), f"{seed}.csv")
    settings = DataSettings(train=f"file://{tmp_path}/*.csv", **WEIGHTED)
    streaming, group = settings.model_copy(update={"stream": True}), reserve_every_cpu(ray)
    held = load_table(settings)
    monkeypatch.setattr(sources, "_opened", None)  # so that this process can read no block itself
    assert_alike(held, load_table(streaming, on_ray=True), tmp_path)
    write(tmp_path, "a,fare\n1,2\n3,4\n5,6,7\n", "1.csv")
    with pytest.raises(InputError, match=r"^file://\S+/1\.csv: row 4 has 3 cells"):
        load_table(streaming, on_ray=True)
    ray.util.remove_placement_group(group)
