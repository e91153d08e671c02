"""The devices and processes that train one network together: what `training.distribute_strategy` names.

A strategy is used for two things only: to run a function on each replica, and to add up the results. The
weights and the optimizer are ordinary variables, one copy a process, and every process makes the same update.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import tensorflow as tf

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Array
from hpsearch.tabular.metrics import Tensor

T = TypeVar("T")

CPU_DEVICES_VARIABLE = "HPSEARCH_CPU_DEVICES"
_SECONDS_TO_CONNECT = 120


@dataclass(frozen=True)
class Replicas:
    """With no strategy, there is one."""

    strategy: Any = None
    rank: int = 0
    ranks: int = 1

    @property
    def count(self) -> int:
        return int(self.strategy.num_replicas_in_sync) if self.strategy else 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def run(self, work: Callable[[Any], Any], part_for: Callable[[int], Any]) -> tuple[Tensor, Any]:
        """`work(part_for(replica))` gives a pair: a tensor to add up, and what all replicas agree on."""
        if self.strategy is None:
            total, agreed = work(part_for(0))
            return total, agreed
        parts = self.strategy.experimental_distribute_values_from_function(
            lambda context: part_for(context.replica_id_in_sync_group)
        )
        addends, agreed = self.strategy.run(work, (parts,))
        return self.strategy.reduce("SUM", addends, None), self.strategy.experimental_local_results(agreed)[0]

    def chief_says(self, value: T) -> T:
        """The chief's value, on every rank. Ranks branch on nothing else, or one would wait for ever."""
        if self.ranks == 1:
            return value
        # Bytes or JSON, and never a pickle: TensorFlow's port lets anyone in.
        sent = value if isinstance(value, bytes) else json.dumps(value, default=np.generic.item).encode()
        header = np.array([len(sent), isinstance(value, bytes)])
        length, is_bytes = self.overlay(header * self.is_chief)
        received = self.overlay(np.frombuffer(sent if self.is_chief else bytes(length), np.uint8)).tobytes()
        return value if self.is_chief else cast(T, received if is_bytes else json.loads(received))

    def overlay(self, array: Array) -> Array:
        """Joins the ranks' arrays bit for bit. Wherever one is not zero, the others must be."""
        # Whole numbers add up exactly, and TensorFlow keeps those of 32 bits off a GPU.
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.int64)
        first = self.rank * self.count // self.ranks
        total, _ = self.run(
            lambda part: (tf.identity(part), ()), lambda replica: tf.constant(words * (replica == first))
        )
        return np.frombuffer(total.numpy(), array.dtype, array.size).reshape(array.shape)


@cache
def replicas_for(strategy: str) -> Replicas:
    """Call it before TensorFlow's first operation. Under `multi` it waits for the other ranks."""
    if strategy == "single":
        return Replicas()
    _divide_the_cpu()
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if strategy == "multi" and (ranks := len(resolver.cluster_spec().as_dict().get("worker", ()))) > 1:
        return Replicas(_connect(resolver), resolver.task_id, ranks)
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) == 1:
        return Replicas()
    # The sum is needed on one device alone, where the update is made.
    return Replicas(tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice()))


def _connect(resolver: Any) -> Any:
    """Behind a firewall TensorFlow would wait in native code, so a watchdog ends the worker instead."""
    print(
        f"These must reach each other: {', '.join(resolver.cluster_spec().job_tasks('worker'))}",
        file=sys.stderr,
    )
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(_SECONDS_TO_CONNECT, exit=True, file=nowhere)
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(resolver)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _divide_the_cpu() -> None:
    """Lets `mirror` be rehearsed on a machine with no GPU."""
    if not (count := os.environ.get(CPU_DEVICES_VARIABLE)):
        return
    if not count.isdecimal() or int(count) < 1:
        raise InputError(f'{CPU_DEVICES_VARIABLE}: expected a whole number of at least 1, got "{count}".')
    devices = [tf.config.LogicalDeviceConfiguration()] * int(count)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
