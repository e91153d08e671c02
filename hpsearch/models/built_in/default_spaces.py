"""The built-in spaces, sized by the table and the time allowed, and the defaults that come with them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hpsearch.base.objective import LOSS
from hpsearch.models.defaults import with_objective
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.space import SHARED_KEYS, Space
from hpsearch.tabular.columns.scaling import STEADY
from hpsearch.tabular.settings.data import DataSettings
from hpsearch.tabular.tasks.registry import TASKS

SMALL_TABLE_ROWS = 2_000
_FOLDS = 5
_ENSEMBLE, _LARGEST_ENSEMBLE, _SECONDS_A_MEMBER = 6, 12, 25
_SECONDS_WITHOUT_TIMEOUT = 600
_TERAFLOPS_PER_SECOND = 0.005
"""So that the longest trial takes about an eighth of the time on a core that does 40 GFLOP/s."""
_TERAFLOPS_PER_ROW_FOR_HEADS = 2e-5
"""Ten epochs of a small network with eight heads."""


def default_space(settings: ModelSettings, task: str, rows: int) -> dict[str, Any]:
    """The ranges of the preset that the file asks for, if any, under the key by which a study keeps them."""
    if not (preset := settings.space.preset):
        return {}
    teraflops = round((settings.study.timeout or _SECONDS_WITHOUT_TIMEOUT) * _TERAFLOPS_PER_SECOND, 3)
    for_heads = rows * (_with_folds(settings.data, rows).folds or 1) * _TERAFLOPS_PER_ROW_FOR_HEADS
    size = preset if preset != "auto" else "full" if teraflops >= for_heads else "light"
    ranges = _space(size, task, with_objective(settings, task).objective, rows)
    # A kernel network holds its training rows, so it must be named.
    families = {name: _FAMILIES[name] for name in _FAMILIES if name != "kernel"}
    return {f"space.{preset}": ranges | {"max_teraflops": teraflops, "family": families}}


def with_built_in(
    settings: ModelSettings, rows: int, defaults: Mapping[str, Any], *, has_families: bool
) -> ModelSettings:
    """Whatever the user did write, in any section, stays as written."""
    ranges = dict(defaults[f"space.{settings.space.preset}"])
    written = settings.space.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
    written = settings.training.model_dump(include={"epochs"}, exclude_unset=True) | written
    if isinstance(written.get("family"), list):
        ranges["family"] = {name: _FAMILIES[name] for name in written.pop("family")}
    elif not (has_families and _leaves_family_open(settings, written)):
        ranges.pop("family", None)
    # As they were read, since a dump leaves their defaults out.
    own = {name: getattr(settings.space, name) for name in written.keys() & settings.space.model_fields_set}
    space = Space.model_validate(ranges | written)
    own["family"] = replace(space.family, default=settings.space.family.default)
    space = space.model_copy(update=own)

    overridden = {*written, *(("layers", "width", "activation") if "hidden_units" in written else ())}
    searched = {name for name in space.dimensions() if name.split(".")[0] not in overridden}
    families = space.family.values if "family" in searched else ()
    starts = [each for each in _starts_of_every_family() if each["family"] in families] or _starts()
    if STEADY in space.scaling.values:  # A forecast is tried with and without the date.
        starts = [start | {"scaling": STEADY if at % 3 == 2 else "robust"} for at, start in enumerate(starts)]
    starts = [{name: value for name, value in start.items() if name in searched} for start in starts]
    starts = [start for index, start in enumerate(starts) if start and start not in starts[:index]]
    # An average's loss is not the average of losses, and it would break limits on size or speed.
    one_network = settings.objective == LOSS or settings.recorded_costs
    members = int(min(max((settings.study.timeout or 0) / _SECONDS_A_MEMBER, _ENSEMBLE), _LARGEST_ENSEMBLE))
    return settings.model_copy(
        update={
            "data": _with_folds(settings.data, rows),
            "space": space.starting_from(starts if settings.study.sampler.name != "grid" else ()),
            # The schedule ends every trial, and its last epochs are often the best.
            "training": settings.training.with_defaults(early_stopping_epochs=0),
            "export": settings.export.with_defaults(ensemble=1 if one_network else members),
        }
    )


def _with_folds(data: DataSettings, rows: int) -> DataSettings:
    is_split = data.model_fields_set & {"validation", "split"}
    return data.with_defaults(folds=_FOLDS) if rows < SMALL_TABLE_ROWS and not is_split else data


def _leaves_family_open(settings: ModelSettings, written: dict[str, Any]) -> bool:
    """Not where the file says what network it wants, or that it wants one network, or needs epochs."""
    return not (
        written.keys() - (set(SHARED_KEYS) - {"family"})
        or settings.objective == LOSS
        or settings.export.with_defaults(ensemble=_ENSEMBLE).ensemble == 1
        or settings.study.pruner.name not in ("auto", "median", "none")
    )


def _space(preset: str, task: str, objective: str, rows: int) -> dict[str, Any]:
    space: dict[str, Any] = {
        "hidden_units": {
            "layers": {"min": 2, "max": 4},
            "width": {"min": 64, "max": 512, "log": True},
            "activation": ["relu", "silu"],
        },
        "optimizer": {"AdamW": {"beta_2": 0.95}},
        "learning_rate": {"min": 2e-3, "max": 2e-2, "log": True},
        "weight_decay": {"min": 0.01, "max": 0.3, "log": True},
        "schedule": "cosine",
        "warmup": 0.05,
        "average_weights": True,
        "batch_size": 64
        if rows < SMALL_TABLE_ROWS
        else 128
        if rows < 8_000
        else 256
        if rows < 200_000
        else 1024,
        "epochs": {"min": 8, "max": 160, "log": True},
        "scaling": ["robust", "quantile"],
        "numeric_embedding": {
            "none": {},
            "piecewise_linear": {"bins": {"min": 8, "max": 128, "log": True}, "size": 12},
            "periodic": {"sigma": {"min": 0.05, "max": 10, "log": True}},
        },
        "dropout": {"min": 0, "max": 0.4},
        "normalization": ["none", "batch"],
        "heads": [1, 4, 8] if preset == "full" else 1,
    }
    return {**space, **TASKS[task].spaces.get(objective, {})}


_BINS = "numeric_embedding.piecewise_linear.bins"
_SIGMA = "numeric_embedding.periodic.sigma"


def _starts() -> list[dict[str, Any]]:
    """One for each kind of table, and unlike each other, so that their average is better than any."""
    usual = {
        "layers": 3,
        "width": 128,
        "activation": "relu",
        "normalization": "none",
        "heads": 1,
        "dropout": 0.1,
        "scaling": "robust",
        "learning_rate": 0.01,
        "weight_decay": 0.03,
        "label_smoothing": 0,
    }
    binned, plain = {"numeric_embedding": "piecewise_linear"}, {"numeric_embedding": "none"}
    smooth = plain | {"activation": "silu", "normalization": "batch"}
    starts: list[dict[str, Any]] = [
        # Quick, so that there is a model early.
        binned | {_BINS: 32, "layers": 2, "epochs": 16},
        # Labels that are a smooth function of all the columns together.
        smooth | {"width": 256, "epochs": 80},
        # Labels that turn on thresholds, where trees do well.
        binned | {_BINS: 32, "heads": 8, "epochs": 40},
        # Noisy labels: short and well regularised.
        binned | {_BINS: 96, "layers": 2, "heads": 8, "dropout": 0.25, "epochs": 12},
        {"numeric_embedding": "periodic", _SIGMA: 1.0, "heads": 4, "weight_decay": 0.1, "epochs": 32},
        smooth | {"width": 384, "dropout": 0.2, "scaling": "quantile", "epochs": 64},
    ]
    return [usual | start for start in starts]


_DISTANCE: dict[str, Any] = {
    "criterion": ["leave_one_out", "likelihood"],
    "prior": {"min": 0.25, "max": 8, "log": True},
    "smooth": [True, False],
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "mlp": {},
    "kernel": _DISTANCE,
    "radial": _DISTANCE | {"steps": {"min": 30, "max": 200, "log": True}},
    "sparse": {"focus": {"min": 0, "max": 0.9}, "category_scale": {"min": 0.1, "max": 2, "log": True}},
    "trees": {
        "depth": {"min": 3, "max": 8},
        "learning_rate": {"min": 0.02, "max": 0.2, "log": True},
        "columns": {"min": 0.2, "max": 1},
        "random_cuts": [False, True],
    },
}


def _starts_of_every_family() -> list[dict[str, Any]]:
    """Those that add the most to an average for their time come first."""

    def start(family: str, scaling: str, **settings: Any) -> dict[str, Any]:
        own = {f"family.{family}.{name}": value for name, value in settings.items()}
        return {"family": family, "scaling": scaling, **own}

    quick, smooth, binned, noisy, periodic, wide = ({"family": "mlp", **each} for each in _starts())
    return [
        quick,
        start("sparse", "quantile", focus=0.5, category_scale=0.4),
        start("radial", "quantile", criterion="leave_one_out", prior=1, smooth=False, steps=50),
        start("kernel", "quantile", criterion="leave_one_out", prior=1, smooth=False),
        start("trees", "robust", depth=5, learning_rate=0.08, columns=0.5, random_cuts=False),
        start("kernel", "quantile", criterion="likelihood", prior=1, smooth=True),
        binned,
        start("radial", "robust", criterion="leave_one_out", prior=4, smooth=True, steps=80),
        start("trees", "quantile", depth=8, learning_rate=0.06, columns=0.6, random_cuts=True),
        periodic,
        smooth,
        start("radial", "quantile", criterion="likelihood", prior=1, smooth=True, steps=40),
        start("kernel", "robust", criterion="leave_one_out", prior=4, smooth=True),
        noisy,
        start("trees", "robust", depth=3, learning_rate=0.1, columns=0.3, random_cuts=False),
        wide,
        # A search of some minutes gets to these, which train for far longer.
        start("radial", "quantile", criterion="leave_one_out", prior=0.5, smooth=True, steps=200),
        binned | {_BINS: 48, "width": 256, "scaling": "quantile", "dropout": 0.15, "epochs": 100},
        periodic | {_SIGMA: 3.0, "width": 192, "scaling": "quantile", "activation": "silu", "epochs": 120},
        smooth | {"layers": 4, "width": 256, "heads": 4, "epochs": 160},
    ]
