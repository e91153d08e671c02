"""The main program of a job. It carries orders to a worker, and the worker's replies to the command.

It needs no command to finish a trial. Every task that it begins ends in a letter, and a death is reported
only once the last process is gone, so a retry never shares the trial's folder with the attempt before.
"""

import math
import os
import sys
import time
from multiprocessing.connection import wait
from pathlib import Path

from hpsearch.base.trial import Decision
from hpsearch.base.trial_folder import has_files
from hpsearch.launchers.base import Reply
from hpsearch.launchers.resources import memory_kills
from hpsearch.launchers.slurm import mail
from hpsearch.launchers.slurm.crew import Crew
from hpsearch.launchers.slurm.endings import RAISE_MEMORY, ending, state_in
from hpsearch.launchers.slurm.mail import Letter, Order, Places
from hpsearch.launchers.slurm.task import Task
from hpsearch.launchers.slurm.warning import EndWarning

_LONGEST_PAUSE = 0.5
_IDLE_SECONDS = 15.0
"""Besides the time that a letter and its answer may take."""
_SIGNAL_SECONDS, _SIGNAL_SECONDS_ON_NODES = 0.05, 1.0
"""How much later than a program this process may hear of a signal that was meant for both."""
_DISMISSED = Reply("interrupted", "Its worker was dismissed.")


class Agent:
    def __init__(self, places: Places, name: str, grace: float, file_delay: float) -> None:
        self._places, self._name, self._id = places, name, os.environ["SLURM_JOB_ID"]
        self._grace, self._idle_limit = grace, _IDLE_SECONDS + 2 * file_delay
        self._warning = EndWarning()
        self._crew, self._reader = Crew(spared=self._warning.step.pid), mail.Reader(file_delay)
        self._task, self._works = Task(-1, "start", is_done=True), 0
        self._next_order = self._next_letter = 0
        self._last_trial = -1
        self._active_at, self._looked_at, self._leave_at = time.monotonic(), 0.0, math.inf
        self._state: str | None = None
        """Why it leaves, by Slurm's name for that, unless it was warned."""

    def run(self) -> None:
        while not self._is_over():
            if self._seconds_to_next_look() <= 0 and not self._is_leaving():
                self._read_orders()
            worker = self._crew.worker
            for answer in self._task.due_answers():
                assert worker
                worker.send(answer)
            if wait([worker.channel] if worker else [], max(self._seconds_to_next_look(), 0.01)):
                self._hear_worker()
        self._crew.end(self._grace)
        self._post(self._farewell(), is_last=True)
        self._warning.close()

    def _is_leaving(self) -> bool:
        if self._leave_at == math.inf and (self._state or self._warning.has_come):
            self._leave_at, self._task.halt = time.monotonic() + self._grace, Decision.PAUSE
            if not self._warning.reached_all:
                self._crew.warn()
        return self._leave_at < math.inf

    def _is_over(self) -> bool:
        is_idle = self._task.is_done or self._task.asks
        if is_idle and time.monotonic() - self._active_at > self._idle_limit:
            self._state = self._state or "COMPLETED"
        return self._is_leaving() and (is_idle or not self._crew.worker or time.monotonic() > self._leave_at)

    def _read_orders(self) -> None:
        folder = self._places.orders(self._name)
        try:
            arrived = mail.numbers_in(folder)
        except FileNotFoundError:  # The search has ended.
            arrived, self._state = [], "COMPLETED"
        while self._next_order in arrived and (order := self._reader.take(folder / str(self._next_order))):
            self._obey(order, self._next_order)
            self._next_order, self._active_at = self._next_order + 1, time.monotonic()
        # A command that takes over needs the last trial, and the last number.
        for number in arrived:
            if number < self._next_order - 1 and number != self._last_trial:
                (folder / str(number)).unlink(missing_ok=True)
        self._looked_at = time.monotonic()

    def _seconds_to_next_look(self) -> float:
        quiet = self._looked_at - self._active_at if self._task.is_waiting else math.inf
        return self._looked_at + mail.pause_after(quiet, _LONGEST_PAUSE) - time.monotonic()

    def _obey(self, order: Order, number: int) -> None:
        if order.kind in ("answer", "decision"):
            self._task.hears(order)
        elif order.kind == "quit":
            self._state = order.payload
        elif order.kind in ("start", "end"):
            self._crew.end(self._grace)
            if not self._task.is_done:
                self._finish(_DISMISSED)
            if order.kind == "start":
                self._task = Task(number, order.kind)
                self._crew.start(order.payload)
        else:
            checkpoint = order.kind == "trial" and order.payload.checkpoint
            self._task = Task(number, order.kind, checkpoint.parent if checkpoint else None)
            self._last_trial = number if order.kind == "trial" else self._last_trial
            self._works += order.kind != "load"
            if self._crew.worker:
                self._crew.worker.send((order.kind, order.payload))
            else:
                self._finish(Reply("interrupted", "Its worker had died while it was idle."))

    def _hear_worker(self) -> None:
        assert self._crew.worker
        reply = self._crew.worker.receive()
        if reply.kind == "epoch":
            self._task.sends(reply.payload)
            self._post(reply)
            return
        if has_died := reply.kind not in ("done", "error"):
            self._crew.end(self._grace, has_died=True)
        if self._task.kind in ("trial", "job") or has_died:
            time.sleep(_SIGNAL_SECONDS_ON_NODES if self._crew.nodes > 1 else _SIGNAL_SECONDS)
        # A program that was told to stop may save, and then exit as if it had finished.
        if self._leave_at < math.inf or self._warning.reached_steps:
            self._leave_at = -math.inf
        elif reply.problem and self._ran_out_of_memory(reply.problem):
            self._crew.end(self._grace)
            self._finish(Reply("crashed", RAISE_MEMORY))
        else:
            self._finish(reply)

    def _ran_out_of_memory(self, problem: str) -> bool:
        return memory_kills() > self._task.kills_before or state_in(problem) == "OUT_OF_MEMORY"

    def _farewell(self) -> Reply:
        state = self._warning.state() if self._warning.has_come else self._state or "COMPLETED"
        if state == "TIMEOUT" and (self._works > 1 or self._has_saved_in_silence()):
            return Reply("interrupted", f"Slurm job {self._id} reached its time limit.")
        return ending(state, self._id)

    def _has_saved_in_silence(self) -> bool:
        """Of a trial that reports, the search itself knows whether it gets anywhere."""
        if self._task.has_reported or not self._task.folder:
            return False
        sent = (self._places.orders(self._name) / str(self._task.number)).stat().st_mtime_ns
        return has_files(self._task.folder, since=sent)

    def _finish(self, reply: Reply) -> None:
        self._task.end()
        self._post(reply)

    def _post(self, reply: Reply, *, is_last: bool = False) -> None:
        task, self._active_at = self._task, time.monotonic()
        letter = Letter(reply, task.number, task.nth, self._active_at - task.started, is_last)
        about = None if reply.kind == "epoch" or (is_last and task.is_done) else task.folder
        mail.post(self._places.inbox / f"{self._name}.{self._next_letter}", letter, about)
        self._next_letter += 1


if __name__ == "__main__":
    root, name, grace, file_delay = sys.argv[1:]
    places = Places(Path(root))
    try:
        places.script(name).with_name("started").mkdir()
    except FileExistsError:
        sys.exit("This job was submitted twice, and the other one does its work.")
    Agent(places, name, float(grace), float(file_delay)).run()
