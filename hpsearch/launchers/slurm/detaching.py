"""Makes the command itself a job, which has another take its place whenever Slurm ends it.

Each such job first submits its successor, to start once it has ended in any way, and cancels that if the run
ends by itself or by `scancel`. So the search outlasts even a node that fails without warning.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from hpsearch.base.errors import InputError, SettingError
from hpsearch.config.settings import Settings
from hpsearch.launchers.slurm import request
from hpsearch.launchers.slurm.scheduler import TOO_LONG, Refusal, Scheduler
from hpsearch.launchers.slurm.warning import EndWarning

_SECONDS_TO_LEAVE = 20
_SECONDS_BETWEEN_TRIES = 60
_PAUSES_FOR_A_REASON = (1, 1, 2, 4, 8, 16, 32, 0)
"""Together, longer than Slurm's usual minute between two rounds of scheduling."""


def detach(settings: Settings, arguments: list[str]) -> tuple[str, Path]:
    """Submits `hpsearch` with those arguments. Returns the job's id and its log."""
    from hpsearch.launchers.slurm.workers import check, claim_folder
    from hpsearch.storage.claim import holder_of
    from hpsearch.storage.orders import ENDS_VARIABLE
    from hpsearch.storage.reading import NoStudy, read_study

    check(settings)
    scheduler, logs, ends = Scheduler(), request.log_folder(settings), 0
    options, script = request.for_the_command(settings), logs / f"command-{uuid4().hex[:8]}.sh"
    deadline = time.time() + (settings.study.timeout or float("inf"))
    try:
        if (holder := holder_of(claim_folder(settings))) and not holder.is_gone:
            raise InputError(f"Another hpsearch is at work in {settings.output}: {holder}.")
        logs.mkdir(parents=True, exist_ok=True)
        scheduler.try_out(request.for_trials(settings))
        with suppress(NoStudy), read_study(settings) as study:
            ends = study.orders.ends
        script.touch(mode=0o700)  # An argument may hold a password.
        words = [script, settings.slurm_folder, deadline, len(options), *options, *arguments]
        script.write_bytes(os.fsencode(request.script(settings.slurm.setup, "detaching", words)))
    except OSError as error:
        raise InputError(f"{settings.output} cannot be written: {error.strerror}.") from None
    try:
        id = scheduler.submit(options, script, {ENDS_VARIABLE: str(ends)})
        if _is_too_long(scheduler, id):
            scheduler.cancel([id])
            key = ("slurm", "detached", "time") if settings.slurm.detached.time else ("slurm", "time")
            raise SettingError(key, TOO_LONG)
    except InputError:
        script.unlink()
        raise
    return id, logs / f"{id}.log"


def _is_too_long(scheduler: Scheduler, id: str) -> bool:
    """At first Slurm says only that a job does not suit its partition, which may just be down."""
    with suppress(Refusal):
        for pause in _PAUSES_FOR_A_REASON:
            row = next((each for each in scheduler.listing() if each.id == id), None)
            if not row or row.reason != "PartitionConfig":
                return bool(row and row.is_too_long)
            time.sleep(pause)
    return False


def _carry_on(script: Path, jobs: Path, deadline: float, options: list[str], arguments: list[str]) -> int:
    def submit_successor() -> str | None:
        try:
            id = scheduler.submit([*options, f"--dependency=afterany:{os.environ['SLURM_JOB_ID']}"], script)
        except Refusal as refusal:
            print(f"Warning: no job is ready to take over from this one. {refusal}", flush=True)
            return None
        print(f"After a time limit, a preemption or a failed node, job {id} takes over.", flush=True)
        return id

    scheduler, warning = Scheduler(), EndWarning()
    successor, tried_at = submit_successor(), time.monotonic()
    if deadline < float("inf"):  # `study.timeout` is for all these jobs together.
        arguments = [*arguments, f"--timeout={max(deadline - time.time(), 1):.0f}"]
    variables = os.environ | {request.DETACHED_VARIABLE: "1"}
    command = subprocess.Popen([sys.executable, "-P", "-m", "hpsearch", *arguments], env=variables)
    while command.poll() is None and not warning.has_come:
        time.sleep(0.25)
        if not successor and time.monotonic() - tried_at > _SECONDS_BETWEEN_TRIES:
            successor, tried_at = submit_successor(), time.monotonic()
    command.terminate()
    with suppress(subprocess.TimeoutExpired):
        command.wait(_SECONDS_TO_LEAVE)
    is_renewed = warning.has_come and command.returncode != 0 and warning.state() in ("TIMEOUT", "PREEMPTED")
    if is_renewed:
        successor = successor or submit_successor()
    else:
        scheduler.cancel([successor]) if successor else None
        script.unlink(missing_ok=True)
        if warning.has_come and command.returncode != 0:
            print("This job was cancelled, so no other takes over, and no new trial starts.", flush=True)
            scheduler.cancel_pending(jobs)
    warning.close()
    return 0 if is_renewed else command.wait()


if __name__ == "__main__":
    path, root, until, count, *rest = sys.argv[1:]
    sys.exit(_carry_on(Path(path), Path(root), float(until), rest[: int(count)], rest[int(count) :]))
