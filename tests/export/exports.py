"""Exports made in the test's own process, which spares starting workers."""

from contextlib import contextmanager, nullcontext
from unittest import mock

from hpsearch.config.loading import load_settings
from hpsearch.launchers import workers as starting
from hpsearch.models.train import train_fixed
from tests.small_tables import space_file
from tests.study.searching import ThreadExecutor


class InProcess(ThreadExecutor):
    def map(self, jobs):
        return [job() for job in jobs]


@contextmanager
def jobs_in_process():
    with mock.patch.object(starting, "local_pool", lambda *_: nullcontext(InProcess())):
        yield


def exported(folder, *layers, task="regression", frame=None, listeners=()):
    """The `best/` folder of one small trained model."""
    settings, _ = load_settings(
        [space_file(folder, task, frame), {"export": {"formats": ["keras"]}}, *layers]
    )
    with jobs_in_process():
        train_fixed(settings, listeners)
    return settings.output / "best"
