"""Searches on separate hosts, one of which loses every packet for two minutes: in a trial, and in the export.

    sudo python -m benchmarks.hosts [postgresql pgbouncer mysql multi ray ray-ranks] [--outage 120]

Run it from the repository's root, on Linux. The hosts are namespaces that reach nothing but each other. Every
result is compared with the same trial of an undisturbed search on one device. Exits 1 if a check fails.
"""

import argparse
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.hosts.network import SWITCH, Host, Network, enter_own_namespaces
from tests.study.servers import MySQL, PgBouncer, Postgres

TRIALS, ROWS, COLUMNS = 4, 60_000, 200
SPACE = {
    "data": {"train": "table.parquet", "label": "y", "test": 0.02, "validation": 0.05, "stream": True},
    "space": {
        "hidden_units": [[16, "tanh"]],
        "optimizer": "SGD",
        "learning_rate": {"min": 0.01, "max": 0.05},
        "batch_size": 1024,
    },
    "training": {"epochs": 4, "early_stopping_epochs": 0},
    "study": {"trials": TRIALS, "sampler": "random", "pruner": "none", "seed": 0},
    "export": {"formats": "keras"},
    "output": "out",
}
HPSEARCH = [sys.executable, "-m", "hpsearch"]
PATIENCE = 900
"""Seconds after which a command counts as hung."""
TOLERANCE = 1e-4
IN_A_TRIAL, IN_THE_EXPORT = " completed: ", "Retraining"
"""What a command says at those moments. The next trial has begun by the time that one is announced."""


class Failure(Exception):
    pass


@dataclass
class Scene:
    """One scenario's hosts and commands."""

    network: Network
    folder: Path
    table: Path
    outage: float
    stack: ExitStack
    facts: list[str] = field(default_factory=list)

    def host(self, name: str, *, has_data: bool = True) -> Host:
        host = self.network.host(name, self.folder)
        self.stack.callback(host.switch_off)
        if has_data:
            shutil.copy(self.table, host.disk)
            (host.disk / "space.yaml").write_text(json.dumps(SPACE))
        return host

    def start(self, host: Host, command: str, *arguments: object, **environment: str) -> subprocess.Popen:
        words = [*HPSEARCH, command, "space.yaml", *arguments]
        return host.start(self.log(host), *words, environment=environment)

    def log(self, host: Host) -> Path:
        return self.folder / f"{host.name}.log"

    def wait_for(self, host: Host, words: str, process: subprocess.Popen) -> None:
        """Until the host's log has these words once more than it has now."""
        before = self.log(host).read_text().count(words)
        wait_until(lambda: self.log(host).read_text().count(words) > before or process.poll() is not None)
        require(process.poll() is None, f'{host.name} ended before it said "{words}"')

    def cut(self, host: Host, after: str, said_by: Host, process: subprocess.Popen) -> None:
        self.wait_for(said_by, after, process)
        host.disconnect()
        time.sleep(self.outage)
        host.reconnect()

    def ask(self, host: Host, command: str, *arguments: object, **environment: str) -> Any:
        (answer := self.folder / "answer").unlink(missing_ok=True)
        words = [*HPSEARCH, command, "space.yaml", "--json", *arguments]
        process = host.start(answer, "sh", "-c", '"$@" 2>>errors.log', "-", *words, environment=environment)
        require(statuses(process) == [0], f"{command} failed on {host.name}")
        return json.loads(answer.read_text())

    def note_shards(self, whole: Host, *ranks: Host) -> None:
        shares = [encoded_bytes(host) / encoded_bytes(whole) for host in ranks]
        require(all(0 < share <= 0.6 for share in shares), f"the ranks hold {shares} of the encoded rows")
        self.facts += [f"{host.name} holds {share:.1%}" for host, share in zip(ranks, shares, strict=True)]


def encoded_bytes(host: Host) -> int:
    return sum(path.stat().st_size for path in host.disk.glob("tmp-*/hpsearch-*/**/*.npy*"))


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"a command hung for {PATIENCE} s")
        time.sleep(0.05)


