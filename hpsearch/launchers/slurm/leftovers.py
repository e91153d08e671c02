"""A run without `--slurm`, in a folder where a search on Slurm did not end in good order."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from hpsearch.base.errors import InputError
from hpsearch.config.settings import Settings
from hpsearch.launchers.slurm import request
from hpsearch.launchers.slurm.job import Job
from hpsearch.launchers.slurm.mail import Places
from hpsearch.launchers.slurm.scheduler import ENDED, Refusal, Scheduler
from hpsearch.launchers.slurm.workers import claim_folder, claim_timeout
from hpsearch.launchers.workers import Workers
from hpsearch.storage.claim import Claim
from hpsearch.storage.keeper import keeping
from hpsearch.storage.reading import NoStudy, detached_scripts, read_study
from hpsearch.storage.url import parse_url

_TO_END_IT = "Run `hpsearch run --slurm`, and press Ctrl-C once it shows its progress."


class AfterSlurm(Workers):
    """Local workers, once that search can lose nothing by being cleared away."""

    def start(self) -> None:
        if self.settings.ray.address:
            raise InputError(f"A search on Slurm has not ended in {self.settings.output}. {_TO_END_IT}")
        self.clear_away(Scheduler())
        super().start()

    def clear_away(self, scheduler: Scheduler) -> None:
        settings, places, timeout = (
            self.settings,
            Places(self.settings.slurm_folder),
            claim_timeout(self.settings),
        )
        _refuse_jobs(settings, places, scheduler)
        with ExitStack() as stack:
            stack.callback(Claim(claim_folder(settings), timeout, self.notice).release)
            _refuse_jobs(settings, places, scheduler)  # The claim may have been long in coming.
            if file := parse_url(settings.storage_url).file:
                stack.enter_context(keeping(file, timeout, self.notice, lambda: not places.root.exists()))
            _refuse_results(settings, places)
            shutil.rmtree(places.root, ignore_errors=True)
        with suppress(OSError):
            places.root.parent.rmdir()


def _refuse_jobs(settings: Settings, places: Places, scheduler: Scheduler) -> None:
    ours = {path.name for path in (*places.jobs.glob("*"), *detached_scripts(settings))}
    try:
        scripts = [Path(each.script) for each in scheduler.listing() if each.state not in ENDED]
    except Refusal as refusal:
        raise InputError(
            f"A search on Slurm has not ended in {settings.output}, and its trials may be running. {refusal}"
        ) from None
    if any(ours & {script.name, script.parent.name} for script in scripts):
        raise InputError(
            f"A search on Slurm still has jobs for {settings.output}. To go on with it, use "
            f"`hpsearch run --slurm`. To end it, run `scancel --name={request.job_name(settings)}`, "
            "and repeat this command when they have left the queue."
        )


def _refuse_results(settings: Settings, places: Places) -> None:
    """Only a search on Slurm reads them into the study."""
    finished = set()
    for folder in places.jobs.glob("*"):
        if last := (job := Job(places, folder.name, file_delay=0)).take_over(lambda _: None):
            worker, trial, _ = last
            job.collect(places.arrived()[job.name])
            if any(letter.reply.kind == "done" for letter in worker.letters):
                finished.add(trial.number)
    with suppress(NoStudy), read_study(settings) as study:
        if unread := [
            str(each.number) for each in study.trials() if each.number in finished and not each.outcome
        ]:
            raise InputError(
                f"Results of trials that ended on Slurm are not in the study yet: {', '.join(unread)}. "
                f"{_TO_END_IT} Then repeat this command."
            )
