"""200 trials on four Slurm nodes, while jobs are preempted and time out, and daemons and the command die.

    python -m benchmarks.slurm.chaos [--late-files]

It needs root and Debian's Slurm. It fails unless every result is there once, and nothing was trained twice.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from hpsearch.config.loading import load_settings
from hpsearch.storage.reading import read_study
from tests.slurm.cluster import slurm_cluster
from tests.study.searching import outcomes, trials_of

TRIALS, BEST, LONG, PREEMPTIONS = 200, 137, 67, 20
SCRIPT = rf"""#!/bin/bash
# It saves after every third step, and when it is warned. Every {LONG}th trial is longer than a job may be.
cd "$HPSEARCH_TRIAL_DIR"
steps=$(($1 % {LONG} == 3 ? 260 : 4 + $1 % 7)) distance=$(($1 - {BEST}))
step=$(cat checkpoint 2>/dev/null || echo 0)
trap 'is_warned=1' TERM
save() {{ echo $step > draft && mv draft checkpoint && echo "$$ saved $step" >> journal; }}
while [ $step -lt $steps -a -z "$is_warned" ]; do
  sleep 0.5
  step=$((step + 1))
  echo "$$ trained $step" >> journal
  echo "step=$step loss=$((${{distance#-}} * 1000 + steps - step))"
  [ $((step % 3)) = 0 ] && save
done
save
[ $step = $steps ] && echo "$1" > model
exit 0
"""


def steps_of(x: int) -> int:
    return 260 if x % LONG == 3 else 4 + x % 7


def repeated_steps(journal: Path, steps: int) -> int:
    """Fails if an attempt began before the last checkpoint, or while an earlier one was running."""
    saved = at = trained = 0
    processes: list[str] = []
    for process, what, step in map(str.split, journal.read_text().splitlines()):
        if process not in processes:
            processes.append(process)
            at = saved
        assert process == processes[-1], f"{journal}: two attempts ran at once"
        if what == "trained":
            assert int(step) == at + 1, f"{journal}: step {step} came after {at}"
            at, trained = at + 1, trained + 1
        else:
            saved = int(step)
    assert saved == steps, journal
    return trained - steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--late-files", action="store_true", help="Each file is seen 1 to 3 s late.")
    is_late = parser.parse_args().late_files
    folder = Path(tempfile.mkdtemp(prefix="slurm-chaos-"))
    (folder / "train.sh").write_text(SCRIPT)
    (folder / "train.sh").chmod(0o755)
    space = {
        "command": "./train.sh {x}",
        "objective": {"name": "loss", "direction": "minimize"},
        "space": {"x": {"min": 0, "max": TRIALS - 1}},
        "study": {"sampler": "grid", "pruner": "none", "workers": 8, "grace": 3},
        "slurm": {"time": "2m", "poll": 5, "file_delay": 5},
        "output": "out",
    }
    (file := folder / "space.json").write_text(json.dumps(space))
    settings, chance = load_settings([file])[0], random.Random(0)
    late = {"PYTHONPATH": str(Path(__file__).with_name("late_files"))} if is_late else {}

    def start() -> subprocess.Popen[bytes]:
        words = [sys.executable, "-m", "hpsearch", "run", str(file), "--slurm"]
        with (folder / "command.log").open("a") as log:
            return subprocess.Popen(words, env=os.environ | late, stdout=log, stderr=log)

    def causes() -> Counter[str]:
        words = ("preempted", "time limit", "node of", "cancelled", "died")
        return Counter(word for each in trials_of(settings) for word in words if word in (each.reason or ""))

    def keep_preempting() -> None:
        while not is_over.wait(3) and causes()["preempted"] < PREEMPTIONS:
            if not cluster.jobs("--name=urgent"):
                cluster.preempt(f"n{chance.randint(1, 4)}")

    with slurm_cluster(4, 2, SlurmdTimeout=10) as cluster:
        started, command, is_over = time.monotonic(), start(), threading.Event()
        threading.Thread(target=keep_preempting, daemon=True).start()
        blows = {30: "command", 60: "slurmd", 100: "slurmctld", 150: "command"}
        try:
            while command.poll() is None:
                time.sleep(3)
                done = outcomes(trials_of(settings))["completed"]
                if blows and done >= min(blows):
                    print(f"{done} results: ending {(victim := blows.pop(min(blows)))}", flush=True)
                    if victim == "command":
                        command.kill()
                        command.wait()
                        time.sleep(8)
                        command = start()
                    elif victim == "slurmd":  # Its jobs run on, unknown to Slurm.
                        node = cluster.jobs("--name=hpsearch-space", "--states=R", "--sort=S", fields="%N")[
                            -1
                        ]
                        cluster.end(node)
                        while "down" not in cluster.run("sinfo", "-h", "-n", node, "-o", "%T"):
                            time.sleep(1)
                        time.sleep(25)
                        cluster.start(node)
                        if not causes()["node of"]:  # They had ended by themselves before Slurm noticed.
                            blows[done + 1] = victim
                    else:
                        cluster.end(victim, signal.SIGTERM)
                        time.sleep(20)
                        cluster.start(victim)
        finally:
            is_over.set()
            command.kill()
        seconds, left = time.monotonic() - started, cluster.jobs("--name=hpsearch-space")
        states = Counter(cluster.jobs("--name=hpsearch-space", "--states=all", fields="%T"))
    print(f"{folder}: {seconds:.0f} s. Attempts: {dict(outcomes(trials_of(settings)))}")
    print(f"Trials cut short: {dict(causes())}. Jobs that Slurm still lists: {dict(states)}")
    assert command.returncode == 0 and not left and not blows, (command.returncode, left, blows)
    assert causes()["preempted"] >= PREEMPTIONS and causes()["time limit"] and causes()["node of"]
    with read_study(settings) as study:
        results = study.ranked()
        assert sorted(each.params["x"] for each in results) == list(range(TRIALS)) and study.done() == TRIALS
        for each in results:
            x, curve = int(str(each.params["x"])), study.stored(each.number).curve
            assert each.value == abs(x - BEST) * 1000 and sorted(curve) == list(range(1, steps_of(x) + 1)), (
                each
            )
    models = list((settings.output / "trials").rglob("model"))
    repeated = sum(
        repeated_steps(each.with_name("journal"), steps_of(int(each.read_text()))) for each in models
    )
    assert len(models) == TRIALS and int((settings.output / "best" / "model").read_text()) == BEST
    print(f"{TRIALS} results with whole curves, the right winner with its files, and an empty queue.")
    print(f"Steps trained again since a last checkpoint: {repeated} of {sum(map(steps_of, range(TRIALS)))}.")


if __name__ == "__main__":
    main()
