"""What TensorFlow needs of its workers."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from hpsearch.networks.devices import gpu_if_usable
from hpsearch.networks.shards import Shard, ShardedDataset
from hpsearch.tabular.data.dataset import Dataset, is_streamed
from hpsearch.trials.needs import Needs

_OUT_OF_TOUCH = re.compile(r"\b(Unavailable|DeadlineExceeded|Cancelled|Aborted)Error\b")
"""Which one TensorFlow raises depends on who notices first."""


class TensorFlowNeeds(Needs):
    @classmethod
    def of(cls, modules: Sequence[str], strategy: str = "single", *, is_on_cluster: bool = False) -> Self:
        return cls(
            ["hpsearch.networks.preloading:start", *modules],
            is_whole_machine=strategy != "single",
            usable_gpu=gpu_if_usable if strategy == "single" else None,
            launcher="hpsearch.networks.hosts.workers:Hosts"
            if strategy == "multi" and not is_on_cluster
            else None,
            has_ranks=strategy == "multi",
        )

    def join(self, addresses: Sequence[str], rank: int) -> None:
        config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
        os.environ["TF_CONFIG"] = json.dumps(config)

    def is_out_of_touch(self, problem: str) -> bool:
        return _OUT_OF_TOUCH.search(problem) is not None

    def part_of(self, file: Path, rank: int, ranks: int) -> tuple[str, int, Iterator[bytes]] | None:
        shard = Shard(rank, ranks)
        return (shard.name(file.name), shard.size(file), shard.cut_from(file)) if is_streamed(file) else None

    def for_ranks(self, value: Any) -> Any:
        if isinstance(value, Dataset) and value.chunk_rows:
            return ShardedDataset, tuple(getattr(value, each.name) for each in fields(value))
        return NotImplemented
