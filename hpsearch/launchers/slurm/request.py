"""What a job asks Slurm for, and the script that it runs.

Options reach `sbatch` as arguments, and never pass through a shell. In the script, all but `setup` is quoted.
"""

import math
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpsearch.base.errors import SettingError
from hpsearch.base.trial_folder import as_folder_name
from hpsearch.config.settings import Settings

DETACHED_VARIABLE = "HPSEARCH_DETACHED"
"""Set for a command that another job may take over from."""
_SECONDS_TO_LEAVE = 5
_SLURMS_TICK = 30
"""It looks at time limits this often, and so may warn a job this much earlier than asked."""
_LEAST_WORKING_SECONDS = 15
_FOR_THE_COMMAND = {"cpus-per-task": "1", "mem": "4G"}
_INHERITED = ("qos", "reservation")


def job_name(settings: Settings) -> str:
    return f"hpsearch-{as_folder_name(settings.study.name)}"


def log_folder(settings: Settings) -> Path:
    return settings.output / "logs" / "slurm"


def warning_seconds(settings: Settings) -> int:
    """At most, how long before its time limit a job stops its trial."""
    return math.ceil(settings.study.grace) + _SECONDS_TO_LEAVE + _SLURMS_TICK


def for_trials(settings: Settings) -> list[str]:
    asked, slurm = settings.resources, settings.slurm
    least = math.ceil((warning_seconds(settings) + _LEAST_WORKING_SECONDS) / 60)
    if slurm.time and math.ceil(slurm.time / 60) < least:
        problem = f"a job needs at least {least}m, to work and then give a trial study.grace to save."
        raise SettingError(("slurm", "time"), problem)
    cpus, gpus = (asked.per_node(key) for key in ("cpus", "gpus"))
    size = {
        "nodes": str(asked.nodes),
        "cpus-per-task": cpus and str(cpus),
        "gres": gpus and f"gpu:{gpus}",
        "mem": asked.memory and f"{math.ceil(asked.memory / asked.nodes / 2**20)}M",
    }
    return _spelt(settings, slurm.partition, slurm.time, size | slurm.options)


def for_the_command(settings: Settings) -> list[str]:
    slurm, own = settings.slurm, settings.slurm.detached
    inherited = {key: slurm.options[key] for key in _INHERITED if key in slurm.options and not own.partition}
    options = {"nodes": "1", **_FOR_THE_COMMAND, **inherited, **own.options}
    return _spelt(settings, own.partition or slurm.partition, own.time or slurm.time, options)


def script(setup: Sequence[str], module: str, arguments: Sequence[object]) -> str:
    """It runs a module of this package."""
    program = [sys.executable, "-P", "-m", f"{__package__}.{module}", *map(str, arguments)]
    lines = [
        "#!/bin/bash",
        "trap '' USR2",  # Slurm's warning would end the shell.
        "set -e",
        *setup,
        f"exec {shlex.join(program)}",
    ]
    return "\n".join(lines) + "\n"


def _spelt(
    settings: Settings, partition: str | None, seconds: float | None, more: Mapping[str, object]
) -> list[str]:
    options = {
        "job-name": job_name(settings),
        "output": str(log_folder(settings)).replace("%", "%%") + "/%j.log",
        # Slurm would hold a requeued job back for minutes, and a new one can start at once.
        "no-requeue": True,
        # NCCL uses SIGUSR1.
        "signal": f"B:USR2@{warning_seconds(settings) - _SLURMS_TICK}",
        "ntasks-per-node": "1",
        "partition": partition,
        "account": settings.slurm.account,
        "time": seconds and str(math.ceil(seconds / 60)),
        **more,
    }
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
