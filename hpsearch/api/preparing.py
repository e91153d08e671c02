"""From settings as written to a table, and the settings that fit it. No TensorFlow."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hpsearch.data.encoding import Encoding
from hpsearch.data.table import Table, load_table
from hpsearch.errors import InputError, SettingError
from hpsearch.export.folder import read_folder
from hpsearch.spec.complete import Sized, complete_for
from hpsearch.spec.settings import Settings
from hpsearch.spec.space import Space

_ARCHITECTURE = ("scaling", "category_embedding", "normalization", "residual", "heads")
_FINE_TUNING_RATES = {"min": 1e-5, "max": 3e-3, "log": True}


@dataclass(frozen=True)
class EarlierModel:
    """What `training.init_from` names."""

    file: Path
    encoding: Encoding


def prepare(settings: Settings, *, on_ray: bool = False) -> tuple[Settings, Table, EarlierModel | None]:
    sized, table, earlier = prepare_for_any_timeout(settings, on_ray=on_ray)
    return sized(settings.study.timeout), table, earlier


def prepare_for_any_timeout(settings: Settings, *, on_ray: bool) -> tuple[Sized, Table, EarlierModel | None]:
    earlier = None
    if settings.training.init_from:
        try:
            folder, info, encoding = read_folder(settings.training.init_from)
        except InputError as error:
            raise SettingError(("training", "init_from"), str(error)) from None
        if "model" in info:
            raise SettingError(
                ("training", "init_from"), f"it holds {info['model']}, not a built-in network."
            )
        earlier = EarlierModel(folder / "model.keras", encoding)
        config = (info["ensemble"]["members"][0] if "ensemble" in info else info)["config"]
        settings = settings.model_copy(update={"space": _with_architecture(settings.space, config)})
    table = load_table(settings.data, on_ray=on_ray)
    sized = partial(complete_for, settings, table.task, table.row_counts["train"])
    completed = sized(settings.study.timeout)
    if completed.data.folds != settings.data.folds:  # A built-in space's choice, for a small table.
        table = load_table(completed.data, on_ray=on_ray)
    return sized, table, earlier


def _with_architecture(space: Space, earlier: dict[str, Any]) -> Space:
    """What the space leaves out is as in the earlier model. With no space, the learning rate is searched."""
    embedding = earlier["numeric_embedding"]
    inherited = {name: earlier[name] for name in (*_ARCHITECTURE, "hidden_units")}
    inherited["numeric_embedding"] = {embedding["name"]: embedding["settings"]}
    if space.preset:
        inherited["learning_rate"] = _FINE_TUNING_RATES
    return Space.model_validate(
        inherited | space.model_dump(mode="json", exclude_unset=True, exclude={"preset"})
    )
