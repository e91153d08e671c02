"""What changes when `model` names the user's own model: it declares its parameters as it runs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpsearch.errors import KeyPath, SettingError
from hpsearch.spec.config import Config
from hpsearch.spec.dimensions import Dimension, fixed
from hpsearch.spec.space import Space
from hpsearch.trial import Params

if TYPE_CHECKING:
    from hpsearch.spec.settings import Settings

KERAS_BATCH_SIZE = 32
_SPACE_KEYS = ("batch_size", "epochs", "scaling")


@dataclass(frozen=True)
class Ask:
    """A running trial's request for a value. It is reported like an epoch, and answered with the value."""

    name: str
    dimension: Dimension


@dataclass(frozen=True)
class UserConfig(Config):
    """Of the inherited fields, only `batch_size`, `epochs` and `scaling` count."""

    declared: Params


def with_declared(space: Space, params: Params) -> Config:
    """The configuration of `params`, together with those of them that the space does not hold."""
    config, known = space.configure(params), space.dimensions()
    declared = {name: value for name, value in params.items() if name not in known}
    return UserConfig(**vars(config), declared=declared) if declared else config


def declared_in(config: Config) -> Params:
    return config.declared if isinstance(config, UserConfig) else {}


def plain_space(space: Space) -> Space:
    """No built-in space applies, and the batch size defaults to that of `fit`."""
    given = "batch_size" in space.model_fields_set
    return space.model_copy(
        update={"preset": None, "batch_size": space.batch_size if given else fixed(KERAS_BATCH_SIZE)}
    )


def refuse_what_cannot_work(settings: "Settings") -> None:
    loader = settings.data.loader
    if settings.model is None:
        if loader:
            raise SettingError(
                ("data", "loader"), "the built-in network reads tables. Name yours under model."
            )
        return
    written = settings.space.model_dump(exclude_unset=True)
    for key in written:
        if key not in _SPACE_KEYS and (key != "preset" or written[key] not in (None, "auto")):
            raise SettingError(
                ("space", key),
                f"{settings.model} declares what is searched, so this would be ignored. "
                f"Beside model, space takes only {', '.join(_SPACE_KEYS)}.",
            )
    if loader and "scaling" in written:
        raise SettingError(("space", "scaling"), "what data.loader returns is not scaled.")
    if loader and (edge := [name for name in settings.export.formats if name in ("litert", "onnx")]):
        raise SettingError(
            ("export", "formats"), f"{edge[0]} is written only for tables, and not with data.loader."
        )
    for path, (is_used, advice) in _unsupported(settings).items():
        if is_used:
            raise SettingError(path, f"this does not work with a model of your own. {advice}")


def _unsupported(settings: "Settings") -> dict[KeyPath, tuple[object, str]]:
    training, study = settings.training, settings.study
    one_device, enqueue = "Each trial trains on one device.", "Optuna's enqueue_trial can queue a trial."
    no_latency = "Of the costs, only parameters is measured."
    return {
        ("data", "folds"): (settings.data.folds, "Hold rows out with data.validation."),
        ("training", "distribute_strategy"): (training.distribute_strategy != "single", one_device),
        ("ray", "ranks"): (settings.ray.ranks > 1, one_device),
        ("training", "precision"): (training.precision != "float32", "Set a dtype policy in build."),
        ("training", "gradient_accumulation"): (
            training.gradient_accumulation > 1,
            "Give your optimizer gradient_accumulation_steps.",
        ),
        ("training", "init_from"): (training.init_from, "Load the weights in build."),
        ("export", "ensemble"): (settings.export.ensemble > 1, "The best trial is exported alone."),
        ("study", "sampler"): (
            study.sampler.name in ("grid", "qmc"),
            "Use tpe or random, which also end once every configuration is tried.",
        ),
        ("study", "start_with"): (study.start_with, enqueue),
        ("study", "warm_start_from"): (study.warm_start_from, enqueue),
        ("objective",): ("latency" in settings.objectives, no_latency),
        ("study", "constraints", "latency"): ("latency" in study.constraints, no_latency),
    }
