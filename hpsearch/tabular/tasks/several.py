"""Several labels of one task, predicted by one network that has an output unit for each.

Labels, predictions and served outputs are those of the single tasks, side by side along the second axis.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from hpsearch.base.errors import SettingError, listed, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.values import Cells
from hpsearch.tabular.metrics import Tensor, is_own
from hpsearch.tabular.tasks.base import LABEL_KEY, ClassWeight, HeldOut, LossFunction, OutputOptions, Task
from hpsearch.tabular.tasks.classification import Binary, class_names
from hpsearch.tabular.tasks.registry import TASKS

_UNLIKE_SPREADS = 10


def _restore(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return (Several if "members" in stored else TASKS[stored["task"]])(**stored)


StoredTask = Annotated[SerializeAsAny[Task], BeforeValidator(_restore)]
"""Stored fields become an instance of the class that they name."""


class Several(Task, frozen=True):
    """Its `task` is that of its members, so the registry's metrics, losses and spaces hold for it."""

    members: tuple[StoredTask, ...]

    @classmethod
    def of(cls, members: Sequence[Task]) -> Task:
        first = members[0]
        if len(members) == 1:
            return first
        allowed = "several labels must be all numbers or all yes/no columns"
        for each in members:
            if len(each.unit_names) > 1:
                problem = f"{allowed}, and {quoted(each.column)} has {len(each.classes)} classes."
                raise SettingError(LABEL_KEY, f"{problem} If it is a quantity, set data.task to regression.")
            if each.task != first.task:
                found = " and ".join(f"{quoted(one.column)} is {one.task}" for one in (first, each))
                raise SettingError(
                    LABEL_KEY, f"{allowed}, but {found}. Set data.task, or search for each alone."
                )
        column = ", ".join(each.column for each in members)
        return cls(
            column=column, task=first.task, members=tuple(members), spread=min(m.spread for m in members)
        )

    @property
    def parts(self) -> Sequence[Task]:
        return self.members

    def _each(self, *arrays: Any) -> Iterator[tuple[Any, ...]]:
        """Each member, with its share of the arrays, or of mappings of them."""

        def share(whole: Any, index: int) -> Any:
            if isinstance(whole, Mapping):
                return {name: each[:, index] for name, each in whole.items()}
            return None if whole is None else whole[:, index]

        return (
            (member, *(share(each, index) for each in arrays)) for index, member in enumerate(self.members)
        )

    def _with(self, members: Iterator[Task] | Sequence[Task]) -> Self:
        members = tuple(members)
        return self.model_copy(update={"members": members, "spread": min(each.spread for each in members)})

    def with_positive(self, name: str) -> Self:
        return self._with(each.with_positive(name) for each in self.members)

    def read(self, cells: Cells, *others: Cells) -> tuple[Array, Array]:
        """From a column for each member. A row needs all of them."""
        columns = (cells, *others)
        labels, known = zip(
            *(m.read(cells) for m, cells in zip(self.members, columns, strict=True)), strict=True
        )
        return np.stack(labels, axis=1), np.all(known, axis=0)

    def strata(self, labels: Array) -> Array:
        """A row goes by the rarest class that it has."""
        strata = np.zeros(len(labels), np.int32)
        minorities = [(own > 0) == ((own > 0).mean() < 0.5) for m, own in self._each(labels) if m.classes]
        for stratum, rows in enumerate(sorted(minorities, key=np.count_nonzero, reverse=True), 1):
            strata[rows] = stratum
        return strata

    def check(self, train: Array, validation: Array, test: Array) -> list[str]:
        notes = [
            f"{quoted(m.column)}: {note}"
            for m, *own in self._each(train, validation, test)
            for note in m.check(*own)
        ]
        spreads = train.std(axis=0)
        if self.task == "regression" and spreads.max() > _UNLIKE_SPREADS * spreads.min():
            largest = quoted(self.members[spreads.argmax()].column)
            notes.append(
                f"The labels differ in scale, so {largest} decides most of a mean rmse or mae. "
                "Under the objective r2 they count alike."
            )
        return notes

    def check_new(self, labels: Array) -> list[str]:
        return [f"{quoted(m.column)}: {note}" for m, own in self._each(labels) for note in m.check_new(own)]

    def check_metrics(self, names: Sequence[str], labels: Array) -> None:
        for member, own in self._each(labels):
            member.check_metrics(names, own)

    def fitted_columns(self, labels: Array, frame_type: Callable[[str], Any]) -> Self:
        return self._with(member.fitted_columns(own, frame_type) for member, own in self._each(labels))

    def after(self, earlier: Task) -> Task:
        return self._with(each.after(earlier) for each in self.members)

    def class_weights(self, setting: ClassWeight, labels: Array, weights: Array | None) -> Array:
        problem = (
            f"it is for one label, and there are several: {listed([each.column for each in self.members])}."
        )
        raise SettingError(("data", "class_weight"), f"{problem} export.threshold sets a cut for each.")

    @property
    def unit_names(self) -> Sequence[Hashable]:
        return [name for each in self.members for name in each.unit_names]

    def _units(self, outputs: Tensor) -> Iterator[tuple[Task, Tensor]]:
        from keras import ops

        return zip(self.members, ops.split(outputs, len(self.members), axis=-1), strict=True)

    def loss(self, name: str, settings: Mapping[str, Any], smoothing: float) -> tuple[LossFunction, float]:
        """The mean of the members' losses, each in its own typical size, so that they count alike."""
        losses = [each.loss(name, settings, smoothing) for each in self.members]

        def mean(labels: Tensor, outputs: Tensor) -> Tensor:
            pairs = enumerate(zip(self._units(outputs), losses, strict=True))
            return sum(loss(labels[:, at], own) / unit for at, ((_, own), (loss, unit)) in pairs) / len(
                losses
            )

        return mean, 1.0

    def slopes(self, labels: Array, units: Array) -> tuple[Array, Array]:
        each = [member.slopes(own, unit[:, None]) for member, own, unit in self._each(labels, units)]
        gradients, curvatures = map(np.hstack, zip(*each, strict=True))
        return gradients, curvatures

    def output_layer(self, units: Tensor) -> Tensor:
        from keras import layers

        scales, offsets = zip(*(each.output_scale for each in self.members), strict=True)
        return layers.Rescaling(list(scales), list(offsets), name="label_units", dtype="float32")(units)

    def predictions(self, outputs: Tensor) -> Tensor:
        return _stacked([member.predictions(own) for member, own in self._units(outputs)])

    def check_options(self, options: OutputOptions, labels: Array) -> list[str]:
        return list(
            dict.fromkeys(note for m, own in self._each(labels) for note in m.check_options(options, own))
        )

    def settled(self, options: OutputOptions, held_out: HeldOut | None) -> tuple[Task, dict[str, Any]]:
        arrays = (held_out.labels, held_out.predictions) if held_out else (None, None)
        results = [
            member.settled(options, held_out and replace(held_out, labels=labels, predictions=predictions))
            for member, labels, predictions in self._each(*arrays)
        ]
        facts: dict[str, Any] = {
            "by_label": {task.column: {"classes": task.classes, **own} for task, own in results}
        }
        if warnings := [each for own in facts["by_label"].values() for each in own.pop("warnings", ())]:
            facts["warnings"] = warnings
        return self._with([task for task, _ in results]), facts

    def calibrated(self, predictions: Tensor) -> Tensor:
        return _stacked([member.calibrated(own) for member, own in self._each(predictions)])

    @property
    def gives_intervals(self) -> bool:
        return self.members[0].gives_intervals

    def serve(self, predictions: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        if isinstance(self.members[0], Binary):
            return self._serve_classes(self.calibrated(predictions))
        served = [member.serve(own, features) for member, own in self._each(predictions)]
        return {name: _stacked([each[name] for each in served]) for name in served[0]}

    def _serve_classes(self, probabilities: Tensor) -> dict[str, Tensor]:
        """By one lookup for all, since LiteRT cannot stack text. Nor can it add a row of integers."""
        from keras import ops

        words = list(dict.fromkeys(name for each in self.members for name in each.classes))
        no, yes = np.array([list(map(words.index, each.classes)) for each in self.members], np.float32).T
        chosen = _stacked([member.choice_layers(own) for member, own in self._each(probabilities)])
        indices = ops.add(ops.multiply(ops.cast(chosen, "float32"), yes - no), no)
        return {"prediction": class_names(words, indices), "probabilities": probabilities}

    def scored(self, served: Mapping[str, Array]) -> Array:
        return self.members[0].scored(served)

    def choices(self, predictions: Array) -> Array | None:
        chosen = [own if (found := m.choices(own)) is None else found for m, own in self._each(predictions)]
        return np.stack(chosen, axis=1)

    @property
    def decision_metrics(self) -> Sequence[str]:
        return self.members[0].decision_metrics

    @property
    def usual_metrics(self) -> Sequence[str]:
        return self.members[0].usual_metrics

    def evaluated(
        self, names: Sequence[str], labels: Array, served: Mapping[str, Array], weights: Array | None
    ) -> dict[str, float]:
        """The means over the labels, then each label's own."""
        scores, known = super().evaluated(names, labels, served, weights), [n for n in names if not is_own(n)]
        for member, *own in self._each(labels, served):
            scores |= {
                f"{name}_{member.column}": v for name, v in member.evaluated(known, *own, weights).items()
            }
        return scores

    def describe_test(
        self, names: Sequence[str], labels: Array, served: Mapping[str, Array], weights: Array | None
    ) -> dict[str, Any]:
        known = [name for name in (*names, *self.decision_metrics) if not is_own(name)]
        by_label = {
            member.column: {"test": member.score(known, own, member.scored(outputs), weights)}
            | member.describe_test(known, own, outputs, weights)
            for member, own, outputs in self._each(labels, served)
        }
        return {"by_label": by_label}

    def is_consistent(self, served: Mapping[str, Array]) -> bool:
        return all(member.is_consistent(own) for member, own in self._each(served))

    def output_columns(self, served: Mapping[str, Array] | None) -> dict[str, Any]:
        """Of a yes/no label's probabilities, only the positive class's."""
        columns: dict[str, Any] = {}
        for member, own in self._each(served):
            found = member.output_columns(own)
            if member.classes:
                found = {"prediction": found["prediction"], "probability": list(found.values())[-1]}
            columns |= {f"{name}_{member.column}": values for name, values in found.items()}
        return columns

    def loss_columns(self, labels: Array, predictions: Array, objective: str) -> dict[str, Array]:
        tables = {m.column: m.loss_columns(*own, objective) for m, *own in self._each(labels, predictions)}
        columns = {f"{name}_{label}": each for label, own in tables.items() for name, each in own.items()}
        return columns | {"loss": np.mean([own["loss"] for own in tables.values()], axis=0)}

    def constant(self, metric: str, labels: Array, weights: Array) -> Any:
        return np.array([member.constant(metric, own, weights) for member, own in self._each(labels)])

    def guesses(self, labels: Array, random: np.random.Generator) -> Array:
        return np.stack([member.guesses(own, random) for member, own in self._each(labels)], axis=1)

    def describe_errors(self, labels: Array, predictions: Array) -> dict[str, Any]:
        by_label = {
            member.column: member.describe_errors(*own) for member, *own in self._each(labels, predictions)
        }
        return {"rows": len(labels), "by_label": by_label}


def _stacked(tensors: list[Tensor]) -> Tensor:
    from keras import ops

    return ops.stack(tensors, axis=1)