def statuses(*processes: subprocess.Popen) -> list[int]:
    wait_until(lambda: all(process.poll() is not None for process in processes))
    return [process.returncode for process in processes]


def on_a_database(kind: str, scene: Scene) -> tuple[Host, dict[str, str]]:
    """A worker is cut off as it gets the study's lock, and the other host searches. Then that one exports."""
    server = entrance = scene.stack.enter_context(MySQL(SWITCH) if kind == "mysql" else Postgres(SWITCH))
    if kind == "pgbouncer":
        entrance = scene.stack.enter_context(PgBouncer(server))
    first, second, storage = scene.host("a"), scene.host("b"), {"HPSEARCH_STORAGE": entrance.new_url()}
    worker = scene.start(second, "worker", "--workers", 1, **storage)
    scene.wait_for(second, IN_A_TRIAL, worker)
    with server.locked(storage["HPSEARCH_STORAGE"]):  # The worker queues for the lock, and gets it unawares.
        time.sleep(2)
        second.disconnect()
    searching = scene.start(first, "run", "--workers", 1, "--no-export", **storage)
    time.sleep(scene.outage)
    second.reconnect()
    require(statuses(worker, searching) == [0, 0], "a command failed")
    exporting = scene.start(first, "run", "--workers", 1, **storage)
    scene.cut(first, IN_THE_EXPORT, first, exporting)
    require(statuses(exporting) == [0], "the export failed")
    return first, storage


def as_a_group(scene: Scene) -> tuple[Host, dict[str, str]]:
    """A group does not outlive a silent host, so it is started again, as Kubernetes or Slurm would."""

    def start() -> list[subprocess.Popen]:
        cluster = {"worker": [f"{host.name}:2222" for host in hosts]}
        configs = [{"cluster": cluster, "task": {"type": "worker", "index": rank}} for rank in range(2)]
        return [
            scene.start(host, "run", *multi, TF_CONFIG=json.dumps(config), HPSEARCH_TOKEN=token)
            for host, config in zip(hosts, configs, strict=True)
        ]

    multi, token = ("--set", "training.distribute_strategy=multi"), secrets.token_hex(32)
    chief, other = hosts = scene.host("a"), scene.host("b")
    for moment in (IN_A_TRIAL, IN_THE_EXPORT):
        commands = start()
        scene.cut(other, moment, chief, commands[0])
        require(statuses(*commands) == [1, 1], "the group did not end with status 1")
    commands = start()
    scene.wait_for(chief, "Exporting", commands[0])
    scene.note_shards(chief, other)
    require(statuses(*commands) == [0, 0], "the restarted group failed")
    return chief, {}


def on_ray(ranks: int, scene: Scene) -> tuple[Host, dict[str, str]]:
    """The driver's host trains nothing. Ray ends a node that was silent, so it is restarted as by KubeRay."""

    def start_node(host: Host, *head: str) -> None:
        command = [sys.executable, "-m", "benchmarks.hosts.ray_node", host.address, *head]
        log = scene.folder / f"{host.name}-ray.log"
        host.start(
            log, "sh", "-c", 'while :; do "$@"; sleep 2; done', "-", *command, environment=RAY_SETTINGS
        )
        wait_until(lambda: "The node is up." in log.read_text())

    driver, nodes = scene.host("driver"), [scene.host(name, has_data=False) for name in "ab"]
    address = f"{driver.address}:6379"
    start_node(driver)
    for node in nodes if ranks > 1 else nodes[1:]:  # Alone, b is sure to be the one that retrains.
        start_node(node, address)
    command = scene.start(driver, "run", "--ray", address, "--set", f"ray.ranks={ranks}", **RAY_SETTINGS)
    if ranks > 1:
        scene.wait_for(driver, IN_A_TRIAL, command)
        scene.note_shards(driver, *nodes)
    scene.cut(nodes[1], IN_A_TRIAL, driver, command)
    scene.cut(nodes[1], IN_THE_EXPORT, driver, command)
    require(statuses(command) == [0], "the command failed")
    return driver, {}


