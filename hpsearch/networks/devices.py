"""What a worker tells of the device that it trains on."""

import os
import socket
from collections import Counter

from hpsearch.launchers.resources import visible_gpus


def gpu_if_usable() -> str | None:
    """For a worker that was given one card: its name, if TensorFlow can use it."""
    import tensorflow as tf

    return os.environ["CUDA_VISIBLE_DEVICES"] if tf.config.list_physical_devices("GPU") else None


def describe_devices() -> list[str]:
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    if gpus := Counter(each.get("device_name", "GPU") for each in details):
        return [f"Training on {' and '.join(f'{count} x {name}' for name, count in gpus.items())}."]
    warning = (
        f"Warning: {socket.gethostname()} has an NVIDIA GPU that TensorFlow cannot use. For its CUDA "
        'libraries, run this in your copy of hpsearch: pip install ".[gpu]"'
    )
    return ["Training on the CPU.", *([warning] if visible_gpus() else [])]
