"""Classes are kept as text. A frame's label gets them back in the type that it had."""

import polars as pl

from hpsearch.data.cells.spellings import TRUTH
from hpsearch.data.encoding import Label
from hpsearch.data.readers.part import clean_name
from hpsearch.spec.sources import Frame, RayRows

_TYPES = {
    kind.__name__: kind
    for kind in (
        *(pl.Boolean, pl.Float32, pl.Float64, pl.Date, pl.Datetime),
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    )
}


def with_class_type(label: Label, source: object) -> Label:
    """Files have no type to go back to, and neither has a label whose classes do not all fit the frame's."""
    kind = _column_type(source, label.column) if label.classes and isinstance(source, Frame) else None
    if kind is None or (name := kind.base_type().__name__) not in _TYPES or getattr(kind, "time_zone", None):
        return label
    typed = label.model_copy(update={"class_type": name})
    return label if typed_classes(pl.Series(label.classes), typed).has_nulls() else typed


def typed_classes(names: pl.Series, label: Label) -> pl.Series:
    kind = _TYPES.get(label.class_type or "", pl.String)
    if kind is pl.Boolean:
        return names.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=kind).cast(kind)
    if kind is pl.Datetime:  # midnight is written as a bare date
        return (names + " 00:00:00").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    if kind is pl.Date:
        return names.str.to_date("%Y-%m-%d", strict=False)
    return names.cast(kind, strict=False)


def _column_type(source: Frame, column: str) -> pl.DataType | None:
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
