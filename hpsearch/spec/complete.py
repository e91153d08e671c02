"""The defaults and checks that have to wait until the data is known."""

from collections.abc import Callable

from hpsearch.errors import SettingError
from hpsearch.metrics import LOSS, Task, default_objective, metrics_for
from hpsearch.spec.builtin import with_builtin
from hpsearch.spec.catalog import LOSSES_FOR
from hpsearch.spec.dimensions import fixed
from hpsearch.spec.objectives import AUTOMATIC
from hpsearch.spec.settings import Settings
from hpsearch.spec.space import Space
from hpsearch.spec.user_model import plain_space

Sized = Callable[[float | None], Settings]
"""Gives the completed settings, with any built-in space sized for a timeout."""


def complete(settings: Settings, task: Task, rows: int) -> Settings:
    """Fill in the objective and the space for this task, and refuse what does not fit it."""
    return complete_for(settings, task, rows, settings.study.timeout)


def complete_for(settings: Settings, task: Task, rows: int, timeout: float | None) -> Settings:
    """With a built-in space sized for `timeout`."""
    if settings.objective == AUTOMATIC:
        settings = settings.model_copy(update={"objectives": (default_objective(task),)})
    if settings.model:
        settings = settings.model_copy(update={"space": plain_space(settings.space)})
    if settings.space.preset:
        settings = with_builtin(settings, task, rows, timeout)
    space = settings.space
    if "loss" not in space.model_fields_set and not settings.model:
        space = space.model_copy(update={"loss": fixed(LOSSES_FOR[task][0])})
    if space.epochs == fixed(0):
        space = space.model_copy(update={"epochs": fixed(settings.training.epochs)})
    settings = settings.model_copy(update={"space": space})
    if not settings.model:
        _check_space(space, task)
    _check_metrics(settings, task)
    return settings


def _check_space(space: Space, task: Task) -> None:
    for loss in space.loss.values:
        if loss not in LOSSES_FOR[task]:
            raise SettingError(
                ("space", "loss"),
                f'"{loss}" does not fit a {task} label. '
                f"Use {' or '.join(LOSSES_FOR[task])}, or set data.task.",
            )
    if task == "regression" and space.label_smoothing != fixed(0):
        raise SettingError(
            ("space", "label_smoothing"), "only classes can be smoothed, and this is a regression."
        )


def _check_metrics(settings: Settings, task: Task) -> None:
    fitting = metrics_for(task)
    for name in settings.recorded_metrics:
        if name not in (*fitting, LOSS):
            section = (
                ("training", "metrics") if name in settings.training.metrics else ("study", "constraints")
            )
            raise SettingError(
                ("objective",) if name == settings.objective else section,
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
