"""Runs a user's model on a few rows before any trial, to find its mistakes and what its `fit` returns."""

import time
from dataclasses import replace

import keras_tuner

from hpsearch.base.errors import HpsearchError, SettingError
from hpsearch.base.trial import Params, Scalar
from hpsearch.config.dimensions import OUTSIDE, Dimension
from hpsearch.models.keras_tuner.building import UserModel
from hpsearch.models.keras_tuner.dividing import Divider
from hpsearch.models.keras_tuner.fitting import UserFitting
from hpsearch.models.keras_tuner.objectives import Rehearsed
from hpsearch.models.keras_tuner.rows import Arrays
from hpsearch.networks.replicas import Replicas
from hpsearch.trials.own_code.importing import blamed_on, describe

_MOST_SECONDS = 30


def rehearse(user: UserModel, replicas: Replicas, given: Params) -> Rehearsed:
    """With the `given` values, and otherwise the defaults, as KerasTuner first builds it."""
    space, found = user.settings.space, Rehearsed(user.overrides_fit)
    config = replace(space.configure(space.sample(lambda _, each: each.at_quantile(0))), epochs=1)
    splits = user.folds(config.scaling)[0].first_few()
    if user.sets_batch_size and not isinstance(splits.train, Arrays):
        raise SettingError(("space", "batch_size"), "the loader's tf.data dataset is batched already.")

    def draw(name: str, dimension: Dimension, default: Scalar) -> Scalar:
        value = given.get(name, default)
        found.drawn[name] = value if (member := dimension.member(value)) is OUTSIDE else member
        return found.drawn[name]

    with blamed_on(user.code, ("model",)):
        try:
            fitting = UserFitting(user, draw, config, 0, [splits], replicas)
        except (
            keras_tuner.errors.FailedTrialError
        ) as error:  # The model's way to turn down one configuration.
            return replace(found, unfinished=describe(error, user.code))
        fitting.costs()
        [fold], is_divided = fitting.folds, user.settings.training.distribute_strategy != "single"
        if fold.fast or not (user.overrides_fit or user.own_metrics or is_divided or not user.is_scored):
            return found
        fitting.divider = Divider(replicas) if is_divided else None
        found.unfinished = _train(fitting, user)
    if fitting.divider and not fitting.divider.has_divided and not found.unfinished:
        raise SettingError(
            ("training", "distribute_strategy"),
            f"{user.code} would train the whole batch on every device. Its fit must call model.fit, or the "
            "model with training=True, on dense batches that have a row for each device.",
        )
    return replace(found, returned=fold.returned)


def _train(fitting: UserFitting, user: UserModel) -> str | None:
    """Says why, if its fit did not come to an end."""
    deadline, is_late = time.monotonic() + _MOST_SECONDS, False

    def goes_on(epoch: int, _: object) -> bool:
        nonlocal is_late
        is_late = epoch > 1 and fitting.replicas.chief_says(time.monotonic() > deadline)
        return not is_late

    try:
        fitting.run(1, goes_on)
    except Exception as error:
        if isinstance(error, HpsearchError) or not user.overrides_fit:
            raise
        return describe(error, user.code)  # Its own fit may need more rows, so the trials will tell.
    return f"it took over {_MOST_SECONDS} s" if is_late else None
