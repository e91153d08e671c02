"""Which classes a label column holds, and which spellings name the same one."""

import re

import numpy as np

from hpsearch.base.errors import SettingError, listed, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.spellings import NO_VALUE, TRUTH, has_lone_truth, in_natural_order, is_boolean
from hpsearch.tabular.columns.values import Cells, Coded, Content
from hpsearch.tabular.tasks.base import LABEL_KEY

MAX_CLASSES = 1000


def find_classes(cells: Cells, content: Content) -> list[str]:
    name, coded = quoted(cells.name), cells.texts()[: cells.rows_before_test]
    counts = coded.counts()
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    texts = [text for text in coded.texts.gather(commonest).to_list() if text]
    if len(texts) > MAX_CLASSES + len(NO_VALUE):
        classes = texts
    elif is_boolean(texts):
        by_truth = {TRUTH[text.lower()]: text for text in reversed(texts) if text.lower() in TRUTH}
        classes = [by_truth[truth] for truth in sorted(by_truth)]
        if has_lone_truth(texts):  # The words take the place of the truth that is absent.
            words = sorted(text for text in texts if text.lower() in NO_VALUE)
            classes = [*words, *classes] if True in by_truth else [*classes, *words]
            _note_doubtful_classes(cells, classes)
    elif content == "numbers":
        by_value = {class_key(text): text for text in reversed(texts) if text.lower() not in NO_VALUE}
        classes = in_natural_order(list(by_value.values()))
    else:
        classes = in_natural_order(texts)
        _note_doubtful_classes(cells, classes)

    if len(classes) > MAX_CLASSES:
        problem = f"{name} has {len(classes):,} classes, more than the limit of {MAX_CLASSES:,}."
        raise SettingError(LABEL_KEY, f"{problem} Is it the label?")
    if len(classes) < 2:
        problem = f"{name} has one class only, {listed(classes)}, so there is nothing to learn."
        raise SettingError(LABEL_KEY, problem)
    return classes


def could_be_classes(numbers: Array) -> bool:
    """Whole numbers, of which most rows have one that recurs."""
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    return (
        len(values) <= MAX_CLASSES and not (values % 1).any() and counts[counts > 1].sum() > counts.sum() / 2
    )


def class_key(text: str) -> float | str:
    """The same for 1, 1.00, true and Yes. Codes with leading zeros stay apart."""
    if text.lower() in TRUTH:
        return float(TRUTH[text.lower()])
    try:
        number = float(re.sub(r",(?!\d{3}$)", ".", text))
    except ValueError:
        return text
    return text if not np.isfinite(number) or (text[0] == "0" and text[1:2].isdigit()) else number


def _note_doubtful_classes(cells: Cells, classes: list[str]) -> None:
    if doubtful := [name for name in classes if name.lower() in NO_VALUE]:
        cells.notes.append(
            f"The label {listed(doubtful)} is read as a class. "
            "If it means no label, list it under data.missing."
        )
    folded = Coded.of([name.casefold() for name in classes])
    if alike := [
        name for name, count in zip(classes, folded.counts()[folded.codes], strict=True) if count > 1
    ]:
        cells.notes.append(f"The classes {listed(alike)} differ in letter case only, and are kept apart.")
