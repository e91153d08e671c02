"""Reads a data section's sources, keeps the rows that have a label, and gives each row its role."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from hpsearch.base.errors import InputError, KeyPath, SettingError, counted, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.data import splitting
from hpsearch.tabular.data.column import Column, column_hint
from hpsearch.tabular.data.kinds import infer_content
from hpsearch.tabular.data.readers.files import LocalFile, SourceFile, find_files
from hpsearch.tabular.data.readers.joining import keeping, place
from hpsearch.tabular.data.readers.part import ReadRequest, TablePart, clean_name
from hpsearch.tabular.data.readers.sources import read_source
from hpsearch.tabular.data.splitting import TEST, TRAIN, VALIDATION
from hpsearch.tabular.settings.data import DataSettings, Features, ReadOptions
from hpsearch.tabular.settings.sources import Frame, RayRows, Rows
from hpsearch.tabular.tasks.base import LABEL_KEY, Task
from hpsearch.tabular.tasks.registry import TASKS
from hpsearch.tabular.tasks.several import Several

MIN_ROWS = 10
ROLES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}


@dataclass(frozen=True)
class LabelledRows:
    """Training parts, then validation parts, then test parts. Each array has one entry per row."""

    parts: list[TablePart]
    parts_before_test: int
    request: ReadRequest
    label: Task
    labels: Array
    weights: Array | None
    roles: Array
    folds: Array
    """For the rows that are not test rows only."""
    label_columns: list[Column]
    notes: list[str]
    kept: Array
    """For every row of the sources, whether it is among these."""


def read_rows(
    settings: DataSettings,
    objective: str | None,
    read: Callable[[Rows, ReadRequest, KeyPath], list[TablePart]] = read_source,
) -> LabelledRows:
    request = _request(settings)
    _check_apart(settings)
    parts: list[TablePart] = []
    part_roles: list[int] = []
    for key, role in ROLES.items():
        if not isinstance(source := getattr(settings, key), float | None):
            found = read(source, request, ("data", key))
            if not any(map(len, found)):
                raise InputError(f"{found[0].name}: has no rows.")
            parts += [part for part in found if len(part)]
            part_roles += [role for part in found if len(part)]
    notes = [note for part in parts for note in part.notes]
    before_test = len(parts) - part_roles.count(TEST)

    names = [named(parts[0], name, LABEL_KEY) for name in settings.labels]
    if len(set(names)) < len(names):
        raise SettingError(LABEL_KEY, f"{quoted(max(names, key=names.count))} is listed twice.")
    columns = [Column(name, parts, request, "label", before_test) for name in names]
    label = Several.of([_infer_label(column, settings.task, objective) for column in columns])
    label = label if settings.positive is None else label.with_positive(settings.positive)
    labels, kept = label.read(*columns)
    notes += [note for column in columns for note in column.notes]
    parts, labels = keep_rows(parts, labels, kept, "no label", notes)

    times = groups = None
    if settings.split.time is not None:
        times = _read_times(parts[: part_roles.count(TRAIN)], settings.split.time, request, notes)
        has_time = np.r_[np.isfinite(times), np.ones(len(labels) - len(times), bool)]
        parts, labels = keep_rows(parts, labels, has_time, "no time to split by", notes)
        times = times[np.isfinite(times)]
        kept[np.flatnonzero(kept)] = has_time
    if settings.split.group is not None:
        groups = _read_groups(parts[:before_test], settings.split.group, request)

    roles = np.repeat(np.array(part_roles, np.int8), [len(part) for part in parts])
    strata = label.strata(labels[: np.count_nonzero(roles != TEST)])  # A test file must not sway the split.
    _hold_out(roles, settings, strata, times, groups)
    weights = None
    if settings.weight is not None:
        weight = named(parts[0], settings.weight, ("data", "weight"))
        weights = Column(weight, parts, request, "weight").weights()
    notes += _check_roles(roles, label, labels, weights)

    pool = roles != TEST
    if settings.folds:
        groups = None if groups is None else groups[pool[: len(groups)]]
        folds = splitting.deal_folds(strata[pool[: len(strata)]], groups, settings.folds, settings.seed)
    else:
        folds = roles[pool] - np.int8(VALIDATION)
    fit_on = labels[may_fit(roles, settings)]
    label = label.fitted_columns(fit_on, partial(_frame_type, settings.train))
    return LabelledRows(
        parts, before_test, request, label, labels, weights, roles, folds, columns, notes, kept
    )


def may_fit(roles: Array, settings: DataSettings) -> Array:
    """Whether statistics and vocabularies may come from each row."""
    return np.asarray(roles != TEST if settings.folds else roles == TRAIN)


def named(part: TablePart, name: str, key: KeyPath) -> str:
    """The part's spelling of a column that a setting names."""
    if (own := part.find(name)) is None:
        raise SettingError(key, f"{part.name} has no column {quoted(name)}. {column_hint(part, name)}")
    if own in part.repeated and key[1] in ("label", "weight"):
        raise SettingError(key, f"{part.name} has two columns named {quoted(own)}. Rename one of them.")
    return own


