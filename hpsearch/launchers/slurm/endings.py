"""Why a job ended, by Slurm's name for it, and what that means for the trial in it."""

import re
from pathlib import Path

from hpsearch.launchers.base import Reply

RAISE_MEMORY = "It ran out of memory. Raise resources.memory, which is what a Slurm job asks for."
_AT_THE_LIMIT = "reached its time limit."
_IN_THE_LOG = {
    "OUT_OF_MEMORY": r"oom[-_]kill|[Ee]xceeded (job |step )?memory limit",
    "PREEMPTED": r"DUE TO (PREEMPTION|JOB REQUEUE)",
    "TIMEOUT": r"DUE TO TIME LIMIT",
    "NODE_FAIL": r"DUE TO NODE FAILURE",
}


def state_in(log: str) -> str | None:
    """Slurm writes it there before it signals the job. `squeue` tells it only when the job is gone."""
    return next((state for state, sign in _IN_THE_LOG.items() if re.search(sign, log)), None)


def ending(state: str, job: str, last_words: str = "") -> Reply:
    match state:
        case "COMPLETED":
            return Reply("interrupted", f"Slurm job {job} had ended, for want of work or of an answer.")
        case "PREEMPTED":
            return Reply("interrupted", f"Slurm job {job} was preempted.")
        case "TIMEOUT" | "DEADLINE":
            return Reply("lost", f"Slurm job {job} {_AT_THE_LIMIT}")
        case "NODE_FAIL" | "BOOT_FAIL":
            return Reply("lost", f"A node of Slurm job {job} failed.")
        case "CANCELLED":
            return Reply("lost", f"Slurm job {job} was cancelled.")
        case "OUT_OF_MEMORY":
            return Reply("crashed", RAISE_MEMORY)
    return Reply("lost", f"Slurm job {job} ended without a word. {last_words}".strip())


def with_advice(reason: str) -> str:
    """For an attempt that got no further than those before it."""
    advice = "Work that takes longer than slurm.time must save checkpoints, and go on from them."
    return f"{reason} {advice}" if reason.endswith(_AT_THE_LIMIT) else reason


def last_words(log: Path) -> str:
    try:
        lines = [line.strip()[:400] for line in log.read_text(errors="replace").splitlines() if line.strip()]
    except OSError:
        return f"It wrote no {log}. Do the nodes share that folder?"
    return f"The end of {log}: {' | '.join(lines[-4:])}" if lines else ""
