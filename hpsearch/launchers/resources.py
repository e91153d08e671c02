"""This machine's cores, memory and GPUs, within the limits set for this process."""

import itertools
import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def auto_workers(bytes_per_worker: int, cores_per_worker: float = 1) -> int:
    return max(1, min(int(usable_cores() / cores_per_worker), usable_memory() // bytes_per_worker))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(
            folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0] > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory() -> int:
    return min(int(psutil.virtual_memory().available), total_memory())


def total_memory() -> int:
    memory = int(psutil.virtual_memory().total)
    for folder in _control_groups("memory"):
        limits = _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
        memory = min([memory, *limits])
    return memory


def memory_kills() -> int:
    """How many processes of our control group the kernel has killed for want of memory."""
    for folder in itertools.islice(_control_groups("memory"), 1):
        for name in ("memory.events", "memory.oom_control"):
            with suppress(OSError):
                if found := re.search(r"^oom_kill (\d+)", (folder / name).read_text(), re.MULTILINE):
                    return int(found[1])
    return 0


def visible_gpus() -> list[str]:
    """Cards, or their MIG slices, as CUDA_VISIBLE_DEVICES names them."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in chosen.split(","))
        return list(itertools.takewhile(lambda name: name and not name.startswith("-"), names))
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    listed = re.findall(r"\(UUID: ([^)]+)\)", listing.stdout)  # A card is followed by its slices.
    return [
        name
        for name, following in itertools.pairwise([*listed, ""])
        if name.startswith("MIG-") or not following.startswith("MIG-")
    ]


def gpu_shares(gpus: Sequence[str], workers: int) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES. They are of one size, so that trials compare."""
    size = max(1, len(gpus) // workers)
    return [",".join(gpus[start : start + size]) for start in range(0, len(gpus), size)][:workers]


def worker_environment(workers: int, cores: int | None = None) -> dict[str, str]:
    """For one of `workers` that share `cores`, or else this machine. What the user has set is left alone."""
    threads = max(1, (cores or usable_cores()) // workers)  # Libraries count the machine's cores, not ours.
    names = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
    # A user's script may use TensorFlow too, which would take every core and all of a card's memory.
    ours = dict.fromkeys(names, threads) | {"TF_NUM_INTEROP_THREADS": 1, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return {name: os.environ.get(name, str(ours[name])) for name in ours}


def _control_groups(controller: str) -> Iterator[Path]:
    """Ours and those above it, in either version of the hierarchy."""
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative = Path(group.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (relative, *relative.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty when a file is missing or says "max"."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
