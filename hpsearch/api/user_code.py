"""Has a worker run `data.loader` and try `model`, so that a mistake in them shows before any trial."""

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hpsearch.api import jobs
from hpsearch.data.dataset import Dataset
from hpsearch.data.loaded import Loaded
from hpsearch.errors import SettingError
from hpsearch.executors.base import Executor
from hpsearch.executors.local import LocalExecutor
from hpsearch.spec.complete import complete
from hpsearch.spec.settings import Settings

if TYPE_CHECKING:
    from hpsearch.data.table import Table


def prepare_loaded(settings: Settings, executor: Executor) -> tuple[Settings, Loaded, None]:
    """What `prepare` does for a table."""
    [loaded] = executor.map([partial(jobs.describe_loaded, settings.data)])
    if loaded.is_streamed:
        if settings.export.retrain_on == "all" and "retrain_on" in settings.export.model_fields_set:
            raise SettingError(("export", "retrain_on"), "tf.data datasets are not merged. Use train.")
        export = settings.export.model_copy(update={"retrain_on": "train"})
        settings = settings.model_copy(update={"export": export})
    return complete(settings, loaded.task, loaded.row_counts["train"]), loaded, None


def check_user_model(settings: Settings, dataset: Dataset, executor: Executor) -> None:
    if settings.model:
        executor.map([partial(jobs.check_user_model, settings, dataset)])


def try_user_code(settings: Settings) -> tuple[Settings, "Table | Loaded"]:
    """The checks of a run, with a worker of their own."""
    from hpsearch.api.preparing import prepare

    with LocalExecutor(1, jobs.preload(settings)) as executor, tempfile.TemporaryDirectory() as folder:
        settings, table, _ = prepare_loaded(settings, executor) if settings.data.loader else prepare(settings)
        dataset = table.encode(Path(folder), [str(name) for name in settings.space.scaling.values])
        check_user_model(settings, dataset, executor)
    return settings, table