def keep_rows(
    parts: list[TablePart], labels: Array, kept: Array, why: str, notes: list[str]
) -> tuple[list[TablePart], Array]:
    if kept.all():
        return parts, labels
    first = place(parts, int(kept.argmin()))
    notes.append(f"Left out {counted(int((~kept).sum()), 'row')} with {why}, first at {first}.")
    return keeping(parts, kept), labels[kept]


def _request(settings: DataSettings) -> ReadRequest:
    declared = (settings.features or Features()).kinds
    texts = [name for name, kind in declared if KINDS[kind].is_text]
    others = [name for name, kind in declared if not KINDS[kind].is_text]
    texts += settings.labels if settings.task and TASKS[settings.task].is_text else []
    texts += filter(None, (settings.split.group, settings.split.time))
    options = ReadOptions(**{key: getattr(settings, key) for key in ReadOptions.model_fields})
    return ReadRequest(options, names=[*settings.labels, *others, *texts], texts=texts)


def _infer_label(column: Column, name: str | None, objective: str | None) -> Task:
    if column.is_nested:
        raise SettingError(LABEL_KEY, f"{quoted(column.name)} holds lists or binary data.")
    if (content := infer_content(column)) == "nothing":
        raise SettingError(LABEL_KEY, f"{quoted(column.name)} is empty in every row.")
    tasks = [TASKS[name]] if name else TASKS.values()
    fitting = (task for task in tasks if not name and objective in task.metrics)
    settled = next(filter(None, (task.infer_for_objective(column, content) for task in fitting)), None)
    guesses = (task.infer(column, content, is_declared=bool(name)) for task in tasks)
    return settled or next(filter(None, guesses))


def _frame_type(source: object, column: str) -> pl.DataType | None:
    """Files have none."""
    if not isinstance(source, Frame):
        return None
    frame = source.frame
    if isinstance(source, RayRows):
        frame = pl.DataFrame(source.materialized.take_batch(1, batch_format="pyarrow"))
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return {clean_name(name): kind for name, kind in frame.collect_schema().items()}.get(column)
    for name, cells in frame.items():
        if clean_name(str(name)) == column:
            # In pandas, missing values and categories hide the type of the rest.
            values = cells.dropna().infer_objects().to_numpy()[:1]
            if values.dtype.kind == "M":
                return pl.Datetime()
            return pl.Series(values.tolist() if values.dtype == object else values).dtype
    return None


def _check_apart(settings: DataSettings) -> None:
    """A glob for the training files easily takes in the others."""
    used: dict[SourceFile, str] = {}
    for key in ROLES:
        if isinstance(source := getattr(settings, key), tuple):
            for file in find_files(source, ("data", key)):
                if (first := used.setdefault(file, key)) != key:
                    name = file.path.name if isinstance(file, LocalFile) else file.name
                    raise SettingError(
                        ("data", key), f"{name} is also in data.{first}, so scores on it would mean nothing."
                    )


def _read_times(parts: list[TablePart], name: str, request: ReadRequest, notes: list[str]) -> Array:
    key = ("data", "split", "time")
    column = Column(named(parts[0], name, key), parts, request, "time column")
    content = "nothing" if column.is_nested else infer_content(column)
    if content == "nothing":
        raise SettingError(key, f"{quoted(name)} holds no dates or numbers.")
    times = column.numbers(np.float64) if content == "numbers" else column.seconds(np.float64)
    notes += column.notes
    return times


def _read_groups(parts: list[TablePart], name: str, request: ReadRequest) -> Array:
    """A row that names no group is a group of its own."""
    coded = Column(named(parts[0], name, ("data", "split", "group")), parts, request, "group column").texts()
    return np.where(coded.is_missing(), len(coded.texts) + np.arange(len(coded)), coded.codes)


def _hold_out(
    roles: Array, settings: DataSettings, strata: Array, times: Array | None, groups: Array | None
) -> None:
    count = int(np.count_nonzero(roles == TRAIN))
    if count < MIN_ROWS:
        raise SettingError(
            ("data", "train"), f"too few rows: {count} with a label, and a search needs at least {MIN_ROWS}."
        )
    shares = {
        role: share for key, role in ROLES.items() if isinstance(share := getattr(settings, key), float)
    }
    if not shares:
        return
    if times is not None:
        roles[:count] = splitting.split_by_time(times, shares)
    elif groups is not None:
        roles[:count] = splitting.split_by_group(groups[:count], shares, settings.seed)
    else:
        roles[:count] = splitting.split_at_random(strata[:count], shares, settings.seed)
        _check_rare_classes(settings, strata[:count], shares)


def _check_rare_classes(settings: DataSettings, strata: Array, shares: splitting.Shares) -> None:
    if VALIDATION in shares and strata.any() and np.count_nonzero(np.bincount(strata) > 1) == 0:
        raise SettingError(
            ("data", "label"),
            f"every class of {quoted(settings.labels[0])} has one row, too rare to split. Is it the label?",
        )


def _check_roles(roles: Array, label: Task, labels: Array, weights: Array | None) -> list[str]:
    for key, role in ROLES.items():
        if role != TEST and not (roles == role).any():
            raise SettingError(("data", key), "no row with a label is left for it.")
        if weights is not None and (roles == role).any() and not weights[roles == role].any():
            raise SettingError(("data", "weight"), f"every weight of the {key} rows is 0.")
    return label.check(*(labels[roles == role] for role in ROLES.values()))
