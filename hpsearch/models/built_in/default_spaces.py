"""The built-in spaces, sized by the table and the time allowed, and the defaults that come with them."""

from collections.abc import Sequence
from typing import Any, TypeVar

from hpsearch.base.objective import LOSS
from hpsearch.config.section import Section
from hpsearch.config.settings import Settings
from hpsearch.models.settings.catalog import MLP
from hpsearch.models.settings.space import Space
from hpsearch.tabular.tasks.registry import TASKS

S = TypeVar("S", bound=Section)

SMALL_TABLE_ROWS = 2_000
_FOLDS = 5
_ENSEMBLE = 6
_SECONDS_WITHOUT_TIMEOUT = 600
_TERAFLOPS_PER_SECOND = 0.005
"""So that the longest trial takes about an eighth of the time on a core that does 40 GFLOP/s."""
_TERAFLOPS_PER_ROW_FOR_HEADS = 2e-5
"""Ten epochs of a small network with eight heads."""


def with_builtin(
    settings: Settings, task: str, rows: int, timeout: float | None, *, has_families: bool
) -> Settings:
    """Sized for `timeout`. Whatever the user did write, in any section, stays as written."""
    written = settings.space.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
    if "epochs" in settings.training.model_fields_set:
        written.setdefault("epochs", settings.training.epochs)
    data = settings.data
    if rows < SMALL_TABLE_ROWS and not data.model_fields_set & {"validation", "split", "folds"}:
        data = _defaults(data, folds=_FOLDS)

    teraflops = round((timeout or _SECONDS_WITHOUT_TIMEOUT) * _TERAFLOPS_PER_SECOND, 3)
    preset = settings.space.preset
    if preset not in ("light", "full"):
        preset = "full" if teraflops >= rows * (data.folds or 1) * _TERAFLOPS_PER_ROW_FOR_HEADS else "light"
    builtin = _space(preset, task, settings.objective, rows) | {"max_teraflops": teraflops}
    families = _families(settings, written) if has_families else ()
    if families:
        written.pop("family", None)
        builtin["family"] = {name: _FAMILIES[name] for name in families}
    space = Space.model_validate(builtin | written)

    overridden = {*written, *(("layers", "width", "activation") if "hidden_units" in written else ())}
    searched = {name for name in space.dimensions() if name.split(".")[0] not in overridden}
    starts = [each for each in _starts_of_every_family() if each["family"] in families] or _starts()
    starts = [{name: value for name, value in start.items() if name in searched} for start in starts]
    starts = [start for index, start in enumerate(starts) if start and start not in starts[:index]]
    study = settings.study.with_tpe_and_median()
    sampler = study.sampler
    if sampler.name == "tpe":
        sampler = _defaults(sampler, n_startup_trials=len(starts))
    space = space.starting_from(starts if sampler.name != "grid" else ())
    study = study.model_copy(update={"sampler": sampler})
    if families and study.waits_for_schedule:
        study = study.with_tpe_and_median(n_startup_trials=len(starts))
    # An average's loss is not the average of losses, and it would break limits on size or speed.
    one_network = settings.objective == LOSS or settings.recorded_costs
    export = _defaults(settings.export, ensemble=1 if one_network else _ENSEMBLE)
    # The schedule ends every trial, and its last epochs are often the best.
    training = _defaults(settings.training, early_stopping_epochs=0)
    return settings.model_copy(
        update={"data": data, "space": space, "training": training, "study": study, "export": export}
    )


def _families(settings: Settings, written: dict[str, Any]) -> Sequence[str]:
    """Those that get the built-in ranges. A kernel network holds its training rows, so it must be named."""
    if isinstance(named := written.get("family"), list):
        return named
    return (MLP, "trees") if _leaves_family_open(settings, written) else ()


def _leaves_family_open(settings: Settings, written: dict[str, Any]) -> bool:
    """Not where the file says what network it wants, or that it wants one network, or needs epochs."""
    export, study = settings.export, settings.study
    return not (
        written.keys() - {"scaling", "loss", "max_teraflops"}
        or settings.objective == LOSS
        or (export.ensemble == 1 and "ensemble" in export.model_fields_set)
        or ("pruner" in study.model_fields_set and study.pruner.name not in ("median", "none"))
    )


def _defaults(section: S, **values: Any) -> S:
    return section.model_copy(update={k: v for k, v in values.items() if k not in section.model_fields_set})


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


_FAMILIES: dict[str, dict[str, Any]] = {
    "mlp": {},
    "kernel": {
        "criterion": ["leave_one_out", "likelihood"],
        "prior": {"min": 0.25, "max": 8, "log": True},
        "smooth": [True, False],
    },
    "trees": {
        "depth": {"min": 3, "max": 8},
        "learning_rate": {"min": 0.02, "max": 0.2, "log": True},
        "columns": {"min": 0.2, "max": 1},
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
        start("kernel", "quantile", criterion="leave_one_out", prior=1, smooth=False),
        start("trees", "robust", depth=5, learning_rate=0.08, columns=0.5),
        start("kernel", "quantile", criterion="likelihood", prior=1, smooth=True),
        binned,
        smooth,
        periodic,
        start("kernel", "robust", criterion="leave_one_out", prior=4, smooth=True),
        noisy,
        start("trees", "robust", depth=3, learning_rate=0.1, columns=0.3),
        wide,
    ]
