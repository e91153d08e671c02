"""Reads the label and the weights, and infers the task."""

import re

import numpy as np
import polars as pl

from hpsearch.data.cells.spellings import NO_VALUE, TRUTH, is_boolean, is_no_value
from hpsearch.data.coded import Coded
from hpsearch.data.column import Column
from hpsearch.data.encoding import Label
from hpsearch.data.features import in_natural_order
from hpsearch.data.kinds import infer_content
from hpsearch.data.readers.part import printable, quoted
from hpsearch.errors import InputError, SettingError, did_you_mean
from hpsearch.metrics import Array, Task
from hpsearch.spec.data import ClassWeight

MAX_CLASSES = 1000

_FEW_VALUES = 20
_KEY = ("data", "label")


def infer_label(column: Column, task: Task | None, parts: int) -> Label:
    """The task and the classes, from the column's first `parts` parts, which leaves out a test file."""
    name, rows = quoted(column.name), sum(map(len, column.parts[:parts]))
    if column.is_nested:
        raise SettingError(_KEY, f"{name} holds lists or binary data.")
    content = infer_content(column, parts, is_label=True)
    if content == "nothing":
        raise SettingError(_KEY, f"{name} is empty in every row.")
    if task == "regression" or (task is None and content == "numbers" and not _numbers_classes(column, rows)):
        return Label(column=column.name, task="regression")

    coded = column.texts()[:rows]
    counts = coded.counts()
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    texts = [text for text in coded.texts.gather(commonest).to_list() if text]
    if len(texts) > MAX_CLASSES + len(NO_VALUE):
        classes = texts
    elif is_boolean(texts):
        by_truth = {TRUTH[text.lower()]: text for text in reversed(texts) if text.lower() in TRUTH}
        classes = [by_truth[truth] for truth in sorted(by_truth)]
    elif content == "numbers":
        by_value = {_class_key(text): text for text in reversed(texts) if text.lower() not in NO_VALUE}
        classes = in_natural_order(list(by_value.values()))
    else:
        classes = in_natural_order(texts)
        _note_doubtful_classes(column, classes)

    if len(classes) > MAX_CLASSES:
        raise SettingError(
            _KEY,
            f"{name} has {len(classes):,} classes, more than the limit of {MAX_CLASSES:,}. Is it the label?",
        )
    if len(classes) < 2:
        raise SettingError(
            _KEY, f"{name} has one class only, {listed(classes)}, so there is nothing to learn."
        )
    if task == "binary" and len(classes) > 2:
        raise SettingError(
            ("data", "task"), f"binary needs two classes, and {name} has {len(classes)}: {listed(classes)}."
        )
    task = task or ("binary" if len(classes) == 2 else "multiclass")
    return Label(column=column.name, task=task, classes=tuple(classes))


def read_labels(column: Column, label: Label) -> tuple[Array, Array]:
    """Each row's number or class index (-1 if the class is unknown), and whether it has a label at all."""
    if label.task == "regression":
        numbers = column.numbers()
        return numbers, np.isfinite(numbers)
    coded = column.texts()
    exact = {name: index for index, name in enumerate(label.classes)}
    by_key = {_class_key(name): index for name, index in exact.items()}
    by_key = by_key if len(by_key) == len(exact) else {}
    indices = np.array([exact.get(text, by_key.get(_class_key(text), -1)) for text in coded.texts], np.int32)
    is_gone = (indices < 0) & is_no_value(coded.texts, ()).to_numpy()
    return indices[coded.codes], ~is_gone[coded.codes]


def read_weights(column: Column) -> Array:
    weights = column.numbers()
    if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        found = "missing" if np.isnan(weights[wrong[0]]) else f"{weights[wrong[0]]:g}"
        raise InputError(
            f"{column.place(int(wrong[0]))}: the weight {quoted(column.name)} is {found}. "
            "It must be 0 or more."
        )
    return weights


def class_weights(setting: ClassWeight, label: Label, labels: Array, weights: Array | None) -> Array:
    key = ("data", "class_weight")
    if label.task == "regression":
        raise SettingError(key, f"{quoted(label.column)} is read as a number, not as classes. Set data.task.")
    if setting == "balanced":
        totals = np.bincount(labels, weights, len(label.classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, share), np.float32)
    result = np.ones(len(label.classes), np.float32)
    keys = [_class_key(name) for name in label.classes]
    for name, weight in setting.items():
        if _class_key(name) not in keys:
            hint = did_you_mean(name, map(printable, label.classes), otherwise="The classes are")
            raise SettingError((*key, name), f"{quoted(name)} is not a class. {hint}")
        result[label.classes.index(name) if name in label.classes else keys.index(_class_key(name))] = weight
    return result


def listed(names: list[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def _class_key(text: str) -> float | str:
    """The same for 1, 1.00, true and Yes. Codes with leading zeros stay apart."""
    if text.lower() in TRUTH:
        return float(TRUTH[text.lower()])
    try:
        number = float(re.sub(r",(?!\d{3}$)", ".", text))
    except ValueError:
        return text
    return text if not np.isfinite(number) or (text[0] == "0" and text[1:2].isdigit()) else number


def _numbers_classes(column: Column, rows: int) -> bool:
    """Two values, or a few whole numbers that count up from 0 or 1 and all recur."""
    numbers = column.numbers()[:rows]
    if len(np.unique(numbers[:1000])) > _FEW_VALUES + 3:  # the three that are not finite
        return False
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(values) <= 2:
        return True
    if len(values) > _FEW_VALUES or (values % 1).any():
        return False
    are_classes = bool(values[0] in (-1, 0, 1) and (np.diff(values) == 1).all() and counts.min() >= 5)
    guess, other = ("classes", "regression") if are_classes else ("a quantity", "multiclass")
    column.notes.append(
        f"The label {quoted(column.name)} has {len(values)} whole values, and is read as {guess}. "
        f"If that is wrong, set data.task to {other}."
    )
    return are_classes


def _note_doubtful_classes(column: Column, classes: list[str]) -> None:
    if doubtful := [name for name in classes if name.lower() in NO_VALUE]:
        column.notes.append(
            f"The label {listed(doubtful)} is read as a class. "
            "If it means no label, list it under data.missing."
        )
    folded = Coded.of(pl.Series([name.casefold() for name in classes], dtype=pl.String))
    if alike := [
        name for name, count in zip(classes, folded.counts()[folded.codes], strict=True) if count > 1
    ]:
        column.notes.append(f"The classes {listed(alike)} differ in letter case only, and are kept apart.")
