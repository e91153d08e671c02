"""This machine's GPUs, found without loading TensorFlow."""

import itertools
import os
import shutil
import subprocess


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES names it."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in chosen.split(","))
        return list(itertools.takewhile(lambda name: name and not name.startswith("-"), names))
    try:
        query = [program, "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
