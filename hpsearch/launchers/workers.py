"""A job's workers: local processes, unless a registered launcher is asked for."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpsearch.config.settings import Settings
from hpsearch.launchers.base import Launcher
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.resources import auto_workers, visible_gpus
from hpsearch.trials.needs import Needs

LAUNCHERS: dict[str, Callable[[Settings], object]] = {
    "hpsearch.launchers.ray_cluster:OnRay": lambda settings: settings.ray.address
}
"""The path of each subclass of `Workers`, and whether the settings ask for it."""


@dataclass
class Workers:
    """It is called in this order: `start`, `meet`, `settle`. The workers end with the `stack`."""

    is_remote = False
    """Whether workers see only copies of the job's folder, the user's code and their trials' folders."""

    settings: Settings
    needs: Needs
    folder: Path
    stack: ExitStack
    notice: Callable[[str], None]
    pool: Pool = field(init=False)
    count: int = field(default=1, init=False)
    _gpus: Sequence[str] = field(default=(), init=False)

    @staticmethod
    def leads() -> bool:
        """Whether this process may touch the study and the output folder."""
        return True

    @cached_property
    def here(self) -> Pool:
        """On this machine, for jobs that write into the output folder."""
        return self.stack.enter_context(local_pool(1, self.needs.preload))

    def start(self) -> None:
        """Before the job is planned, so that workers import their libraries meanwhile."""
        self._start_local(visible_gpus())

    def meet(self, fingerprint: Mapping[str, str], seconds_left: float) -> None:
        """Once the job is planned. In a process that does not lead, this raises what ends it."""

    def settle(self) -> None:
        """Once the job is set up. Only a worker knows which cards it can use, and by now one has started."""
        if self.needs.usable_gpu and self._gpus:
            answers = self.pool.on_each_worker(self.needs.usable_gpu)
            usable = [gpu for gpu in self._gpus if gpu in answers]
            if not all(answers) and (usable or self._local_count([]) != self.count):
                self._local_stack.close()  # Their share of the cores was fixed as they started.
                self._start_local(usable)

    def start_far(self, launcher: Launcher) -> None:
        self.pool = self.stack.enter_context(Pool(launcher, self.notice))
        _ = self.here  # So that it is warm in time.

    def _start_local(self, gpus: Sequence[str]) -> None:
        self.count = self._local_count(gpus)
        is_undivided = self.needs.is_whole_machine and self.count == 1
        self._gpus = [] if is_undivided else gpus[: self.count] if self.needs.usable_gpu else gpus
        self._local_stack = self.stack.enter_context(ExitStack())
        pool = local_pool(self.count, self.needs.preload, self._gpus, self.notice)
        self.pool = self.here = self._local_stack.enter_context(pool)

    def _local_count(self, gpus: Sequence[str]) -> int:
        study, fitting = self.settings.study, auto_workers(self.needs.memory)
        by_default = 1 if self.needs.is_whole_machine else min(fitting, len(gpus) or fitting)
        count = by_default if study.workers == "auto" else study.workers
        return min(count, study.trials or count)


def workers_for(settings: Settings, needs: Needs) -> type[Workers]:
    asked = (path for path, is_asked_for in LAUNCHERS.items() if is_asked_for(settings))
    path = needs.launcher or next(asked, None)
    return pkgutil.resolve_name(path) if path else Workers
