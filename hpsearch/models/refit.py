"""`hpsearch refit`: an exported model's settings, read back from its folder and trained on new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError, SettingError, counted, quoted
from hpsearch.base.listener import Listener
from hpsearch.base.objective import KNOWN_METRICS, LOSS
from hpsearch.config.documents import Document
from hpsearch.config.settings import Settings
from hpsearch.job.publishing import free_for_a_model
from hpsearch.job.steps import Summary
from hpsearch.models.export.folder import read_folder
from hpsearch.models.settings.model import ModelSettings
from hpsearch.models.settings.recipe import Member, members_of
from hpsearch.models.train import train_members
from hpsearch.storage.export_folder import INFO_FILE, damage_in
from hpsearch.tabular.data.encoding import Encoding


@dataclass(frozen=True)
class Refit:
    """Load `layers` as a space file, with the user's overrides, and give the settings to `run`."""

    folder: Path
    info: Mapping[str, Any]
    members: Sequence[Member]
    layers: Sequence[Document]

    @classmethod
    def of(cls, model_dir: Path, data: Any, to: Path) -> "Refit":
        folder, info, encoding = read_folder(model_dir)
        if not encoding.features:
            raise InputError(
                f"{folder}: the model takes the arrays of a loader, and `refit` is for models of tables. "
                f"Use `hpsearch train SPACE --params {folder / INFO_FILE}`."
            )
        with damage_in(folder / INFO_FILE):
            members, stored = members_of(info), _stored_settings(info, encoding)
            stored["space"] |= members[0].space
        given = {"data": {"train": data}, "output": free_for_a_model(to.resolve(), to.resolve().parent)}
        layers = Document(stored, {(): str(folder / INFO_FILE)}), Document(given, {("data", "train"): "DATA"})
        return cls(folder, info, members, layers)

    def run(self, settings: Settings, listeners: Sequence[Listener]) -> Summary:
        if not isinstance(settings, ModelSettings):
            raise InputError("`refit` trains a Keras model, and takes no `function` or `command`.")
        self._require_what_is_not_held(settings)
        _tell(listeners, self._notes(settings))
        holds_rows = self.info.get("holds_training_rows", False)
        try:
            finished = train_members(
                settings, listeners, self.members, settings.output, may_hold_rows=holds_rows
            )
        except SettingError as error:
            if error.key[:2] != ("data", "features") or not error.key[2:]:
                raise
            way_out = (
                f"To train without it, list the others with `--set 'data.features.{error.key[2]}=[...]'`."
            )
            raise SettingError(error.key, f"{error.problem} {way_out}") from None
        _tell(listeners, self._emptied_columns(finished.info or {}))
        return replace(finished, folder=settings.output)

    def _require_what_is_not_held(self, settings: ModelSettings) -> None:
        """A folder is never a reason to run code, or to read another folder."""
        if (code := self.info.get("model")) and not settings.model:
            raise InputError(
                f"{self.folder}: the model was built by {code}, which the folder does not hold. "
                f"Name that code with `--set model={code}`."
            )
        if settings.model and not code:
            raise SettingError(("model",), f"{self.folder} holds a built-in model, which takes no code.")
        if self.info.get("recipe", {}).get("is_fine_tuned") and not settings.training.init_from:
            raise InputError(
                f"{self.folder}: the model was fine-tuned, so it needs weights to start from. "
                "Name their folder, or this one, with `--set training.init_from=DIR`."
            )

    def _notes(self, settings: ModelSettings) -> list[str]:
        notes, objective = [], self.info["objective"]["name"]
        if "recipe" not in self.info:
            notes.append(
                "This folder is from an earlier release, and does not say how the rows were split or the "
                "classes weighted. Pass any data.split, data.folds or data.class_weight with --set."
            )
        if not _is_ours(objective) and settings.objective != objective:
            notes.append(
                f"The folder does not hold the code of {objective}, so another metric picks the best epochs. "
                "To use yours, pass `objective` with --set."
            )
        return notes

    def _emptied_columns(self, new: Mapping[str, Any]) -> list[str]:
        return [
            f"Warning: {quoted(column)} had {counted(size, 'known value')}, and the new rows give it none, "
            "so the new model learns nothing from it."
            for column, size in self.info.get("vocabularies", {}).items()
            if column in new["inputs"] and column not in new["vocabularies"]
        ]


def _tell(listeners: Sequence[Listener], notes: Sequence[str]) -> None:
    for note in notes:
        for listener in listeners:
            listener.notice(note)


def _is_ours(metric: str) -> bool:
    return metric in (*KNOWN_METRICS, LOSS)


def _stored_settings(info: Mapping[str, Any], encoding: Encoding) -> dict[str, Any]:
    recipe, features = info.get("recipe") or _evident_recipe(info, encoding), dict[str, list[str]]()
    for feature in encoding.features:
        features.setdefault(feature.kind, []).append(feature.column)
    label = {"label": [each.column for each in encoding.label.parts], "task": encoding.label.task}
    objective, scalings = info["objective"]["name"], list(encoding.scalings)
    return {
        "data": recipe["data"] | label | {"features": features},
        **({"objective": objective} if _is_ours(objective) else {}),
        "space": {"scaling": scalings[0]} if len(scalings) == 1 else {},
        "training": recipe["training"] | {"metrics": list(filter(_is_ours, info["validation"]))},
        "export": recipe["export"],
    }


def _evident_recipe(info: Mapping[str, Any], encoding: Encoding) -> dict[str, Any]:
    """What shows in a folder that has none. Without early stopping, no trial misses its best epoch."""
    reading, classes = encoding.reading, encoding.label.classes
    # The decimal mark may have been found in the old files, and must not be forced on new ones.
    data = reading.options.model_dump(mode="json", exclude={"decimal"}) | {"weight": reading.weight}
    settled = next(iter(info.get("by_label", {"": info}).values()))
    return {
        "data": data | {"positive": classes[1] if encoding.label.task == "binary" and classes else None},
        "training": {"early_stopping_epochs": 0},
        "export": {
            "formats": info["formats"],
            "threshold": settled.get("threshold", {}).get("goal"),
            "intervals": settled.get("intervals", {}).get("level"),
        },
    }
