"""Decides which columns become features, as `data.features` and `data.drop` direct."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from hpsearch.base.errors import SettingError, listed, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import IDENTIFIER, ColumnKind, Fitted, LeftOut
from hpsearch.tabular.columns.categories import Embedding, OneHot
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.columns.values import Values
from hpsearch.tabular.data.column import Column, spread
from hpsearch.tabular.data.encoding import TrainingFiles
from hpsearch.tabular.data.inference import Inference
from hpsearch.tabular.data.kinds import holds_numbers, infer_content, is_named_like_an_id
from hpsearch.tabular.data.pieces import pieces_tell
from hpsearch.tabular.data.readers.part import TablePart, name_key, natural_key
from hpsearch.tabular.data.rows import LabelledRows, named
from hpsearch.tabular.settings.data import DataSettings, Features


@dataclass(frozen=True)
class Unused:
    reason: str
    sample: pl.Series
    """Some of the column's cells, to show."""


@dataclass(frozen=True)
class FeatureSelection:
    features: tuple[ColumnKind, ...]
    columns: dict[str, Values]
    """The features' values, in the order of the first file's columns."""
    left_out: dict[str, Unused]
    reading: TrainingFiles
    notes: list[str]
    lone_truths: list[str]
    """The columns like `yes` and `none`, which `Inference` can have read in another way."""


def select_features(
    settings: DataSettings, rows: LabelledRows, fit_rows: Array, inference: Inference
) -> FeatureSelection:
    first = rows.parts[0]
    kinds, left_out = _plan(settings, first)

    def fit_as(column: Column, kind: str | None, chosen: Array) -> Fitted | LeftOut:
        column.lone_truth_is_boolean = inference.lone_truth_is_boolean
        result = _fit(column, kind, chosen, inference.uninferred)
        if inference.short_texts is None:
            is_short_text = (
                kind is None
                and _may_be_names(column, result)
                and pieces_tell(column.texts()[chosen], rows.labels[chosen])
            )
        else:
            is_short_text = kind is None and column.name in inference.short_texts
        if is_short_text:
            return _fit(column, "short_text", chosen, {})
        if settings.keep_identifiers and isinstance(result, LeftOut) and result.is_identifier:
            return _fit(column, "numeric" if holds_numbers(column) else "embedding", chosen, {})
        return result

    def fit(name: str) -> tuple[Column, Fitted | LeftOut]:
        # A column that turns out to be useless need not be in the other files.
        having = [part for part in rows.parts if part.find(name) is not None]
        if len(having) < len(rows.parts) and kinds[name] is None:
            column = Column(name, [first], rows.request)
            if isinstance(alone := fit_as(column, None, fit_rows[fit_rows < len(first)]), LeftOut):
                return column, alone
        column = Column(name, rows.parts, rows.request, parts_before_test=rows.parts_before_test)
        return column, fit_as(column, kinds[name], fit_rows)

    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        results = list(threads.map(fit, kinds))
    fitted = [result for _, result in results if isinstance(result, Fitted)]
    useless = {column.name: result.reason for column, result in results if isinstance(result, LeftOut)}
    notes = [note for column, result in results for note in column.notes]
    reasons = "; ".join(
        f"{listed([name for name in useless if useless[name] == reason], 20)} ({reason})"
        for reason in dict.fromkeys(useless.values())
    )
    if not fitted:
        why = f" Left out: {reasons}. To use one, give it a kind under data.features." if useless else ""
        why = why or (" If the file has more columns, set data.separator." if len(first.columns) == 1 else "")
        raise SettingError(("data", "features"), f"{first.name} has no column left to learn from.{why}")
    if useless:
        notes.append(f"Left out: {reasons}. To use one, give it a kind under data.features.")
    if settings.features is None or settings.features.rest == "infer":
        for part in rows.parts[1:]:
            if extra := [name for name in part.columns if first.find(name) is None]:
                notes.append(f"{part.name}: left out {listed(extra)}, which {first.name} does not have.")

    marks = [column.decimal for column in (*(column for column, _ in results), *rows.label_columns)]
    has_floats = first.separator and any(cells.dtype.is_float() for cells in first.columns.values())
    found = {"decimal": settings.decimal or next(filter(None, marks), "." if has_floats else None)}
    reading = TrainingFiles(
        options=rows.request.options.model_copy(
            update=found | ({} if first.has_header else {"header": False})
        ),
        columns=() if first.has_header else tuple(first.columns)[: first.filled_width()],
        weight=None if settings.weight is None else first.find(settings.weight),
    )
    columns = {each.feature.column: each.values for each in fitted}
    unused = {}
    for name, reason in (left_out | useless).items():
        column = Column(name, [first], rows.request)
        unused[name] = Unused(
            reason, pl.Series(dtype=pl.String) if column.is_nested else spread(column.cells[0])
        )
    # By name, so that the order of a file's columns does not change the model.
    features = sorted((each.feature for each in fitted), key=lambda each: natural_key(name_key(each.column)))
    lone_truths = [column.name for column, _ in results if column.found_lone_truth]
    return FeatureSelection(tuple(features), columns, unused, reading, notes, lone_truths)


def _fit(column: Column, kind: str | None, rows: Array, uninferred: Mapping[str, str]) -> Fitted | LeftOut:
    if kind is None and column.is_nested:
        return LeftOut("lists or binary data")
    content, left_out = None if kind else infer_content(column), LeftOut("empty")
    for each in [KINDS[kind]] if kind else KINDS.values():
        if isinstance(result := each.fit(column, rows, content), Fitted):
            reason = None if kind else uninferred.get(result.feature.kind)
            return LeftOut(reason) if reason else result
        left_out = result or left_out
    return left_out


def _may_be_names(column: Column, result: Fitted | LeftOut) -> bool:
    if is_named_like_an_id(column.name):
        return False
    if isinstance(result, LeftOut):
        return result.reason == IDENTIFIER and infer_content(column) == "text"
    return isinstance(result.feature, OneHot | Embedding)


def _plan(settings: DataSettings, part: TablePart) -> tuple[dict[str, str | None], dict[str, str]]:
    """The columns to read, with their declared kinds; and the others, with the reason."""
    features = settings.features or Features.model_validate({"rest": "infer"})
    uses = {named(part, name, ("data", "label")): "data.label" for name in settings.labels}

    def claim(name: str, *key: str) -> str:
        own, setting = named(part, name, ("data", *key)), ".".join(("data", *key))
        if uses.setdefault(own, setting) != setting:
            raise SettingError(("data", *key), f"{quoted(name)} is also in {uses[own]}. Keep one of the two.")
        return own

    left_out = {claim(name, "drop"): "in data.drop" for name in settings.drop}
    if settings.weight is not None and part.find(settings.weight) not in left_out:
        left_out[claim(settings.weight, "weight")] = "the weight"
    kinds: dict[str, str] = {claim(name, "features", kind): kind for name, kind in features.kinds}
    group = None if settings.split.group is None else part.find(settings.split.group)
    for name in part.columns:
        if name not in uses and (name == group or features.rest == "drop"):
            left_out[name] = "the group" if name == group else "not in data.features"
    used = [name for name in part.columns if name in kinds or not (name in uses or name in left_out)]
    return {name: kinds.get(name) for name in used}, left_out
