"""Every task, by its name in `data.task`. The first that recognises a label gets it."""

from hpsearch.tasks.base import Task
from hpsearch.tasks.classification import Binary, Multiclass
from hpsearch.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {"regression": Regression, "binary": Binary, "multiclass": Multiclass}
