"""Every task, by its name in `data.task`. The first that recognises a label gets it."""

from hpsearch.tabular.tasks.amounts import Amount, Count
from hpsearch.tabular.tasks.base import Task
from hpsearch.tabular.tasks.classification import Binary, Multiclass
from hpsearch.tabular.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "binary": Binary,
    "multiclass": Multiclass,
    "amount": Amount,
    "count": Count,
}


def task_for(objective: str) -> str | None:
    """The task that takes the place of regression under this objective."""
    chosen = (
        name for name, task in TASKS.items() if task.is_chosen_by_objective and task.objective == objective
    )
    return next(chosen, None)
