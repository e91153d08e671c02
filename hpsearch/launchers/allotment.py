"""How many trials with the stated `resources` this machine holds, and what each is given."""

import math
import os
from collections.abc import Sequence

from hpsearch.base.errors import SettingError, counted
from hpsearch.config.resources import Resources
from hpsearch.launchers.resources import total_memory, usable_cores, usable_memory, worker_environment

_JAX_TAKES_ALL = "XLA_PYTHON_CLIENT_PREALLOCATE"


def room_for(resources: Resources, gpus: Sequence[str]) -> dict[str, int]:
    """By each resource that is asked for, how many trials it is enough for. Refuses what is too much."""
    room = {}
    if resources.gpus:
        room["gpus"] = _times(resources.gpus, len(gpus))
        if not room["gpus"]:
            has = "has none that nvidia-smi lists" if not gpus else f"has {len(gpus)}"
            if "CUDA_VISIBLE_DEVICES" in os.environ:
                has += f' (CUDA_VISIBLE_DEVICES is "{os.environ["CUDA_VISIBLE_DEVICES"]}")'
            raise _too_much("gpus", counted(math.ceil(resources.gpus), "GPU"), has)
    if resources.cpus:
        room["cpus"] = _times(resources.cpus, cores := usable_cores())
        if not room["cpus"]:
            raise _too_much("cpus", counted(math.ceil(resources.cpus), "core"), f"has {cores}")
    if resources.memory:
        if resources.memory > (total := total_memory()):
            raise _too_much("memory", f"{resources.memory / 1e9:,.1f} GB", f"has {total / 1e9:,.1f} GB")
        room["memory"] = max(1, usable_memory() // resources.memory)
    return room


def trial_environment(cpus: float | None, gpus: float | None) -> dict[str, str]:
    """What a worker's environment takes from them, besides the names of its cards."""
    environment = worker_environment(1, math.ceil(cpus)) if cpus else {}
    if gpus == 0:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif gpus and gpus < 1:  # JAX would take three quarters of the card as it starts.
        environment[_JAX_TAKES_ALL] = os.environ.get(_JAX_TAKES_ALL, "false")
    return environment


def _times(need: float, units: int) -> int:
    """A share cannot straddle two cards."""
    return units // int(need) if need >= 1 else units * math.floor(1 / need + 1e-6)


def _too_much(key: str, need: str, has: str) -> SettingError:
    return SettingError(("resources", key), f"a trial needs {need}, and this machine {has}.")