RAY_SETTINGS = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
SCENARIOS = {
    **{kind: partial(on_a_database, kind) for kind in ("postgresql", "pgbouncer", "mysql")},
    "multi": as_a_group,
    "ray": partial(on_ray, 1),
    "ray-ranks": partial(on_ray, 2),
}


def compare(scene: Scene, host: Host, storage: dict[str, str], alone: Host, expected: list[dict]) -> None:
    """A retry keeps its seed, by which each result finds its twin."""
    trials, twins = scene.ask(host, "trials", **storage), {trial["seed"]: trial for trial in expected}
    outcomes = Counter(trial["outcome"] for trial in trials)
    results = [trial for trial in trials if trial["outcome"] == "completed"]
    require(outcomes.keys() == {"completed", "lost"}, f"the trials ended as {dict(outcomes)}")
    require(len(results) == len({trial["seed"] for trial in results}) == TRIALS, f"{len(results)} results")
    require({trial["seed"] for trial in trials} == {each["seed"] for each in results}, "a trial was dropped")
    require(all(each["params"] == twins[each["seed"]]["params"] for each in results), "parameters differ")
    info = json.loads((host.disk / "out" / "best" / "info.json").read_text())
    best = min(results, key=lambda trial: trial["value"])
    require((info["trial"], info["retrained_on"]) == (best["number"], "all"), "another model was exported")
    scene.ask(alone, "export", "--trial", twins[best["seed"]]["number"], "--workers", 1)
    twin = json.loads((alone.disk / "out" / "best" / "info.json").read_text())
    pairs = [(each["value"], twins[each["seed"]]["value"]) for each in results]
    pairs.append((info["test"]["rmse"], twin["test"]["rmse"]))
    difference = max(abs(ours / theirs - 1) for ours, theirs in pairs)
    require(difference <= TOLERANCE, f"a score differs by {difference:.1e}")
    scene.facts += [f"{TRIALS} results", f"{outcomes['lost']} lost", f"scores differ by {difference:.1e}"]


def write_table(path: Path) -> None:
    random = np.random.default_rng(0)
    numbers = random.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    shop = random.integers(5, size=ROWS)
    label = np.tanh(numbers[:, :8].sum(axis=1) / 2) + shop / 4 + random.normal(0, 0.1, ROWS)
    columns = {"shop": np.array(list("pqrst"))[shop], "y": label}
    pl.DataFrame(numbers).with_columns(pl.Series(*column) for column in columns.items()).write_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), metavar="SCENARIO")
    parser.add_argument("--outage", type=float, default=120, help="seconds; at least 60")
    options, failed = parser.parse_args(), False
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is called {unknown.pop()}")
    enter_own_namespaces()
    root = Path(tempfile.mkdtemp(prefix="hosts"))  # Short, for the paths of Ray's sockets.
    network = Network(root, ["alone", "driver", "a", "b"])
    write_table(table := root / "table.parquet")
    with ExitStack() as stack:
        reference = Scene(network, root / "alone", table, 0, stack)
        alone = reference.host("alone")
        reference.ask(alone, "worker", "--trials", TRIALS + 3, "--workers", 1)  # Retries use up numbers.
        expected = reference.ask(alone, "trials")
        for name in options.scenarios:
            started = time.monotonic()
            with ExitStack() as own:
                scene = Scene(network, root / name, table, options.outage, own)
                try:
                    compare(scene, *SCENARIOS[name](scene), alone, expected)
                except Failure as failure:
                    failed = True
                    scene.facts.append(f"FAILED: {failure}. The logs are in {scene.folder}")
            print(f"{name}, {time.monotonic() - started:.0f} s: {'; '.join(scene.facts)}", flush=True)
    if not failed:
        shutil.rmtree(root)
    sys.exit(failed)


if __name__ == "__main__":
    main()
