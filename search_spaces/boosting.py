"""An Optuna objective: boosted trees for flight delays, pruned round by round."""

from pathlib import Path

import polars as pl
import xgboost
from optuna_integration import XGBoostPruningCallback

# Read once in each worker, and not for each trial.
flights = pl.read_csv(Path(__file__).with_name("flights.csv")).sample(fraction=1, shuffle=True, seed=0)
columns, delays = flights.drop("arr_delay", "dest").to_dummies(["carrier", "origin"]), flights["arr_delay"]
train, validation = (
    xgboost.DMatrix(columns[rows], delays[rows]) for rows in (slice(2000, None), slice(2000))
)


def objective(trial):
    settings = {
        "objective": trial.suggest_categorical("loss", ["reg:squarederror", "reg:absoluteerror"]),
        "eta": trial.suggest_float("eta", 0.02, 0.5, log=True),
        "max_depth": trial.suggest_int("max_depth", 2, 8),
        "eval_metric": "mae",
    }
    scores = {}
    xgboost.train(
        settings,
        train,
        num_boost_round=60,
        evals=[(validation, "validation")],
        evals_result=scores,
        callbacks=[XGBoostPruningCallback(trial, "validation-mae")],
    )
    return scores["validation"]["mae"][-1]
