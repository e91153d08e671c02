"""Short ways to run a search: in this thread, or in another process."""

import multiprocessing
import os
import queue
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import psutil

from hpsearch.base.listener import Listener
from hpsearch.base.trial import UNSPENT
from hpsearch.config.loading import load_settings
from hpsearch.launchers.base import Launcher
from hpsearch.launchers.child import run_trial
from hpsearch.launchers.local import local_pool
from hpsearch.launchers.pool import Finished, Reported
from hpsearch.search.loop import search
from hpsearch.search.opening import open_study
from hpsearch.storage.reading import NoStudy, read_study
from tests.study.fakes import FakeTrainer

FINGERPRINT = {"data": "0123456789abcdef", "label": "y", "split": "fedcba9876543210"}
RATES = {"learning_rate": {"min": 1e-4, "max": 1.0, "log": True}}
SPACE = RATES | {
    "hidden_units": {"layers": {"min": 1, "max": 3}, "units": {"min": 4, "max": 64, "log": True}},
    "optimizer": {"Adam": {}, "SGD": {"momentum": {"min": 0, "max": 0.9, "step": 0.1}}},
}


def settings_for(output, space=SPACE, objective="rmse", epochs=5, **study):
    study = {"sampler": "random", "pruner": "none", "trials": 6} | study
    tree = {
        "data": {"train": "rows.csv", "label": "y"},
        "objective": objective,
        "space": space,
        "training": {"epochs": epochs},
        "study": {key: value for key, value in study.items() if value is not None},
        "output": str(output),
    }
    return load_settings([tree])[0]


class ThreadExecutor:
    """One worker, with no process to start."""

    launcher = Launcher

    def __init__(self):
        self._events, self._answers, self._busy = queue.Queue(), queue.Queue(), False

    def load(self, trainer, demand=None):
        self._trainer = trainer()

    def adopt(self, is_wanted):
        return []

    def has_idle_worker(self):
        return not self._busy

    def start(self, trial):
        events, answers = self._events, self._answers

        def report(epoch):
            events.put(Reported(trial.number, epoch))
            return answers.get()

        def work():
            events.put(Finished(trial.number, run_trial(self._trainer, trial, report)))

        self._busy = True
        threading.Thread(target=work, daemon=True).start()

    def answer(self, number, go_on):
        self._answers.put(go_on)

    def kill(self, number):
        self._answers.put(False)
        self.__init__()

    def poll(self, timeout):
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return []
        self._busy = not isinstance(event, Finished)
        return [event]


class Recorder(Listener):
    def __init__(self):
        self.started, self.epochs, self.ended, self.progresses, self.notices = [], [], [], [], []

    def trial_started(self, trial):
        self.started.append(trial)

    def epoch_ended(self, trial, report):
        self.epochs.append((trial.number, report.epoch))

    def trial_ended(self, trial, result):
        self.ended.append((trial.number, result))

    def progress(self, done, total, best):
        self.progresses.append((done, total, best))

    def notice(self, text):
        self.notices.append(text)


def opened(settings, fingerprint=FINGERPRINT):
    return open_study(settings, fingerprint, code=settings.model and settings.model.digest(()))


def run(settings, trainer=None, executor=None, fingerprint=FINGERPRINT, listeners=(), **options):
    """Search to the end. Returns why it ended and how many results this process recorded, and the trials."""
    ended = []
    counter = Listener()
    counter.trial_ended = lambda trial, result: result.outcome in UNSPENT or ended.append(trial.number)
    with opened(settings, fingerprint) as study:
        options = {"wait_for_others": True, "listeners": [counter, *listeners]} | options
        reason = search(study, executor or ThreadExecutor(), trainer or FakeTrainer(), **options)
        trials = study.trials()
    count = sum(trial.number in ended and trial.resumed_from is None for trial in trials)
    return SimpleNamespace(reason=reason, trials_run=count), trials


def run_in_children(settings, trainer=None, workers=1, **options):
    with local_pool(workers) as executor:
        return run(settings, trainer, executor, **options)


def trials_of(settings):
    try:
        with read_study(settings) as study:
            return study.trials()
    except NoStudy:
        return []


def outcomes(trials):
    return Counter(str(trial.outcome or "running") for trial in trials)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


# Forking from a server that has done the imports makes a dozen processes cheap.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "psycopg", "pymysql", "pytest"])


class Crew:
    """Processes that stand for `hpsearch` commands. Leaving the block kills those still alive."""

    def __init__(self):
        self.members = []
        self._arguments = []  # A barrier must outlive the start of those who wait at it.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()
            member.join()

    def start(self, target, *arguments, **options):
        member = PROCESSES.Process(target=_as_command, args=(target, arguments, options))
        with _importable():
            member.start()
        self.members.append(member)
        self._arguments.append(arguments)
        return member

    def exit_codes(self):
        for member in self.members:
            member.join(timeout=200)
        return [member.exitcode for member in self.members]


@contextmanager
def _importable():
    """The fork server preloads before it learns our `sys.path`."""
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        yield


def _as_command(target, arguments, options):
    try:
        target(*arguments, **options)
    except KeyboardInterrupt:
        sys.exit(130)
