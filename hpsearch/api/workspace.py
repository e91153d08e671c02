"""What every command that trains needs first: checked settings, encoded data and warm workers."""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from hpsearch.api.clock import Clock
from hpsearch.api.user_code import check_user_model, prepare_loaded
from hpsearch.api.workers import Workers, with_implied_strategy
from hpsearch.data.dataset import Dataset
from hpsearch.data.loaded import Loaded
from hpsearch.errors import RunError, SettingError
from hpsearch.executors.base import Executor
from hpsearch.listener import Listener
from hpsearch.spec.complete import Sized
from hpsearch.spec.config import Config
from hpsearch.spec.settings import Settings
from hpsearch.spec.sources import RayRows

if TYPE_CHECKING:
    from hpsearch.data.table import Table

_SCRATCH_PREFIX = "hpsearch-arrays-"
_REMINDER_SECONDS = 10


@dataclass(frozen=True)
class Workspace:
    settings: Settings
    table: "Table | Loaded"
    dataset: Dataset
    executor: Executor
    exporter: Executor
    """On this machine, which `executor` may not be: for jobs that write into the output folder."""
    workers: int
    clock: Clock
    listeners: Sequence[Listener]
    sized: Sized | None
    """For a built-in space."""

    @contextmanager
    def step(self, text: str) -> Iterator[None]:
        """Announces work that reports nothing itself, and says every so often that it goes on."""

        def remind() -> None:
            while not ended.wait(_REMINDER_SECONDS):
                self.notice(f"Still at it, after {time.monotonic() - started:.0f} s.")

        self.notice(text)
        started, ended = time.monotonic(), threading.Event()
        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def notice(self, text: str) -> None:
        for listener in self.listeners:
            listener.notice(text)

    def covering(self, configs: Iterable[Config]) -> "Workspace":
        """A workspace that can train these too. A trial of an earlier space may need another scaling."""
        encoded = set(self.dataset.encoding.scalings)
        needed = encoded | {config.scaling for config in configs}
        if needed == encoded:
            return self
        # Into the same folder: a worker that has mapped the old files keeps them.
        return replace(self, dataset=self.table.encode(self.dataset.folder, needed, self.dataset.earlier))


@contextmanager
def open_workspace(settings: Settings, listeners: Sequence[Listener]) -> Iterator[Workspace]:
    """Under `multi`, only the chief enters the block. The other ranks serve it, and then end as it did."""

    def notice(text: str) -> None:
        for listener in listeners:
            listener.notice(text)

    clock, settings = Clock(settings.study.timeout, settings.export.formats), with_implied_strategy(settings)
    for rows in settings.data.sources.values():
        if isinstance(rows, RayRows):
            _ = rows.materialized  # Now, because its tasks need the CPUs that workers on Ray will reserve.
    with ExitStack() as stack:
        with _writing_encoded_data():
            scratch = stack.enter_context(_scratch_folder())
        # First, so that the workers import TensorFlow while we import Polars and read the data.
        workers = Workers(settings, scratch, stack, notice)
        from hpsearch.api.preparing import prepare_for_any_timeout

        table: Table | Loaded
        if settings.data.loader:
            sized, (settings, table, earlier) = None, prepare_loaded(settings, workers.executor)
        else:
            sized, table, earlier = prepare_for_any_timeout(settings, on_ray=bool(settings.ray.address))
            settings, sized = sized(settings.study.timeout), sized if settings.space.preset else None
        workers.follow_unless_chief(lambda: table.fingerprint)
        _make_output_folder(settings.output)
        with _writing_encoded_data():
            scalings = [str(name) for name in settings.space.scaling.values]
            dataset = table.encode(scratch, scalings, earlier.encoding if earlier else None)
            if earlier:
                shutil.copyfile(earlier.file, dataset.earlier_model)
        for note in table.notes:
            notice(note)
        workers.gather(lambda: table.fingerprint, clock)
        check_user_model(settings, dataset, workers.executor)
        yield Workspace(
            settings,
            table,
            dataset,
            workers.executor,
            workers.exporter,
            workers.count,
            clock,
            listeners,
            sized,
        )


@contextmanager
def _writing_encoded_data() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"The encoded data cannot be written: {error}. TMPDIR sets where it goes.") from error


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
    for marker in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/locked"):
        with suppress(Timeout, OSError), FileLock(marker.with_name("lock"), blocking=False):
            shutil.rmtree(marker.parent)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX) as name, FileLock(Path(name, "lock")):
        Path(name, "locked").touch()
        yield Path(name)
