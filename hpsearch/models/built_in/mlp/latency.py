"""How long a network takes over one row."""

import time
from typing import Any

import keras
import tensorflow as tf

from hpsearch.networks.batches import Resident
from hpsearch.networks.epoch import low_overhead_executor

_ROWS, _REPEATS = 64, 7


def measure_latency(network: keras.Model, data: Resident) -> float:
    """Milliseconds, from encoded inputs. The loop is in the graph, to leave Python's overhead out."""

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def one_by_one(rows: Any) -> Any:
        return tf.map_fn(
            lambda row: tf.cast(network(data.take(row)[0]), tf.float32),
            rows,
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )

    rows, seconds = tf.zeros((_ROWS, 1), tf.int32), []
    with low_overhead_executor():
        for _ in range(1 + _REPEATS):
            started = time.perf_counter()
            one_by_one(rows).numpy()
            seconds.append(time.perf_counter() - started)
    # The fastest is the one that other work disturbed least.
    return 1000 * min(seconds) / _ROWS
