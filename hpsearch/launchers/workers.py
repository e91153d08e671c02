"""A job's workers: local processes, unless a registered launcher is asked for."""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpsearch.base.errors import SettingError, counted
from hpsearch.config.settings import Settings
from hpsearch.launchers.allotment import room_for, trial_environment
from hpsearch.launchers.base import Launcher
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.resources import auto_workers, visible_gpus
from hpsearch.trials.needs import Needs

LAUNCHERS: dict[str, Callable[[Settings], object]] = {
    "hpsearch.launchers.slurm.workers:OnSlurm": lambda settings: settings.slurm.enabled,
    # Jobs that an earlier run left there must not have their trials run elsewhere too.
    "hpsearch.launchers.slurm.leftovers:AfterSlurm": lambda settings: settings.slurm_folder.exists(),
    "hpsearch.launchers.ray_cluster:OnRay": lambda settings: settings.ray.address,
}
"""The path of each subclass of `Workers`, and whether the settings ask for it."""
_GPUS = ("resources", "gpus")


@dataclass
class Workers:
    """It is called in this order: `start`, `meet`, `settle`. The workers end with the `stack`."""

    is_remote = False
    """Whether workers see only copies of the job's folder, the user's code and their trials' folders."""
    spans_nodes = False
    """Whether it can give a trial several `resources.nodes`."""

    settings: Settings
    needs: Needs
    folder: Path
    stack: ExitStack
    notice: Callable[[str], None]
    pool: Pool = field(init=False)
    count: int = field(default=1, init=False)
    _gpus: Sequence[str] = field(default=(), init=False)

    def __post_init__(self) -> None:
        if self.settings.resources.nodes > 1 and not self.spans_nodes:
            raise SettingError(("resources", "nodes"), "a trial gets several nodes only with --slurm.")

    @staticmethod
    def lasting_folder(settings: Settings) -> Path | None:
        """The job's folder, where a temporary one will not do. Then `start` makes it."""
        return None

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
        self.refuse_unused_cards()
        self._start_local([] if self.settings.resources.gpus == 0 else visible_gpus())

    def meet(self, fingerprint: Mapping[str, str], seconds_left: float) -> None:
        """Once the job is planned. In a process that does not lead, this raises what ends it."""

    def settle(self) -> None:
        """Once the job is set up. Only a worker knows which cards it can use, and by now one has started."""
        if self.needs.usable_gpu and self._gpus:
            answers = self.pool.on_each_worker(self.needs.usable_gpu)
            usable = [gpu for gpu in self._gpus if gpu in answers]
            if self.settings.resources.gpus and not usable:
                raise SettingError(
                    _GPUS, "a trial needs a GPU, and TensorFlow can use none of this machine's."
                )
            if not all(answers) and (usable or self._local_count([]) != self.count):
                self._local_stack.close()  # Their share of the cores was fixed as they started.
                self._start_local(usable)

    def refuse_unused_cards(self) -> None:
        if self.needs.usable_gpu and (self.settings.resources.gpus or 0) > 1:
            problem = "one model trains on several cards only with training.distribute_strategy: mirror."
            raise SettingError(_GPUS, problem)

    def start_far(self, launcher: Launcher) -> None:
        self.pool = self.stack.enter_context(Pool(launcher, self.notice))
        _ = self.here  # So that it is warm in time.

    def _start_local(self, gpus: Sequence[str]) -> None:
        self.count = self._local_count(gpus)
        is_undivided = self.needs.is_whole_machine and self.count == 1
        self._gpus = [] if is_undivided else gpus[: self.count] if self.needs.usable_gpu else gpus
        if (asked := self.settings.resources).gpus:
            self._gpus = gpus[: self.count * math.ceil(asked.gpus)]
        self._local_stack = self.stack.enter_context(ExitStack())
        environment = trial_environment(asked.cpus, asked.gpus)
        pool = local_pool(
            self.count, self.needs.preload, self._gpus, self.notice, environment, self.needs.may_fork
        )
        self.pool = self.here = self._local_stack.enter_context(pool)

    def _local_count(self, gpus: Sequence[str]) -> int:
        study, room = self.settings.study, room_for(self.settings.resources, gpus)
        count = self._by_default(gpus, room) if study.workers == "auto" else study.workers
        if room and room[scarce := min(room, key=room.__getitem__)] < count:
            count = room[scarce]
            self.notice(
                f"study.workers is {study.workers}, but by resources.{scarce} this machine has room for "
                f"{counted(count, 'trial')} at a time."
            )
        return min(count, study.trials or count)

    def _by_default(self, gpus: Sequence[str], room: Mapping[str, int]) -> int:
        """What `resources` leaves open is assumed: a core, the usual memory, and a card if there are any."""
        if self.needs.is_whole_machine and "gpus" not in room and (gpus or "cpus" not in room):
            return 1
        asked = self.settings.resources
        fitting = auto_workers(asked.memory or self.needs.memory, min(asked.cpus or 1, 1))
        return min(fitting, room.get("gpus") or len(gpus) or fitting, *room.values())


def workers_for(settings: Settings, needs: Needs) -> type[Workers]:
    asked = (path for path, is_asked_for in LAUNCHERS.items() if is_asked_for(settings))
    path = needs.launcher or next(asked, None)
    return pkgutil.resolve_name(path) if path else Workers
