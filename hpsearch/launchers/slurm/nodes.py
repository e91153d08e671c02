"""Runs a trial's command on every node of its job, with the variables that torchrun and Lightning read.

`srun` answers SIGTERM by killing its tasks. So this stands between, and passes the request to stop on by
closing their input. On each node a second copy of this module then warns the command.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from hpsearch.base.processes import adopt_orphans
from hpsearch.launchers.resources import worker_environment

_ON_A_NODE = "--on-a-node"
OF_SLURMS_TASKS = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE")
"""With these, Lightning would leave it to Slurm to start a process for each GPU."""
STARTER = (sys.executable, "-P", "-m", __spec__.name)


def threads_of_this_node() -> dict[str, str]:
    return worker_environment(1, int(os.environ["SLURM_CPUS_ON_NODE"]))


def _spread(command: list[str]) -> int:
    nodes = os.environ["SLURM_JOB_NUM_NODES"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        master = {"MASTER_ADDR": socket.gethostname(), "MASTER_PORT": str(probe.getsockname()[1])}
    options = [f"--nodes={nodes}", f"--ntasks={nodes}", "--overlap", "--export=ALL", "--kill-on-bad-exit=1"]
    srun = subprocess.Popen(
        ["srun", *options, "--unbuffered", "--wait=0", *STARTER, _ON_A_NODE, *command],
        stdin=subprocess.PIPE,
        env=master | dict(os.environ),
    )
    signal.signal(signal.SIGTERM, lambda *_: srun.stdin and srun.stdin.close())
    return srun.wait()


def _variables() -> dict[str, str]:
    nodes, rank = os.environ["SLURM_JOB_NUM_NODES"], os.environ["SLURM_PROCID"]
    cards = max(1, int(os.environ.get("SLURM_GPUS_ON_NODE", 0)))
    for_torchrun = {
        "PET_NNODES": nodes,
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": str(cards),
        **{f"PET_{name}": os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT")},
    }
    # With several cards, each of the processes that the command starts has a rank of its own.
    own = {"RANK": rank} if cards == 1 else {}
    return for_torchrun | {"NODE_RANK": rank, "WORLD_SIZE": str(int(nodes) * cards), **own}


def _run_here(command: list[str]) -> int:
    def stop_when_asked() -> None:
        os.read(0, 1)
        is_stopped.set()
        with suppress(ProcessLookupError):
            os.killpg(program.pid, signal.SIGTERM)

    is_stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_stopped.set())
    adopt_orphans()
    variables = {name: value for name, value in os.environ.items() if name not in OF_SLURMS_TASKS}
    program = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, env=variables | _variables(), process_group=0
    )
    threading.Thread(target=stop_when_asked, daemon=True).start()
    status = program.wait()
    if not is_stopped.is_set():
        return status if status >= 0 else 128 - status
    with suppress(ChildProcessError):  # A wrapper ends before the program that is saving.
        while True:
            os.wait()
    return 0  # Or Slurm would kill those that are still saving on the other nodes.


if __name__ == "__main__":
    sys.exit(_run_here(sys.argv[2:]) if sys.argv[1] == _ON_A_NODE else _spread(sys.argv[1:]))
