"""The processes that work in a job: its worker, and whatever that starts."""

import json
import os
import signal
import sys
import time
from contextlib import suppress

import psutil

from hpsearch.base.processes import adopt_orphans
from hpsearch.launchers.base import Launcher, Worker
from hpsearch.launchers.local import LocalLauncher
from hpsearch.launchers.slurm.mail import Start
from hpsearch.launchers.slurm.nodes import OF_SLURMS_TASKS, STARTER, threads_of_this_node
from hpsearch.trials.needs import SETUP_PATH_VARIABLE, STARTER_VARIABLE


class Crew:
    def __init__(self, spared: int) -> None:
        """`spared` is a child of this process that is no part of it."""
        adopt_orphans()
        for name in OF_SLURMS_TASKS:
            os.environ.pop(name, None)
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # Some versions of srun do not inherit it.
            os.environ["SRUN_CPUS_PER_TASK"] = cpus
        self.nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        self.worker: Worker | None = None
        self._spared, self._own_path = spared, list(sys.path)

    def start(self, order: Start) -> None:
        sys.path[:] = dict.fromkeys([*order.path, *self._own_path])  # A worker inherits it.
        self._launcher = self._launcher_for(order)
        self.worker = self._launcher.launch()

    def warn(self) -> None:
        """A command's program is then warned by its supervisor."""
        for child in psutil.Process().children():
            with suppress(ProcessLookupError):
                if child.pid != self._spared:
                    (os.killpg if os.getpgid(child.pid) == child.pid else os.kill)(child.pid, signal.SIGTERM)

    def end(self, grace: float, *, has_died: bool = False) -> None:
        """Afterwards nothing of it can write to a trial's folder."""
        if has_died:  # What a function has started may be saving, and closing the worker would kill that.
            self._wait_for_the_rest(grace)
        if self.worker:
            self.worker.close()
            self._launcher.join()
            self.worker = None
        self._wait_for_the_rest(grace)

    def _launcher_for(self, order: Start) -> Launcher:
        if self.nodes > 1 and order.needs.has_ranks:
            from hpsearch.launchers.slurm.ranks import RanksInJob

            return RanksInJob(self.nodes, order.needs, order.folder)
        variables = threads_of_this_node() | dict(order.variables)
        if (path := os.environ.get("PYTHONPATH")) and path != order.users_path:
            variables[SETUP_PATH_VARIABLE] = path
        if self.nodes > 1:
            variables[STARTER_VARIABLE] = json.dumps(STARTER)
        return LocalLauncher(1, order.needs.preload, (), variables)

    def _wait_for_the_rest(self, grace: float) -> None:
        deadline = time.monotonic() + grace + 1  # A supervisor, which has the same grace, then tidies up.
        while left := self._living():
            for process in left if time.monotonic() > deadline else ():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)

    def _living(self) -> list[psutil.Process]:
        """Whatever loses its parent becomes our child, so none is left once no child is."""
        living = []
        for child in psutil.Process().children():
            with suppress(ChildProcessError):
                if child.pid != self._spared and not os.waitpid(child.pid, os.WNOHANG)[0]:
                    living.append(child)
        return living
