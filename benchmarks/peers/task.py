"""What every peer is given: the rows, the space, and the configurations that hpsearch tried."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Data:
    train: Rows
    held_out: Rows
    label_spread: float


@dataclass(frozen=True)
class Task:
    data: dict[str, Any]
    space: dict[str, Any]
    epochs: int
    patience: int
    trials: list[dict[str, Any]]
    seed: int
    workers: int
    folder: str

    @classmethod
    def from_command_line(cls) -> Self:
        return cls(**json.loads(Path(sys.argv[1]).read_text()))

    def load(self, held_out: list[str] | None = None) -> Data:
        """Scaled as hpsearch does it. The held-out rows are the validation rows, unless files are named."""
        label = self.data["label"]
        train, other = (
            pl.concat([pl.read_csv(path) for path in paths]).cast(pl.Float32)
            for paths in (self.data["train"], held_out or self.data["validation"])
        )
        columns = train.drop(label).columns
        low, median, high = np.quantile(train[columns].to_numpy(), [0.25, 0.5, 0.75], axis=0)
        mean, spread = train[label].mean(), train[label].std()

        def scaled(table: pl.DataFrame) -> Rows:
            x = (table[columns].to_numpy() - median) / np.where(high > low, high - low, 1)
            x /= np.sqrt(1 + (x / 5) ** 2)  # A soft clip at 5, for the outliers.
            y = (table[label].to_numpy() - mean) / spread
            return np.ascontiguousarray(x, np.float32), y.astype(np.float32)[:, None]

        return Data(scaled(train), scaled(other), spread)

    def suggest(self, trial: Any) -> None:
        """The space, for an Optuna trial."""
        shape, rates = self.space["hidden_units"], self.space["learning_rate"]
        for index in range(trial.suggest_int("layers", shape["layers"]["min"], shape["layers"]["max"])):
            trial.suggest_int(f"units_{index}", shape["units"]["min"], shape["units"]["max"], log=True)
        trial.suggest_float("learning_rate", rates["min"], rates["max"], log=True)
        trial.suggest_categorical("optimizer", self.space["optimizer"])
        trial.suggest_categorical("loss", self.space["loss"])

    def errors_on(self, test: Path, records: list[dict[str, Any]]) -> list[float]:
        """Each recorded trial's RMSE, in the label's own units. This loads TensorFlow."""
        from benchmarks.peers.network import build

        data, errors = self.load([str(test)]), []
        x, y = data.held_out
        for record in records:
            model = build(self, data, self.trials[record["number"]], tuned=False)
            model.set_weights(record["weights"])
            errors.append(float(np.sqrt(np.mean((model(x).numpy() - y) ** 2))) * data.label_spread)
        return errors
