"""A whole kind of trial in one file: `toy: 0.01` walks towards that number, and needs no data."""

from functools import partial

from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings
from hpsearch.storage.export_folder import FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.trials.base import Plan, Trainable


class ToySettings(Settings):
    toy: float


class Toy(Trainable):
    Settings = ToySettings

    def plan(self, job):
        return Plan(self.settings)

    def program(self):
        return Program(settings={"toy": self.settings.toy})

    def trainer(self, configs=()):
        return lambda: partial(train, self.settings.toy)

    def publish(self, job, selection, folder):
        info = {"format_version": FORMAT_VERSION, "toy": self.settings.toy, "formats": []}
        write_json(folder / INFO_FILE, info := info | selection.info(self.settings.objective))
        return info


def train(goal, trial):
    for step in (1, 2, 3):
        metrics = {"rmse": goal + 1 / step}
        if not trial.report(step, metrics):
            return TrialResult(Outcome.PRUNED, metrics["rmse"], step, metrics)
    return TrialResult(Outcome.COMPLETED, metrics["rmse"], step, metrics)
