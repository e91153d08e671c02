"""What a kind of trial needs of the workers that run it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STARTER_VARIABLE = "HPSEARCH_STARTER"
"""Set by a launcher: JSON words to put before a command. They run it on each of the trial's machines."""
SETUP_PATH_VARIABLE = "HPSEARCH_SETUP_PYTHONPATH"
"""Set by a launcher: the PYTHONPATH that the user's own setup gave the worker's machine."""


@dataclass(frozen=True)
class Needs:
    preload: Sequence[str] = ()
    """What a worker imports as it starts, while the job is still being planned.

    The first may instead be a `module:function` that imports the others, and returns sentences for the user.
    """
    may_fork: bool = False
    """Whether local workers may be forks of one process that has imported `preload`."""
    memory: int = 1_200 * 2**20
    """In bytes. It bounds the number of workers that start by default."""
    is_whole_machine: bool = False
    """Whether one trial uses all its devices, so that one worker starts by default."""
    usable_gpu: Callable[[], str | None] | None = None
    """For trials that take one card. Run in a worker, it gives that card's name if they can use it."""
    launcher: str | None = None
    """The path of a `Workers` class, in place of those that the settings ask for."""

    # The rest is for one trial on several machines, each of which runs a rank.

    has_ranks: bool = False
    """Otherwise one worker starts a command on them all."""

    def join(self, addresses: Sequence[str], rank: int) -> None:
        """Run in each rank before its first trial."""

    def is_out_of_touch(self, problem: str) -> bool:
        """Whether a rank's error says only that it could not reach the others."""
        return False

    def part_of(self, file: Path, rank: int, ranks: int) -> tuple[str, int, Iterator[bytes]] | None:
        """The name, size and content of a rank's part of one of the job's files, unless it needs it whole."""
        return None

    def for_ranks(self, value: Any) -> Any:
        """How to pickle a value for the ranks, as `Pickler.reducer_override` says it."""
        return NotImplemented
