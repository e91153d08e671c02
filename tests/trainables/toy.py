"""A whole trainable in one file: it walks towards a learning rate of 0.01, and needs no data."""

import math

from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.storage.export_folder import FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.trials.base import Plan, Trainable


class Toy(Trainable):
    @staticmethod
    def is_named_in(settings):
        return settings.model is not None and settings.model.name == "toy"

    def plan(self, job):
        return Plan(self.settings)

    def trainer(self, configs=()):
        return lambda: train

    def publish(self, job, selection, folder):
        info = {"format_version": FORMAT_VERSION, "formats": [], **selection.info(self.settings.objective)}
        write_json(folder / INFO_FILE, info)
        return info


def train(trial):
    for step in (1, 2, 3):
        metrics = {"rmse": abs(math.log10(trial.config.learning_rate) + 2) + 1 / step}
        if not trial.report(step, metrics):
            return TrialResult(Outcome.PRUNED, metrics["rmse"], step, metrics)
    return TrialResult(Outcome.COMPLETED, metrics["rmse"], step, metrics)
