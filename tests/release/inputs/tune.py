import json
import os
from pathlib import Path

import optuna


def objective(trial):
    rate = trial.suggest_float("rate", 1e-3, 1, log=True)
    decay = trial.suggest_categorical("decay", [None, "linear"])
    depth = trial.suggest_int("depth", 1, 4) if decay else 0
    for step in range(1, 9):
        loss = (rate - 0.3) ** 2 + depth / 50 + 1 / step
        trial.report(loss, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    trial.set_user_attr("decay", decay)
    Path(os.environ["HPSEARCH_TRIAL_DIR"], "weights.json").write_text(json.dumps(trial.params))
    return loss
