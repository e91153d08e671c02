"""Trials on a Ray cluster. A worker is a placement group, with one long-lived actor for each rank.

An actor trains in a child process, as a local worker does, so a crash has the same explanation here as there.
Ray decides where and when a group is placed, and tells us when an actor or its node is gone.
"""

import threading
import time
import uuid
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hpsearch.base.distribution import own_version
from hpsearch.base.errors import RunError
from hpsearch.base.trial_folder import OURS
from hpsearch.launchers import shipping
from hpsearch.launchers.allotment import trial_environment
from hpsearch.launchers.base import Reply
from hpsearch.launchers.distributed import Caller, DistributedLauncher
from hpsearch.launchers.rank import Rank
from hpsearch.trials.needs import Needs

_RECOUNT_SECONDS = 2.0
_SECONDS_TO_LEAVE = 5.0

Stored = dict[shipping.File, list[Any]]
"""For each file, its chunks in the object store."""


class HpsearchRank(Rank):
    """The actor. Ray's dashboard shows this name."""

    def __init__(
        self, run: str, drivers_version: str, preload: Sequence[str], cpus: float, gpus: float
    ) -> None:
        if (own := own_version()) != drivers_version:
            raise RunError(f"This node has hpsearch {own}, and the driver has {drivers_version}.")
        self._node = ExitStack()
        folder = self._node.enter_context(shipping.node_folder(run))
        super().__init__(folder, preload, trial_environment(cpus, gpus), ray.util.get_node_ip_address())

    def provide(self, stored: Stored) -> Reply:
        try:
            with FileLock(self._folder / f"{OURS}lock"):  # A node's workers share one copy.
                for file in stored.keys() - shipping.files_in(self._folder):
                    shipping.store(self._folder, file, map(ray.get, stored[file]))
        except OSError as error:
            return Reply("error", f"The job's files cannot be written on {self._host}: {error}.")
        return Reply("done")

    def close(self) -> None:
        super().close()
        self._node.close()


_ACTOR = ray.remote(HpsearchRank)


class RayLauncher(DistributedLauncher):
    """Needs a connection to Ray. It has as many workers as the cluster has room for, up to `limit`."""

    def __init__(
        self, bundle: dict[str, float], ranks: int, limit: int | None, needs: Needs, folder: Path
    ) -> None:
        super().__init__(ranks, needs, folder)
        self._bundle = bundle
        self._limit, self._run = limit, uuid.uuid4().hex[:12]
        self._stored: Stored = {}
        self._storing, self._room, self._recount_at = threading.Lock(), 0, 0.0

    def room(self) -> int:
        """How many trials at a time the cluster's nodes could hold if they did nothing else."""
        nodes, needs = [node["Resources"] for node in ray.nodes() if node["Alive"]], self._bundle
        ranks = sum(min(int(has.get(name, 0) / needs[name] + 1e-6) for name in needs) for has in nodes)
        return ranks // self.ranks

    def size(self) -> int:
        if time.monotonic() >= self._recount_at:
            self._room, self._recount_at = self.room(), time.monotonic() + _RECOUNT_SECONDS
        # One more than fits stays pending, which is how an autoscaler learns that there is demand.
        return min(self._room + 1, self._limit or self._room + 1)

    @contextmanager
    def place(self, is_dismissed: Callable[[], bool]) -> Iterator[Caller]:
        group, actors = ray.util.placement_group([self._bundle] * self.ranks, "SPREAD"), []
        try:
            while not group.wait(0.25):
                if is_dismissed():
                    raise RunError("The cluster had no room for the worker.")
            # Groups on the same nodes give each the same rank, so that it keeps one shard for them all.
            nodes = ray.util.placement_group_table(group)["bundles_to_node_id"]
            actors = [self._actor(group, bundle) for bundle in sorted(nodes, key=nodes.get)]
            yield lambda rank, method, *arguments: _reply_to(getattr(actors[rank], method).remote(*arguments))
        finally:
            with suppress(RayError):
                if closing := [actor.close.remote() for actor in actors]:
                    ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_LEAVE)
                for actor in actors:
                    ray.kill(actor)
                ray.util.remove_placement_group(group)

    def provide(self, call: Caller) -> list[Future[Reply]]:
        """Each file goes into the object store once, whatever the number of workers."""
        wanted = [shipping.files_for(rank, self.ranks, self.folder, self.needs) for rank in range(self.ranks)]
        with self._storing:
            self._stored = {
                file: self._stored.get(file) or list(map(ray.put, chunks))
                for file, chunks in ChainMap(*wanted).items()
            }
            return [
                call(rank, "provide", {file: self._stored[file] for file in files})
                for rank, files in enumerate(wanted)
            ]

    def _actor(self, group: Any, bundle: int) -> Any:
        cpus, gpus = self._bundle["CPU"], self._bundle.get("GPU", 0)
        return _ACTOR.options(
            max_concurrency=2,  # The second thread is for `close`.
            enable_task_events=False,
            num_cpus=cpus,
            num_gpus=gpus,
            memory=self._bundle.get("memory"),
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, bundle),
        ).remote(self._run, own_version(), self.needs.preload, cpus, gpus)


def _reply_to(task: Any) -> Future[Reply]:
    def finish(done: Future[Reply]) -> None:
        words = " ".join(str(done.exception()).split())[-800:]
        reply.set_result(
            Reply("lost", f"Ray lost the worker: {words}") if done.exception() else done.result()
        )

    reply = Future[Reply]()
    task.future().add_done_callback(finish)
    return reply
