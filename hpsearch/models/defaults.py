"""The defaults and checks that have to wait until the data is known."""

from hpsearch.base.errors import SettingError
from hpsearch.base.objective import LOSS, Objective
from hpsearch.config.dimensions import fixed
from hpsearch.config.objectives import AUTOMATIC
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.space import Space
from hpsearch.tabular.metrics import METRICS, is_own
from hpsearch.tabular.tasks.registry import TASKS


def with_objective(settings: ModelSettings, task: str) -> ModelSettings:
    if settings.objective != AUTOMATIC:
        return settings
    return settings.model_copy(update={"objectives": (TASKS[task].objective,)})


def with_epochs_and_checked(settings: ModelSettings, space: Space, task: str) -> ModelSettings:
    """The settings with this space. Metrics that do not fit the task are refused."""
    if space.epochs == fixed(0):
        space = space.model_copy(update={"epochs": fixed(settings.training.epochs)})
    settings = settings.model_copy(update={"space": space})
    _check_metrics(settings, task)
    return settings


def _check_metrics(settings: ModelSettings, task: str) -> None:
    fitting = TASKS[task].metrics
    for name in settings.recorded_metrics:
        if isinstance(name, Objective) and name.function is None and name not in METRICS and name != LOSS:
            raise SettingError(("objective",), f'say what computes "{name}": add function: file.py:name.')
        if name not in (*fitting, LOSS) and not is_own(name):
            raise SettingError(
                settings.key_of_metric(name),
                f'"{name}" does not fit a {task} label. Use one of {", ".join(fitting)}, or set data.task.',
            )
    searched = settings.space.dimensions()
    if settings.objective == LOSS and any(name.startswith(("loss", "label_smoothing")) for name in searched):
        raise SettingError(
            ("objective",),
            "val_loss cannot rank trials when several losses compete, since their values are not comparable. "
            f"Use one of {', '.join(fitting)}.",
        )
    if settings.objective == LOSS and settings.export.ensemble > 1:
        raise SettingError(("export", "ensemble"), "an average cannot be chosen by val_loss. Name a metric.")
    if settings.recorded_costs and settings.export.ensemble > 1:
        costs = " and ".join(settings.recorded_costs)
        raise SettingError(
            ("export", "ensemble"), f"an average of trials would multiply the {costs} you limit."
        )
