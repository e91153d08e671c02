"""A run on Slurm, which has the study and its jobs to itself."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from hpsearch.base.errors import InputError, SettingError
from hpsearch.config.settings import Settings
from hpsearch.launchers.pool import Pool
from hpsearch.launchers.slurm.launcher import SlurmLauncher
from hpsearch.launchers.slurm.mail import RUN_PREFIX, Places
from hpsearch.launchers.slurm.scheduler import Scheduler
from hpsearch.launchers.workers import Workers
from hpsearch.storage.claim import Claim
from hpsearch.storage.url import parse_url


def claim_folder(settings: Settings) -> Path:
    return settings.slurm_folder.with_name(".claim")


def claim_timeout(settings: Settings) -> float:
    return max(settings.study.heartbeat_timeout, settings.slurm.file_delay)


def check(settings: Settings) -> None:
    if settings.ray.address:
        raise SettingError(("ray", "address"), "trials run either on Ray or on Slurm.")
    if not shutil.which("sbatch"):
        raise InputError(
            "--slurm needs sbatch, which is not on the PATH. Run this on the cluster's login node."
        )


class OnSlurm(Workers):
    spans_nodes = True

    @staticmethod
    def lasting_folder(settings: Settings) -> Path:
        return settings.slurm_folder / f"{RUN_PREFIX}{uuid4().hex[:12]}"

    def start(self) -> None:
        """The job is planned on this machine, so that a mistake shows now, and not after the queue."""
        settings = self.settings
        check(settings)
        self.refuse_unused_cards()
        self._places = Places(settings.slurm_folder)
        claim = self.stack.enter_context(self._in_charge())
        launcher = SlurmLauncher(
            settings, self.needs, self.folder, self._places, claim, self.notice, Scheduler()
        )
        self._on_slurm = self.stack.enter_context(Pool(launcher, self.notice))
        self.pool, self.count = self.here, min(launcher.size(), settings.study.budget or launcher.size())
        if 0 < (settings.resources.gpus or 0) < 1:
            self.notice("On Slurm a job gets whole cards, so each trial has one to itself.")

    def settle(self) -> None:
        self.pool = self._on_slurm

    @contextmanager
    def _in_charge(self) -> Iterator[Claim]:
        from hpsearch.storage.keeper import keeping

        root, file = self._places.root, parse_url(self.settings.storage_url).file
        timeout = claim_timeout(self.settings)
        claim = Claim(claim_folder(self.settings), timeout, self.notice)
        with ExitStack() as stack:
            stack.callback(self._give_up, claim)
            if file:
                stack.enter_context(keeping(file, timeout, self.notice, is_over=lambda: not root.exists()))
            stack.callback(self._tidy, claim)
            root.mkdir(mode=0o700, exist_ok=True)  # Orders hold the values of `env`.
            self.folder.mkdir()
            yield claim

    def _tidy(self, claim: Claim) -> None:
        """While a job is left, it may need the data of any run."""
        if claim.is_ours() and not any(self._places.jobs.glob("*")):
            shutil.rmtree(self._places.root, ignore_errors=True)

    def _give_up(self, claim: Claim) -> None:
        if self._places.root.exists():
            claim.abandon()
            return
        claim.release()
        with suppress(OSError):
            self._places.root.parent.rmdir()
