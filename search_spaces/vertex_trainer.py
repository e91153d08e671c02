"""A trainer as Vertex AI runs them: parameters come as flags, and the metric goes to cloudml-hypertune."""

import argparse
import os
import pickle
from pathlib import Path

import hypertune
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--learning_rate", type=float)
parser.add_argument("--max_leaf_nodes", type=int)
settings = vars(parser.parse_args())

flights = pl.read_csv("flights.csv")
columns = flights.select("month", "hour", "distance", "dep_delay")
train, validation, delays, expected = train_test_split(columns, flights["arr_delay"], random_state=0)

model = HistGradientBoostingRegressor(**settings, warm_start=True, random_state=0)
for trees in range(20, 101, 20):
    model.set_params(max_iter=trees).fit(train, delays)
    error = mean_absolute_error(expected, model.predict(validation))
    hypertune.HyperTune().report_hyperparameter_tuning_metric("mae", error, global_step=trees)

folder = Path(os.environ["AIP_MODEL_DIR"])
folder.mkdir(exist_ok=True)
(folder / "model.pkl").write_bytes(pickle.dumps(model))
