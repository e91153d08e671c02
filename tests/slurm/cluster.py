"""A real Slurm cluster on this machine, in a network of its own that has only loopback.

Slurm's commands are put on the PATH as scripts that enter that network first.
"""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.study.searching import wait_until
from tests.study.servers import Missing

_CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "srun")
_PATH = f"{os.environ['PATH']}:/usr/sbin"
_NETWORK = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && echo up && exec cat"
_NODE = "NodeHostname=localhost NodeAddr=127.0.0.1 RealMemory=8000"
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/%n.pid
SlurmdSpoolDir={root}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=100000
ReturnToService=2
MinJobAge=3600
KillWait=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
EnforcePartLimits=NO
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 MaxTime=60
PartitionName=gentle Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Cluster:
    def __init__(self, root, enter, stack):
        self.root, self._enter, self._stack, self._daemons = root, enter, stack, {}

    def start(self, name):
        """munged, slurmctld, or the slurmd of that node."""
        files = (f"--{kind}-file={self.root}/munge.{kind}" for kind in ("key", "pid", "seed"))
        words = {
            "munged": ["munged", "-F", "-f", f"--socket={self.root}/munge.socket", *files],
            "slurmctld": ["slurmctld", "-D"],
        }.get(name, ["slurmd", "-D", "-N", name])
        words[0] = shutil.which(words[0], path=_PATH)
        with (self.root / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                [*self._enter, *words], stdout=log, stderr=log, process_group=0
            )
        self._stack.callback(self.end, name)

    def end(self, name, number=signal.SIGKILL):
        self._daemons[name].send_signal(number)
        self._daemons[name].wait()

    def run(self, *words):
        return subprocess.run(list(map(str, words)), capture_output=True, text=True, cwd=self.root).stdout

    def jobs(self, *filters, fields="%i"):
        """Those that are pending, running or ending, unless the filters say otherwise."""
        return self.run("squeue", "--noheader", f"--format={fields}", *filters).splitlines()

    def preempt(self, node, seconds=1):
        words = ["--partition=urgent", "--exclusive", f"--nodelist={node}", "--output=/dev/null"]
        self.run("sbatch", *words, "--job-name=urgent", f"--wrap=sleep {seconds}")

    def clear(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
            wait_until(lambda: not self.jobs())


@contextmanager
def slurm_cluster(nodes=2, cpus=2, **more):
    """`more` are lines for slurm.conf."""
    needed = (*_CLIENTS, "slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip")
    if absent := [name for name in needed if not shutil.which(name, path=_PATH)]:
        raise Missing(f"Slurm is not installed: there is no {absent[0]}.")
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        raise Missing("Slurm is tested in a network of its own, which only root can make.")
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        words = ["unshare", "--net", "--uts", "sh", "-c", _NETWORK]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        network = stack.enter_context(subprocess.Popen(words, env={"PATH": _PATH}, **pipes))
        assert network.stdout.readline() == b"up\n"
        enter = [shutil.which("nsenter"), f"--target={network.pid}", "--net", "--uts"]
        (root / "bin").mkdir()
        for name in _CLIENTS:
            (root / "bin" / name).write_text(
                f'#!/bin/sh\nexec {shlex.join([*enter, shutil.which(name)])} "$@"\n'
            )
            (root / "bin" / name).chmod(0o755)
        names = [f"n{index + 1}" for index in range(nodes)]
        lines = [
            *(f"{key}={value}" for key, value in more.items()),
            *(f"NodeName={name} Port={7001 + index} CPUs={cpus} {_NODE}" for index, name in enumerate(names)),
        ]
        (root / "slurm.conf").write_text("\n".join(lines) + _CONFIGURATION.format(root=root))
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o600)
        path = f"{root / 'bin'}:{os.environ['PATH']}"
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(root / "slurm.conf"), PATH=path))
        cluster = Cluster(root, enter, stack)
        cluster.start("munged")
        wait_until((root / "munge.socket").exists)
        for name in ("slurmctld", *names):
            cluster.start(name)
        wait_until(
            lambda: cluster.run("sinfo", "-hN", "-p", "main", "-o", "%T").split() == ["idle"] * nodes, 30
        )
        stack.callback(cluster.clear)
        yield cluster
