"""A kind of one file: compass bearings. `register` stands for its line in the registry."""

import numpy as np

from hpsearch.tabular.columns.base import ColumnKind, Fitted, picked
from hpsearch.tabular.columns.registry import KINDS


class Bearing(ColumnKind, frozen=True):
    """Angles, as their sine and cosine."""

    kind: str = "bearing"
    radians: float = np.pi / 180

    @classmethod
    def fit(cls, cells, rows, content):
        values = cells.numbers() if content is None else None
        return None if content else Fitted(cls(column=cells.name, flags_missing=True), values)

    def read(self, cells):
        return cells.numbers()

    @property
    def measure_names(self):
        return ["sin", "cos"]

    def measures(self, floats):
        angles = np.clip(floats, 0, 360) * self.radians
        return [np.sin(angles), np.cos(angles)]

    @staticmethod
    def measure_layers(features, raw):
        from keras import ops

        degrees, known = ColumnKind.measure_layers(features, raw)
        angles = ops.clip(degrees, 0, 360) * np.array([each.radians for each in features], np.float32)
        order = [at + half for at in range(len(features)) for half in (0, len(features))]
        return picked(ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=1), order), known


def register():
    KINDS["bearing"] = Bearing
