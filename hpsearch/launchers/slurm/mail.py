"""What the command and a job tell each other, as numbered files.

Each file has one writer, appears whole, and is read in the order of the numbers, however late it comes. A
reader lists the folder and never asks for a name, since NFS remembers for long that a name was missing.
"""

import os
import pickle
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hpsearch.base.files import replacing_file
from hpsearch.launchers.base import Reply
from hpsearch.trials.needs import Needs

RUN_PREFIX = "run-"
"""Of each run's own folder, which has its encoded data."""
_SHORTEST_PAUSE = 0.01


class Start(NamedTuple):
    """What a job needs to start a worker."""

    needs: Needs
    folder: Path
    """The run's, with the encoded data."""
    path: Sequence[str]
    """The command's `sys.path`."""
    users_path: str | None
    """Its PYTHONPATH."""
    variables: Mapping[str, str]


class Order(NamedTuple):
    """To a job. The first four kinds are tasks, and the number of such an order stands for its task."""

    kind: Literal["start", "load", "trial", "job", "answer", "decision", "end", "quit"]
    """`answer` is for a question and `decision` for an epoch. `end` ends the worker, and `quit` the job."""
    payload: Any = None
    to: tuple[int, int] = (0, 0)
    """The `task` and the `nth` of the letter that it answers."""


class Letter(NamedTuple):
    """From a job."""

    reply: Reply
    task: int
    nth: int
    """How many reports and questions the task has sent by now."""
    seconds: float
    """How long the task has run."""
    is_last: bool = False
    """The job ends, and none of its processes is left."""


class Places(NamedTuple):
    """In `<output>/slurm/<study>`."""

    root: Path

    @property
    def inbox(self) -> Path:
        """One for all jobs, so that one listing finds their letters. Each is named `<job>.<number>`."""
        return self.root / "inbox"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    def arrived(self) -> defaultdict[str, set[int]]:
        """By job, the numbers of its letters in the inbox."""
        numbers = defaultdict[str, set[int]](set)
        for name, _, number in (each.partition(".") for each in os.listdir(self.inbox)):  # noqa: PTH208
            if number.isdecimal():
                numbers[name].add(int(number))
        return numbers

    def orders(self, job: str) -> Path:
        return self.jobs / job / "orders"

    def heard(self, job: str) -> Path:
        """Letters are kept here until their trial's result is stored."""
        return self.jobs / job / "heard"

    def script(self, job: str) -> Path:
        return self.jobs / job / "job.sh"


def post(path: Path, message: Order | Letter, about: Path | None = None) -> None:
    """The reader will get it only once it can also see the files that the folder `about` has now."""
    with replacing_file(path) as draft, draft.open("wb") as file:
        pickle.dump((message, about, _sizes(about) if about else {}), file)
        file.flush()
        os.fsync(file.fileno())


def read(path: Path) -> Any:
    """One that is known to have arrived."""
    return pickle.loads(path.read_bytes())[0]


def numbers_in(folder: Path) -> list[int]:
    return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())  # noqa: PTH208


def pause_after(quiet_seconds: float, longest: float) -> float:
    """Between two looks for mail. An answer is likeliest just after a message."""
    return min(max(quiet_seconds / 4, _SHORTEST_PAUSE), longest)


class Reader:
    """Of one sender's messages. It waits only so long for the files that one is about, which may be gone."""

    def __init__(self, file_delay: float) -> None:
        self._file_delay = file_delay
        self._waits_since: float | None = None

    def take(self, path: Path) -> Any:
        """None until it has arrived whole."""
        try:
            message, about, sizes = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        self._waits_since = self._waits_since or time.monotonic()
        if sizes and time.monotonic() - self._waits_since < self._file_delay:
            seen = _sizes(about)
            if any(seen.get(name, -1) < size for name, size in sizes.items()):
                return None
        self._waits_since = None
        return message


def _sizes(folder: Path) -> Mapping[Path, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            # Opening a file makes NFS ask the server for its size.
            with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                sizes[path] = os.fstat(file.fileno()).st_size
    return sizes
