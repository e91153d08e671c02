"""How the main process of a job learns that the job is about to end."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from hpsearch.launchers.slurm.endings import state_in

ON_ONE_NODE = ("srun", "--overlap", "--export=ALL", "--nodes=1", "--ntasks=1")


class EndWarning:
    """The time limit is announced with SIGUSR2. At the end itself, every process of the job gets SIGTERM.

    Where a preempted job is given a grace time, Slurm announces that to the job's steps alone, with SIGTERM.
    So a step is started that does nothing else.
    """

    def __init__(self) -> None:
        self._signals: set[int] = set()
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda received, _: self._signals.add(received))
        self.step = subprocess.Popen(
            [*ON_ONE_NODE, "--job-name=hpsearch-watch", "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @property
    def has_come(self) -> bool:
        return bool(self._signals) or self.reached_steps

    @property
    def reached_all(self) -> bool:
        return signal.SIGTERM in self._signals

    @property
    def reached_steps(self) -> bool:
        return self.step.poll() == 128 + signal.SIGTERM or self.reached_all

    def state(self) -> str:
        """As Slurm will list the job."""
        with suppress(OSError):
            if logged := state_in(Path("/proc/self/fd/2").read_text(errors="replace")):
                return logged
        return "CANCELLED" if self.reached_all else "PREEMPTED" if self.reached_steps else "TIMEOUT"

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.step.communicate(timeout=2)
