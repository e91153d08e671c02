"""Ray Data: the rows of a user's Ray Dataset, and files that the cluster's nodes read side by side."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow

from hpsearch.base.errors import InputError, missing_extra, printable
from hpsearch.tabular.data.readers.part import TablePart, check_width
from hpsearch.tabular.data.readers.records import typed_part
from hpsearch.tabular.settings.sources import RayRows


def dataset_blocks(name: str, source: RayRows, cells: int) -> Iterator[TablePart]:
    dataset = source.materialized
    if not dataset.count():
        raise InputError(f"{name}: has no rows.")
    check_width(name, width := len(dataset.columns()))
    for batch in dataset.iter_batches(batch_size=cells // width + 1, batch_format="pyarrow"):
        try:
            # Copies, because a column that is kept would pin its whole block in the object store.
            columns = [pl.Series(pyarrow.concat_arrays(cells.chunks)) for cells in batch.columns]
        except (pyarrow.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"{name}: cannot be read as a table: {printable(str(error), 200)}") from None
        yield typed_part(name, batch.schema.names, columns)


def read_on_cluster(files: Sequence[Any], read: Callable[[Any], Iterator[TablePart]]) -> Iterator[TablePart]:
    """A task for each file. Ray Data keeps the order, retries lost tasks, and pauses them while we lag."""
    try:
        import ray.data
    except ImportError as error:
        raise missing_extra(error.name or "ray[data]", "ray", "Streaming on Ray") from None

    def read_one(task: dict[str, int]) -> Iterator[dict[str, bytes]]:
        try:
            for part in read(files[task["id"]]):
                yield {"result": pickle.dumps(part)}
        except InputError as error:  # Ray would bury it in a traceback
            yield {"result": pickle.dumps(error)}

    tasks = ray.data.from_items([{"id": at} for at in range(len(files))], override_num_blocks=len(files))
    tasks.context.execution_options.preserve_order = True
    tasks.context.enable_progress_bars = False
    # The trials' workers have reserved the CPUs by now, and are idle until the data is ready.
    at_once = ray.data.TaskPoolStrategy(size=max(1, int(ray.cluster_resources().get("CPU", 1))))
    for batch in tasks.flat_map(read_one, num_cpus=0, compute=at_once).iter_batches(
        batch_size=1, batch_format="pyarrow"
    ):
        if isinstance(result := pickle.loads(batch["result"][0].as_py()), InputError):
            raise result
        yield result
