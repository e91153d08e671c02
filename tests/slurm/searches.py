"""A training script that saves each step, and a way to run `hpsearch` on it."""

import json
import subprocess
import sys
from contextlib import contextmanager

from hpsearch.config.loading import load_settings
from hpsearch.storage.reading import read_study
from tests.study.searching import trials_of, wait_until

SCRIPT = r"""#!/bin/bash
# Until there is a file `go`, it never ends. Warned, it trains one more step, saves, and exits as if done.
cd "$HPSEARCH_TRIAL_DIR"
step=$(cat step 2>/dev/null || echo 0)
trap 'is_warned=1' TERM
while [ -z "$is_last" ]; do
  [ -n "$is_warned" -o -e "$OLDPWD/go" ] && is_last=1
  sleep 0.2
  step=$((step + 1))
  echo "$step" >> trained
  echo "step=$step loss=$1.5"
  echo "$step" > step
done
"""


class Search:
    def __init__(self, folder, **layer):
        self.folder, self.space = folder, folder / "space.json"
        folder.mkdir(exist_ok=True)
        (folder / "train.sh").write_text(SCRIPT)
        (folder / "train.sh").chmod(0o755)
        tree = {
            "command": "./train.sh {x}",
            "objective": {"name": "loss", "direction": "minimize"},
            "space": {"x": [1, 2]},
            "output": "out",
        } | layer
        tree["study"] = {"sampler": "grid", "pruner": "none", "grace": 5, **layer.get("study", {})}
        tree["slurm"] = {"poll": 1, "file_delay": 1, **layer.get("slurm", {})}
        self.space.write_text(json.dumps({key: value for key, value in tree.items() if value is not None}))
        self.settings, self.output = load_settings([self.space])[0], folder / "out"

    @contextmanager
    def running(self, *arguments):
        words = [sys.executable, "-m", "hpsearch", "run", self.space, "--slurm", *arguments]
        words = ["env", "--default-signal=HUP", *words]  # The tests themselves may run under nohup.
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as command:
            try:
                yield command
            finally:
                command.kill()

    def run(self, *arguments):
        with self.running(*arguments) as command:
            printed = command.communicate()[0]
        return command.returncode, printed

    def trials(self):
        return trials_of(self.settings)

    def curve(self, number):
        with read_study(self.settings) as study:
            return sorted(study.stored(number).curve)

    def trained(self, origin):
        file = self.output / "trials" / "space" / str(origin) / "trained"
        return list(map(int, file.read_text().split())) if file.exists() else []

    def wait_for_steps(self, *origins):
        """Until each of those trials has trained on, and shows in the copy of the study, which lags."""
        wait_until(lambda: len(self.trials()) > max(origins), 60)
        before = {origin: len(self.trained(origin)) for origin in origins}
        wait_until(lambda: all(len(self.trained(origin)) > count + 1 for origin, count in before.items()), 60)

    def let_end(self):
        (self.folder / "go").touch()
