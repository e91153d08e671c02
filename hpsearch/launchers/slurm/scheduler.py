"""Slurm's own commands."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hpsearch.base.errors import InputError
from hpsearch.config.slurm import clock_seconds

ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "TIMEOUT"),
)
TOO_LONG = "this is more than the partition allows."
_PATIENCE = 150.0
_WILL_PASS = re.compile(
    r"MaxSubmit|SubmitJob"  # A limit on the number of jobs
    r"|temporarily un|Unable to contact|timed out|Zero Bytes|Connection (refused|reset)|[Bb]ackup controller"
)
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Refusal(InputError):
    @property
    def will_pass(self) -> bool:
        """Whether the same request may succeed later."""
        return _WILL_PASS.search(str(self)) is not None


class Listed(NamedTuple):
    id: str
    state: str
    seconds_left: int | None
    reason: str
    """Why it is still pending."""
    script: str

    @property
    def job_name(self) -> str:
        """Ours for it, which is that of its script's folder."""
        return Path(self.script).parent.name

    @property
    def is_too_long(self) -> bool:
        """Many clusters accept such a job, and never start it."""
        return self.state == "PENDING" and self.reason == "PartitionTimeLimit"


class Scheduler:
    """Each method raises `Refusal`, in the command's own words."""

    def submit(self, options: Sequence[str], script: Path, variables: Mapping[str, str] = {}) -> str:
        """Returns the job's id. After a refusal that will pass, the job may exist nevertheless."""
        printed = _run(["sbatch", "--parsable", *options, str(script)], variables)
        ids = re.findall(r"^\d+", printed, re.MULTILINE)  # A site may print its news first.
        if not ids:
            raise Refusal(f"sbatch named no job: {printed}")
        return str(ids[-1])

    def try_out(self, options: Sequence[str]) -> None:
        _run(["sbatch", "--test-only", *options, "--wrap=true"])

    def listing(self) -> list[Listed]:
        """All of the user's jobs. One that has ended stays for some minutes, with the cause as its state."""
        options = [f"--user={os.getuid()}", "--all", "--states=all", "--noheader", "--format=%i|%T|%L|%r|%o"]
        rows = (line.split("|", 4) for line in _run(["squeue", *options]).splitlines())
        return [Listed(row[0], row[1], clock_seconds(row[2]), *row[3:]) for row in rows if len(row) == 5]

    def cancel(self, ids: Iterable[str]) -> None:
        _run(["scancel", "--quiet", *ids])

    def cancel_pending(self, folder: Path) -> None:
        """Of the jobs whose scripts are in that folder."""
        ours = (each for each in self.listing() if Path(each.script).is_relative_to(folder))
        if ids := [each.id for each in ours if each.state == "PENDING"]:
            self.cancel(ids)


def _run(words: Sequence[str], variables: Mapping[str, str] = {}) -> str:
    try:
        done = subprocess.run(
            words,
            env=_environment() | dict(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE,
            process_group=0,  # Ctrl-C must not leave it unknown whether a job was submitted.
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{words[0]} timed out.") from None
    except OSError as error:
        raise Refusal(
            f"{words[0]} cannot be run: {error.strerror}. Is this the cluster's login node?"
        ) from None
    if done.returncode:
        raise Refusal(done.stderr.strip() or f"{words[0]} exited with status {done.returncode}.")
    return done.stdout


def _environment() -> dict[str, str]:
    """Without the user's filters, which would hide our jobs, or the size of a job that this runs in."""
    dropped = ("SQUEUE_", "SCANCEL_", *(("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()))
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name in _OF_THE_CLUSTER
    }
