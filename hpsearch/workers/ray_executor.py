"""Trials on a Ray cluster. A worker is a placement group, with one long-lived actor for each rank.

An actor trains in a child process, as a local worker does, so a crash has the same explanation here as there.
Ray decides where and when a group is placed, and tells us when an actor or its node is gone.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hpsearch.errors import RunError
from hpsearch.spec.ray import RaySettings
from hpsearch.workers import shipping
from hpsearch.workers.rank import CLOSED, Answer, Rank
from hpsearch.workers.team import Launch, TeamExecutor

_RECOUNT_SECONDS = 2.0
_SECONDS_TO_LEAVE = 5.0

Stored = dict[shipping.File, list[Any]]
"""For each file, its chunks in the object store."""


class HpsearchRank(Rank):
    """The actor. Ray's dashboard shows this name."""

    def __init__(self, run: str, drivers_version: str) -> None:
        if (own := version("hpsearch")) != drivers_version:
            raise RunError(f"This node has hpsearch {own}, and the driver has {drivers_version}.")
        node = ExitStack()
        super().__init__(node.enter_context(shipping.node_folder(run)), ray.util.get_node_ip_address())
        self._node = node

    def provide(self, stored: Stored) -> Answer:
        try:
            for file, chunks in stored.items():
                shipping.store(self._folder, file, map(ray.get, chunks))
        except OSError as error:
            return Answer("error", f"The encoded data cannot be written on {self._host}: {error}.")
        return Answer("done")

    def close(self) -> None:
        super().close()
        self._node.close()


_ACTOR = ray.remote(HpsearchRank)


class _Actors:
    """A `Placement`."""

    def __init__(self, settings: RaySettings, run: str, stored: Callable[[], Stored]) -> None:
        self.ranks = settings.ranks
        self._settings, self._run, self._stored = settings, run, stored
        self._group = ray.util.placement_group([_bundle(settings)] * settings.ranks)
        self._actors: list[Any] = []
        self._lock, self._released = threading.Lock(), False
        self.leaving = threading.Thread(target=self._leave, daemon=True)

    def place(self) -> bool:
        while not self._released and not self._group.wait(0.25):
            pass
        with self._lock:
            if not self._released:
                self._actors = [self._actor(rank) for rank in range(self.ranks)]
        return bool(self._actors)

    def call(self, rank: int, method: str, *arguments: Any) -> Answer:
        if self._released:
            return CLOSED
        try:
            answer: Answer = ray.get(getattr(self._actors[rank], method).remote(*arguments))
        except RayError as error:
            words = " ".join(str(error).split())
            return Answer("lost", f"Ray lost the worker: {words if len(words) < 800 else words[-800:]}")
        return answer

    def provide(self, rank: int) -> Answer:
        return self.call(rank, "provide", self._stored())

    def release(self) -> None:
        with self._lock:
            if not self._released:
                self._released = True
                self.leaving.start()

    def _actor(self, rank: int) -> Any:
        return _ACTOR.options(
            max_concurrency=2,  # The second thread is for `close`.
            enable_task_events=False,
            num_cpus=self._settings.cpus,
            num_gpus=self._settings.gpus,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, rank),
        ).remote(self._run, version("hpsearch"))

    def _leave(self) -> None:
        with suppress(RayError):
            if closing := [actor.close.remote() for actor in self._actors]:
                ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_LEAVE)
            for actor in self._actors:
                ray.kill(actor)
            ray.util.remove_placement_group(self._group)


class RayExecutor(TeamExecutor):
    """Needs a connection to Ray. It has as many workers as the cluster has room for, up to `limit`."""

    def __init__(
        self,
        settings: RaySettings,
        limit: int | None = None,
        preload: Sequence[str] = (),
        folder: Path | None = None,
    ) -> None:
        hidden = {} if settings.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        super().__init__(1, Launch(preload, math.ceil(settings.cpus), hidden), folder)
        self._settings, self._limit, self._run = settings, limit, uuid.uuid4().hex[:12]
        self._placements: list[_Actors] = []
        self._stored: Stored = {}
        self._storing, self._recount_at = threading.Lock(), 0.0

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for placement in self._placements:
            placement.leaving.join(2 * _SECONDS_TO_LEAVE)

    def room(self) -> int:
        """How many trials at a time the cluster's nodes could hold if they did nothing else."""
        needs = _bundle(self._settings)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        ranks = sum(min(int(has.get(name, 0) / needs[name] + 1e-6) for name in needs) for has in nodes)
        return ranks // self._settings.ranks

    def _fill(self) -> None:
        if time.monotonic() >= self._recount_at:
            # One more than fits stays pending, which is how an autoscaler learns that there is demand.
            wanted = self.room() + 1
            self.workers = min(wanted, self._limit or wanted)
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        super()._fill()

    def _placement(self) -> _Actors:
        self._placements = [p for p in self._placements if p.leaving.ident is None or p.leaving.is_alive()]
        self._placements.append(_Actors(self._settings, self._run, self._store))
        return self._placements[-1]

    def _store(self) -> Stored:
        """Each file goes into the object store once, whatever the number of workers."""
        with self._storing:
            self._stored = {
                file: self._stored.get(file) or list(map(ray.put, shipping.read_chunks(self.folder, file)))
                for file in shipping.files_in(self.folder)
                if self.folder
            }
            return self._stored


def _bundle(settings: RaySettings) -> dict[str, float]:
    return {"CPU": settings.cpus} | ({"GPU": settings.gpus} if settings.gpus else {})
