"""One Keras trial on all the nodes of a job. Each rank is a step, which `srun` connects to the agent."""

import os
import pickle
import socket
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from hpsearch.launchers.base import Reply
from hpsearch.launchers.distributed import Caller, DistributedLauncher
from hpsearch.launchers.rank import Rank
from hpsearch.launchers.slurm.nodes import threads_of_this_node
from hpsearch.launchers.slurm.warning import ON_ONE_NODE


class RanksInJob(DistributedLauncher):
    @contextmanager
    def place(self, is_dismissed: Callable[[], bool]) -> Iterator[Caller]:
        def call(rank: int, *words: Any) -> Reply:
            try:
                _write(steps[rank].stdin, words)
                reply: Reply = _read(steps[rank].stdout)
            except (OSError, EOFError, ValueError):
                return Reply("lost", "Its step has ended.")
            return reply

        with ThreadPoolExecutor(self.ranks) as threads, ExitStack() as stack:
            steps = []
            for rank in range(self.ranks):
                words = [*ON_ONE_NODE, f"--relative={rank}", sys.executable, "-P", "-m", __name__]
                steps.append(step := subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                stack.callback(step.terminate)
                _write(step.stdin, (self.folder, self.needs.preload, sys.path))
            yield lambda *words: threads.submit(call, *words)

    def provide(self, call: Caller) -> list[Future[Reply]]:
        """They share the folder."""
        return []


def _write(stream: IO[bytes] | None, message: object) -> None:
    """As a line, which `srun` passes on at once."""
    assert stream
    stream.write(b64encode(pickle.dumps(message)) + b"\n")
    stream.flush()


def _read(stream: IO[bytes] | None) -> Any:
    """It skips what a site's prolog prints."""
    assert stream
    for line in stream:
        if line.startswith(b"gA"):  # How a pickle begins.
            return pickle.loads(b64decode(line))
    raise EOFError


def _serve() -> None:
    orders, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    folder, preload, sys.path[:] = _read(orders)
    rank = Rank(folder, preload, threads_of_this_node(), socket.gethostname())
    while True:
        method, *arguments = _read(orders)
        _write(replies, getattr(rank, method)(*arguments))


if __name__ == "__main__":
    _serve()
