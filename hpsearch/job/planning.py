"""What every job needs first: a plan, a trainable that is set up, and warm workers."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from hpsearch.base.errors import RunError, SettingError
from hpsearch.base.listener import Listener
from hpsearch.config.settings import Settings
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.workers import Workers, workers_for
from hpsearch.search.checking import check_study
from hpsearch.trials.base import Description, JobContext, Plan, Trainable, trainable_for

if TYPE_CHECKING:
    from hpsearch.search.shared_study import SharedStudy

_SCRATCH_PREFIX = "hpsearch-arrays-"
_SECONDS_TO_START_AND_EXIT = 2.0


@dataclass(frozen=True)
class Job(JobContext):
    plan: Plan
    trainable: Trainable
    workers: Workers

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def worker_count(self) -> int:
        return self.workers.count

    def open_study(self, *, searches: bool, keep_results: bool = False) -> "SharedStudy":
        from hpsearch.search.opening import open_study

        plan = self.plan
        study = open_study(
            plan.settings,
            plan.fingerprint,
            notice=self.notice,
            code=plan.code,
            defaults=plan.defaults,
            resolve=plan.resolve,
            program=self.trainable.program(),
            searches=searches,
            keep_results=keep_results,
        )
        self.trainable.settings = self.trainable.settings.model_copy(update={"study": study.settings.study})
        if searches and study.settings.space != plan.settings.space:
            self.notice(
                "This study keeps the ranges that were chosen for its first run, so that its trials compare. "
                "To have them chosen for this run, start a new study with `--set study.name=NEW`."
            )
        return study


@contextmanager
def open_job(settings: Settings, listeners: Sequence[Listener], *, exports: bool = True) -> Iterator[Job]:
    """Only a process that leads its workers enters the block. Any other serves it, and ends as it did."""
    deadline = time.time() + (settings.study.timeout or math.inf) - _SECONDS_TO_START_AND_EXIT
    trainable = trainable_for(settings)
    kind = workers_for(settings, trainable.needs)
    with ExitStack() as stack:
        context = JobContext(
            kind.lasting_folder(settings) or stack.enter_context(_scratch_folder()),
            deadline,
            lambda jobs: workers.pool.map(jobs),
            lambda jobs: workers.here.map(jobs),
            listeners,
            is_remote=kind.is_remote,
            exports=exports,
        )
        workers: Workers = kind(settings, trainable.needs, context.folder, stack, cache(context.notice))
        workers.start()
        plan = trainable.plan(context)
        if workers.leads():
            _make_output_folder(settings.output)
            for note in plan.notes:
                context.notice(note)
        workers.meet(plan.fingerprint, deadline - time.time())
        trainable.set_up(context)
        workers.settle()
        plan = replace(plan, settings=trainable.settings)
        yield Job(**vars(context), plan=plan, trainable=trainable, workers=workers)


def check_job(settings: Settings) -> Description:
    """The checks of a run. A worker starts only if they need one, and on this machine."""
    settings = settings.model_copy(update={"ray": settings.ray.model_copy(update={"address": None})})
    trainable = trainable_for(settings)
    with ExitStack() as stack:
        pool = cache(lambda: stack.enter_context(local_pool(1, trainable.needs.preload)))

        def run_jobs(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
            return pool().map(jobs)

        context = JobContext(stack.enter_context(_scratch_folder()), math.inf, run_jobs, run_jobs, ())
        trainable.plan(context)
        description = trainable.check(context)
    check_study(trainable.settings, trainable.settings.is_defined_by_run)
    return description


def _make_output_folder(folder: Path) -> None:
    """Found out now, and not after a night's search."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"{folder} cannot be written: {error.strerror}. Choose another folder with --output."
        raise SettingError(("output",), problem) from None


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A temporary folder. One left by a killed process is no longer locked, and is removed here."""
    try:
        for marker in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/locked"):
            with suppress(Timeout, OSError), FileLock(marker.with_name("lock"), blocking=False):
                shutil.rmtree(marker.parent)
        # Once this one is unlocked, another process may be removing it too.
        folder = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True)
    except OSError as error:
        raise RunError(f"The job's files cannot be written: {error}. TMPDIR sets where it goes.") from error
    with folder as name, FileLock(Path(name, "lock")):
        Path(name, "locked").touch()
        Path(name, "job").mkdir()  # Apart from the lock, since all that is in it goes to far workers.
        yield Path(name, "job")
