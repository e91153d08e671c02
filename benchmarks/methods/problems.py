"""What the methods search: surrogates, recorded learning curves and test functions."""

import functools
import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random
from types import MappingProxyType

import numpy as np

from benchmarks.methods import record
from hpsearch.config.dimensions import Choice, Range

TRAININGS = 20
"""The budget is the time of so many average trainings."""
_SURVEYED = 2000


@dataclass(frozen=True)
class Training:
    """At each of its reports: the seconds since it began, and the loss. One report is no learning curve."""

    seconds: list[float]
    losses: list[float]

    @property
    def result(self) -> float:
        return min(self.losses) if math.isfinite(self.losses[-1]) else math.inf


class Problem:
    dimensions: dict
    conditions: Mapping = MappingProxyType({})
    """For a parameter that is not always active: the choice that decides, and the values that need it."""
    cheapest: Mapping = MappingProxyType({})
    """The values that make a training quick. Only FLAML is told."""
    epochs = 1
    """The reports of the longest training."""
    trainings = TRAININGS
    name: tuple[Path, str, str]
    """What `load` was given."""

    def train(self, values) -> Training:
        raise NotImplementedError

    def draw(self, suggest) -> dict:
        values = {}
        for name, dimension in self.dimensions.items():
            if self.is_active(name, values):
                values[name] = suggest(name, dimension)
        return values

    def is_active(self, name, values) -> bool:
        parent, choices = self.conditions.get(name, (None, [None]))
        return values.get(parent) in choices

    @functools.cached_property
    def survey(self) -> list[tuple[float, float, dict]]:
        """Random configurations from the best on, each after its result and its seconds."""
        data, suite, task = self.name
        if not (file := data / "surveys" / f"{suite}-{task}.json").exists():
            random = Random(0)
            drawn = [self.draw(lambda _, each: each.at_quantile(random.random())) for _ in range(_SURVEYED)]
            trained = zip(map(self.train, drawn), drawn, strict=True)
            rows = [(each.result, each.seconds[-1], values) for each, values in trained]
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(sorted(rows, key=lambda row: row[0])))
        return json.loads(file.read_text())

    @functools.cached_property
    def budget(self) -> float:
        return self.trainings * float(np.mean([seconds for _, seconds, _ in self.survey]))

    def regret(self, loss: float) -> float:
        """0 for the best of the survey, and 1 for its median or anything worse."""
        best, typical = self.survey[0][0], self.survey[_SURVEYED // 2][0]
        return min(1, (loss - best) / (typical - best))


@functools.cache
def _surrogate(folder: Path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    codes = json.loads((folder / "encoding.json").read_text())

    def predict(labels: dict, rows: list) -> np.ndarray:
        coded = np.tile(np.int32([codes[name][label] for name, label in labels.items()]), (len(rows), 1))
        return session.run(None, {"x_cat": coded, "x_cont": np.float32(rows)})[0].astype(float)

    return predict


class Lcbench(Problem):
    """YAHPO Gym's surrogate of funnel-shaped networks. Its first report comes after two epochs."""

    epochs = 50

    def __init__(self, data: Path, task: str) -> None:
        self._folder, self._task = data / "yahpo" / "lcbench", task
        self.dimensions = {
            "batch_size": Range(16, 512, log=True),
            "learning_rate": Range(1e-4, 0.1, log=True),
            "momentum": Range(0.1, 0.99),
            "weight_decay": Range(1e-5, 0.1),
            "num_layers": Range(1, 5),
            "max_units": Range(64, 1024, log=True),
            "max_dropout": Range(0.0, 1.0),
        }
        self.cheapest = {"batch_size": 512, "num_layers": 1, "max_units": 64}

    def train(self, values):
        rows = [[epoch, *map(values.get, self.dimensions)] for epoch in range(2, 52)]
        seconds, accuracy = _surrogate(self._folder)({"OpenML_task_id": self._task}, rows)[:, :2].T
        seconds = np.maximum.accumulate(seconds.clip(1e-3))
        return Training((seconds * max(1, 1 / seconds[-1])).tolist(), (100 - accuracy).tolist())


class Xgboost(Problem):
    """YAHPO Gym's surrogate `rbv2_xgboost`: conditional settings, no curves, and very uneven times."""

    def __init__(self, data: Path, task: str) -> None:
        self._folder, self._task = data / "yahpo" / "rbv2_xgboost", task
        self._numbers = {
            "nrounds": Range(7, 2981, log=True),
            "eta": Range(math.exp(-7), 1.0, log=True),
            "gamma": Range(math.exp(-10), math.exp(2), log=True),
            "lambda": Range(math.exp(-7), math.exp(7), log=True),
            "alpha": Range(math.exp(-7), math.exp(7), log=True),
            "subsample": Range(0.1, 1.0),
            "max_depth": Range(1, 15),
            "min_child_weight": Range(math.e, math.exp(5), log=True),
            "colsample_bytree": Range(0.01, 1.0),
            "colsample_bylevel": Range(0.01, 1.0),
            "rate_drop": Range(0.0, 1.0),
            "skip_drop": Range(0.0, 1.0),
        }
        self.dimensions = {
            "booster": Choice(("dart", "gblinear", "gbtree")),
            "imputer": Choice(("impute.hist", "impute.mean", "impute.median")),
        } | self._numbers
        self.conditions = {
            name: ("booster", ["dart"] if name.endswith("_drop") else ["dart", "gbtree"])
            for name in self._numbers.keys() - {"nrounds", "lambda", "alpha", "subsample"}
        }
        self.cheapest = {"nrounds": 7, "max_depth": 1}

    def train(self, values):
        labels = {"task_id": self._task, "booster": values["booster"]}
        labels["num.impute.selected.cpo"] = values["imputer"]
        row = [values[name] if self.is_active(name, values) else 0 for name in self._numbers]
        [[loss, seconds]] = _surrogate(self._folder)(labels, [[*row, 1, 10]])[:, 5:7].tolist()
        return Training([max(1, seconds)], [loss])


class TaskSet(Problem):
    """Real curves of 1,000 settings of Adam. A configuration gets the curve of the nearest."""

    epochs = 50

    def __init__(self, data: Path, task: str) -> None:
        rows = np.genfromtxt(data / "taskset" / f"{task}.csv.gz", delimiter=",", skip_header=1)
        self.dimensions = {
            "learning_rate": Range(1e-8, 10.0, log=True),
            "one_less_beta1": Range(1e-4, 1.0, log=True),
            "one_less_beta2": Range(1e-6, 1.0, log=True),
            "epsilon": Range(1e-10, 1e3, log=True),
            "l1": Range(1e-8, 10.0, log=True),
            "l2": Range(1e-8, 10.0, log=True),
            "linear_decay": Range(1e-7, 1e-4, log=True),
            "exponential_decay": Range(1e-6, 1e-3, log=True),
        }
        rows[:, 1:3] = 1 - rows[:, 1:3]
        self._places, self._curves = np.array([self._place(row[:8]) for row in rows]), rows[:, 9:].tolist()

    def _place(self, row):
        return [each.quantile_of(value) for each, value in zip(self.dimensions.values(), row, strict=True)]

    def train(self, values):
        gaps = self._places - self._place(map(values.get, self.dimensions))
        return _by_epoch(self._curves[(gaps**2).sum(axis=1).argmin()])


class Grid(Problem):
    """Our recorded curves. A method draws a number's place in its list, so that all know their order."""

    def __init__(self, data: Path, task: str) -> None:
        recorded = json.loads((data / "curves" / f"{task}.json").read_text())
        grid = {name: values for name, values in recorded["grid"].items() if len(values) > 1}
        self.dimensions = {
            name: Choice(tuple(values)) if isinstance(values[0], str) else Range(0, len(values) - 1)
            for name, values in grid.items()
        }
        drawn = [each if isinstance(each[0], str) else range(len(each)) for each in grid.values()]
        self._curves = dict(zip(itertools.product(*drawn), recorded["curves"], strict=True))
        self.epochs, self.cheapest = (
            max(recorded["grid"]["epochs"]),
            {"epochs": 0} if "epochs" in grid else {},
        )

    def train(self, values):
        return _by_epoch(self._curves[tuple(map(values.get, self.dimensions))])


class Function(Problem):
    """One of BBOB's test functions, such as f7-5d, with a budget of 100 values."""

    trainings = 100

    def __init__(self, _: Path, task: str) -> None:
        self._number, size = map(int, task.strip("fd").split("-"))
        self.dimensions = {f"x{index}": Range(-5.0, 5.0) for index in range(size)}

    def train(self, values):
        function = _bbob(self._number, len(self.dimensions))
        return Training([1], [function([values[name] for name in self.dimensions])])

    def regret(self, loss):
        best = _bbob(self._number, len(self.dimensions)).optimum.y
        return min(1, (loss - best) / (self.survey[_SURVEYED // 2][0] - best))


@functools.cache
def _bbob(number: int, size: int):
    import ioh

    return ioh.get_problem(number, instance=1, dimension=size)


def _by_epoch(curve: list[float]) -> Training:
    """A training ends where it diverges."""
    length = next((index + 1 for index, loss in enumerate(curve) if not math.isfinite(loss)), len(curve))
    return Training(list(range(1, length + 1)), curve[:length])


SUITES = {
    "lcbench": Lcbench,
    "rbv2_xgboost": Xgboost,
    "taskset": TaskSet,
    "curves": Grid,
    "functions": Function,
}
TASKS = {
    "choosing": {
        "lcbench": [
            "3945",
            "126025",
            "146212",
            "167104",
            "167152",
            "167181",
            "167185",
            "167200",
            "168329",
            "168335",
            "168908",
            "189354",
        ],
        "rbv2_xgboost": [
            "3",
            "14",
            "28",
            "37",
            "46",
            "182",
            "307",
            "377",
            "1040",
            "1063",
            "1457",
            "1475",
            "1486",
            "1510",
            "4134",
            "40498",
        ],
        "taskset": ["patch128_LSTM128_avg_bs64", "patch32_GRU64_avg_bs128", "patch32_LSTM128_bs128"],
        "curves": list(record.CHOOSING),
        "functions": ["f1-20d", "f7-5d", "f9-10d", "f15-2d", "f17-10d", "f21-5d"],
    },
    "reported": {
        "lcbench": ["34539", "167149", "167190", "168868", "189862"],
        "rbv2_xgboost": ["11", "54", "458", "1478", "40975"],
        "taskset": [
            "patch128_LSTM128_embed128_bs64",
            "patch32_IRNN64_relu_last_bs128",
            "patch32_VRNN64_relu_avg_bs128",
        ],
        "curves": list(record.REPORTED),
        "functions": ["f2-5d", "f6-10d", "f8-2d", "f14-20d", "f18-5d", "f22-10d"],
    },
}
"""Fixed before any method was run. Nothing is chosen on the reported tasks."""


@functools.cache
def load(data: Path, suite: str, task: str) -> Problem:
    problem = SUITES[suite](data, task)
    problem.name = data, suite, task
    return problem
