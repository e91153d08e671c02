"""Makes the command itself a job, which has another take its place whenever Slurm ends it.

Each such job first submits its successor, to start once it has ended in any way, and cancels that if the run
ends by itself. So the search outlasts even a node that fails without warning.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from hpsearch.base.errors import InputError
from hpsearch.config.settings import Settings
from hpsearch.launchers.slurm import request
from hpsearch.launchers.slurm.scheduler import Refusal, Scheduler
from hpsearch.launchers.slurm.warning import EndWarning

_SECONDS_TO_LEAVE = 20
_SECONDS_BETWEEN_TRIES = 60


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
        words = [script, deadline, len(options), *options, *arguments]
        script.write_bytes(os.fsencode(request.script(settings.slurm.setup, "detaching", words)))
    except OSError as error:
        raise InputError(f"{settings.output} cannot be written: {error.strerror}.") from None
    id = scheduler.submit(options, script, {ENDS_VARIABLE: str(ends)})
    return id, logs / f"{id}.log"


def _carry_on(script: Path, deadline: float, options: list[str], arguments: list[str]) -> int:
    def submit_successor() -> str | None:
        try:
            id = scheduler.submit([*options, f"--dependency=afterany:{os.environ['SLURM_JOB_ID']}"], script)
        except Refusal as refusal:
            print(f"Warning: no job is ready to take over from this one. {refusal}", flush=True)
            return None
        print(f"If this job ends before the search, job {id} takes over.", flush=True)
        return id

    scheduler, warning = Scheduler(), EndWarning()
    successor, tried_at = submit_successor(), time.monotonic()
    if deadline < float("inf"):  # `study.timeout` is for all these jobs together.
        arguments = [*arguments, f"--timeout={max(deadline - time.time(), 1):.0f}"]
    command = subprocess.Popen([sys.executable, "-P", "-m", "hpsearch", *arguments])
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
    warning.close()
    return 0 if is_renewed else command.wait()


if __name__ == "__main__":
    path, until, count, *rest = sys.argv[1:]
    sys.exit(_carry_on(Path(path), float(until), rest[: int(count)], rest[int(count) :]))
