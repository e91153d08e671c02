"""A task of one file: amounts, with their margin over the least. `register` is its line in the registry."""

from hpsearch.tabular.tasks.registry import TASKS
from hpsearch.tabular.tasks.regression import Regression


class Margin(Regression, frozen=True):
    task: str = "margin"
    floor: float = 0.0

    metrics = ("mae", "rmse")
    objective = "mae"
    losses = ("LogCosh",)

    def fitted(self, labels, frame_type=None):
        return super().fitted(labels).model_copy(update={"floor": float(labels.min())})

    def loss(self, name, settings, smoothing):
        from keras import losses

        return lambda labels, outputs: losses.log_cosh(labels[:, None], outputs), self.spread

    def serve(self, predictions, features=None):
        return {"prediction": predictions, "margin": predictions - self.floor}

    def output_columns(self, served):
        return super().output_columns(served) | {"margin": served["margin"] if served else []}


def register():
    TASKS["margin"] = Margin
