"""Hosts on a switch, each with its own address, name, process ids and files. No route leads out."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from hpsearch.launchers.ray_cluster import on_this_machine_alone

SWITCH = "10.77.0.1"
"""The benchmark's own address, where the database listens."""
_ENTERED = "HPSEARCH_IN_NAMESPACES"
_UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def enter_own_namespaces() -> None:
    """Starts this program again as process 1 with no network. When it ends, so does all that it started."""
    if os.environ.get(_ENTERED) and os.getpid() == 1:
        return
    if os.geteuid():
        sys.exit("Creating namespaces needs root.")
    os.execvpe("unshare", [*_UNSHARE, *sys.orig_argv], os.environ | {_ENTERED: "1"})


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def _ip(commands: list[str], *where: str) -> None:
    subprocess.run([*where, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _hardware_address(address: str) -> str:
    return f"02:00:00:00:00:{int(address.rpartition('.')[2]):02x}"


def _plug_in(device: str, address: str, neighbours: list[str]) -> list[str]:
    """With fixed neighbours, since a failed ARP request would tell the sender that the link is down."""
    return [
        "link set lo up",
        f"link set {device} address {_hardware_address(address)} up",
        f"address add {address}/24 dev {device}",
        *(f"neighbour add {each} lladdr {_hardware_address(each)} dev {device}" for each in neighbours),
    ]


class Host:
    def __init__(self, name: str, address: str, root: Path, neighbours: list[str]) -> None:
        self.name, self.address = name, address
        self.disk = root / name
        """Its files as we see them. It sees them at `root`, which hides every other host's."""
        self._root = root
        for folder in ("home", f"tmp-{name}"):
            (self.disk / folder).mkdir(parents=True)
        self._environment = on_this_machine_alone(self.disk / "home") | {
            "HOME": str(root / "home"),
            "TMPDIR": str(root / f"tmp-{name}"),
            "RAY_TMPDIR": str(root),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._first = psutil.Popen([*_UNSHARE, sys.executable, "-c", _INIT], stdout=subprocess.PIPE)
        self._first.stdout.readline()
        [init] = self._first.children()
        self._inside = ["nsenter", f"--target={init.pid}", "--net", "--uts", "--mount", "--pid"]
        _ip(
            [
                f"link add name {name} type veth peer name eth0 netns {init.pid}",
                f"link set dev {name} master switch up",
            ]
        )
        _ip(_plug_in("eth0", address, neighbours), *self._inside)
        _run(*self._inside, "hostname", name)
        _run(*self._inside, "mount", "--bind", self.disk, root)

    def start(self, log: Path, *command: object, environment: Mapping[str, str] = {}) -> subprocess.Popen:
        with log.open("a") as output:
            return subprocess.Popen(
                [*self._inside, "env", f"--chdir={self._root}", *map(str, command)],
                env=os.environ | self._environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def disconnect(self) -> None:
        """Its own interface stays up, so nothing tells either side."""
        _ip([f"link set dev {self.name} nomaster"])

    def reconnect(self) -> None:
        _ip([f"link set dev {self.name} master switch"])

    def switch_off(self) -> None:
        _ip([f"link delete dev {self.name}"])
        self._first.kill()
        self._first.wait()


_INIT = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); signal.pause()"
"""Process 1 of a host, which has only to reap orphans."""


class Network:
    def __init__(self, folder: Path, names: list[str]) -> None:
        self._addresses = {name: f"10.77.0.{at}" for at, name in enumerate(names, 2)}
        self._everyone = [SWITCH, *self._addresses.values()]
        _ip(["link add switch type bridge", *_plug_in("switch", SWITCH, self._everyone)])
        known = {"localhost": "127.0.0.1", "database": SWITCH, **self._addresses}
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in known.items()))
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        for name in ("hosts", "resolv.conf"):
            _run("mount", "--bind", folder / name, f"/etc/{name}")
        _run("hostname", "database")

    def host(self, name: str, root: Path) -> Host:
        return Host(name, self._addresses[name], root, self._everyone)
