"""Chooses where trials run: local processes, the hosts of a `multi` group, or a Ray cluster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path

from hpsearch.base.errors import SettingError
from hpsearch.config.settings import Settings
from hpsearch.launchers.base import Launcher
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.ray_cluster import connected
from hpsearch.launchers.resources import auto_workers, visible_gpus
from hpsearch.networks.devices import gpu_if_usable
from hpsearch.networks.hosts.chief import Chief, MultiLauncher
from hpsearch.networks.hosts.handshake import read_token
from hpsearch.networks.hosts.link import JOIN_SECONDS
from hpsearch.networks.hosts.member import serve_chief
from hpsearch.networks.hosts.tf_config import Membership, read_membership


def with_implied_strategy(settings: Settings) -> Settings:
    if not settings.ray.address or settings.ray.ranks == 1:
        return settings
    training = settings.training.model_copy(update={"distribute_strategy": "multi"})
    return settings.model_copy(update={"training": training})


def is_chief(settings: Settings) -> bool:
    """Whether this command may touch the study and the output folder."""
    membership = _membership(settings)
    return membership is None or membership.rank == 0


class Pools:
    """Starts all that needs no data, so that workers import TensorFlow while the data is read.

    On an evaluator it raises what ends the command, once the chief has ended.
    """

    pool: Pool
    count = 1
    _local_gpus: Sequence[str] = ()

    def __init__(
        self,
        settings: Settings,
        preload: Sequence[str],
        folder: Path,
        stack: ExitStack,
        notice: Callable[[str], None],
        *,
        trains_with_keras: bool = False,
    ) -> None:
        self._settings, self._folder, self._stack, self._notice = settings, folder, stack, cache(notice)
        self._keras_on_one_device = trains_with_keras and settings.training.distribute_strategy == "single"
        self._membership, self._preload = _membership(settings), preload
        if settings.ray.address:
            self._start_on_ray(settings.ray.address)
        elif self._membership is None:
            self._start_here()
        elif self._membership.rank is None:
            serve_chief(self._membership, {}, folder, notice)
        elif self._membership.rank == 0:
            self._chief = stack.enter_context(Chief(self._membership))
            if len(self._membership.addresses) == 1:  # Only an evaluator waits for it.
                self._start_here()
        else:
            read_token(self._membership.addresses[0].host)  # Refused now, and not after the data is read.

    @cached_property
    def exporter(self) -> Pool:
        """On this machine, for jobs that write into the output folder, or that come before a group meets."""
        return self._stack.enter_context(local_pool(1, self._preload))

    def serve_unless_chief(self, fingerprint: Mapping[str, str]) -> None:
        """On a group's other ranks this does not return: it raises what ends the command."""
        if self._membership and self._membership.rank:
            serve_chief(self._membership, fingerprint, self._folder, self._notice)

    def gather(self, fingerprint: Mapping[str, str], seconds_left: float) -> None:
        """The chief of a group waits here for the other ranks."""
        if self._membership and (hosts := len(self._membership.addresses)) > 1:
            self._notice(f"This is the chief of {hosts} hosts. Waiting for the others.")
            self._chief.gather(fingerprint, min(JOIN_SECONDS, max(1, seconds_left)), self._notice)
            self._start_far(MultiLauncher(self._chief, self._preload, self._folder))

    def drop_unusable_gpus(self) -> None:
        """Only a worker knows what TensorFlow can use. Asked late, so that nothing waits for its import."""
        if not (self._keras_on_one_device and self._local_gpus):
            return
        answers = self.pool.on_each_worker(gpu_if_usable)
        usable = [gpu for gpu in self._local_gpus if gpu in answers]
        if not all(answers) and (usable or self._local_count([]) != self.count):
            self._local_pool.close()  # Their share of the cores was fixed as they started.
            self._start_local_pool(usable)

    def _start_far(self, launcher: Launcher) -> None:
        self.pool = self._stack.enter_context(Pool(launcher, self._notice))
        _ = self.exporter  # So that it is warm in time.

    def _start_here(self) -> None:
        if (strategy := self._settings.training.distribute_strategy) == "multi":
            self._notice("TF_CONFIG names no other host, so multi uses the devices of this one.")
        takes_every_gpu = strategy != "single" and self._local_count([]) == 1
        self._start_local_pool([] if takes_every_gpu else visible_gpus())

    def _start_local_pool(self, gpus: Sequence[str]) -> None:
        self.count = self._local_count(gpus)
        self._local_gpus = gpus[: self.count] if self._keras_on_one_device else gpus
        self._local_pool = self._stack.enter_context(ExitStack())
        pool = local_pool(self.count, self._preload, self._local_gpus, self._notice)
        self.pool = self.exporter = self._local_pool.enter_context(pool)

    def _local_count(self, gpus: Sequence[str]) -> int:
        study = self._settings.study
        if study.workers != "auto":
            count = study.workers
        elif self._settings.training.distribute_strategy == "single":
            count = min(auto_workers(), len(gpus)) if gpus else auto_workers()
        else:
            count = 1
        return min(count, study.trials or count)

    def _start_on_ray(self, address: str) -> None:
        self._stack.enter_context(connected(address))
        from hpsearch.launchers.ray import RayLauncher  # Ray reads its settings as it is imported.

        ray, study = self._settings.ray, self._settings.study
        limits = [limit for limit in (study.workers, study.budget) if isinstance(limit, int)]
        launcher = RayLauncher(ray, min(limits, default=None), self._preload, self._folder)
        if not (room := launcher.room()):
            need = f"a trial needs {ray.ranks} x ({ray.cpus:g} CPUs, {ray.gpus:g} GPUs)"
            if address == "local":
                raise SettingError(("ray",), f"{need}, which is more than this machine has.")
            self._notice(f"Waiting for the Ray cluster to grow: {need}.")
        self.count = max(1, min([room, *limits]))
        self._start_far(launcher)


def _membership(settings: Settings) -> Membership | None:
    is_group = settings.training.distribute_strategy == "multi" and not settings.ray.address
    return read_membership() if is_group else None
