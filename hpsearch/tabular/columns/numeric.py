"""Columns of numbers, and of dates, which are numbers of seconds since 1970."""

from collections.abc import Hashable, Sequence
from itertools import count, islice

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ROW_NUMBER, ColumnKind, Fitted, LeftOut, Tensors, picked
from hpsearch.tabular.columns.drift import Drift, Range, plausible_range
from hpsearch.tabular.columns.values import Cells, Content, Values
from hpsearch.tabular.metrics import Tensor

TICK_SECONDS = 128
"""The resolution of float32 at today's seconds since 1970. A day is a whole number of ticks."""

_DAY = 86400 // TICK_SECONDS
_WEEK = 7 * _DAY
_YEAR = round(365.2425 * _DAY)


class Ranged(ColumnKind, frozen=True):
    plausible: Range | None = None
    """A value outside is far from all that training had. Older model folders lack it."""

    def check_new(self, values: Values) -> list[Drift]:
        drifts, floats = super().check_new(values), np.asarray(values, np.float64)
        if huge := int(np.isinf(floats).sum()):
            drifts.append(
                Drift(self.column, "is infinite or too large, and taken as missing,", huge, len(floats))
            )
        if self.plausible is None:
            return drifts
        far = floats[(floats < self.plausible[0]) | (floats > self.plausible[1])]
        if len(far := far[np.isfinite(far)]):
            example = self.examples(far[:1].astype(np.float32))[0]
            drifts.append(
                Drift(self.column, "is far outside its training range", len(far), len(floats), example)
            )
        return drifts

    def after(self, earlier: ColumnKind) -> ColumnKind:
        merged = super().after(earlier)
        if not (isinstance(earlier, Ranged) and earlier.plausible and self.plausible):
            return merged
        ends = (*earlier.plausible, *self.plausible)
        return merged.model_copy(update={"plausible": (min(ends), max(ends))})


class Numeric(Ranged, frozen=True):
    """Numbers, scaled."""

    kind: str = "numeric"

    @classmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        if content not in (None, "numbers"):
            return None
        values = cells.numbers()
        known = _known(values, rows)
        if content and (reason := _why_useless(values, known, rows)):
            return LeftOut(reason)
        if content and _counts_rows(values[: cells.rows_before_test], cells.thinning):
            return LeftOut(ROW_NUMBER)
        has_gaps, plausible = len(known) < len(rows), plausible_range(values.take(known))
        return Fitted(cls(column=cells.name, flags_missing=has_gaps, plausible=plausible), values)

    def read(self, cells: Cells) -> Values:
        return cells.numbers()


class Datetime(Ranged, frozen=True):
    """Dates and times: a trend, and the place in the day, the week and the year."""

    kind: str = "datetime"

    @classmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        if content not in (None, "dates"):
            return None
        values = cells.seconds()
        known = _known(values, rows)
        if content and (reason := _why_useless(values, known, rows)):
            return LeftOut(reason)
        seconds = values.take(known)
        feature = cls(
            column=cells.name,
            periods=_periods(seconds),
            flags_missing=len(known) < len(rows),
            date_order=cells.date_order,
            # A model is used on later dates than it was trained on.
            plausible=plausible_range(seconds, least_margin=_YEAR * TICK_SECONDS),
        )
        return Fitted(feature, values)

    def read(self, cells: Cells) -> Values:
        return cells.seconds()

    def examples(self, values: Values) -> list[str]:
        # Features hold times to about two minutes, so seconds would mislead.
        minutes = (round(float(np.float32(text)) / 60) for text in super().examples(values))
        return [str(np.datetime64(each, "m")).replace("T", " ").removesuffix(" 00:00") for each in minutes]

    @property
    def description(self) -> str:
        return f"{self.kind}, in seconds since 1970"

    @property
    def measure_names(self) -> Sequence[Hashable]:
        return ["value", *((wave, period) for period in self.periods for wave in ("sin", "cos"))]

    def measures(self, floats: Array) -> list[Array]:
        """The ticks, then for each period the sine and cosine of 2 pi * (ticks mod period) / period."""
        measures = [ticks := np.floor(floats / np.float32(TICK_SECONDS))]
        exact = np.where(np.isfinite(ticks), ticks, np.nan).astype(np.float64)
        for period in self.periods:
            angle = ((exact - np.floor(exact / period) * period) * (2 * np.pi / period)).astype(np.float32)
            measures += [np.sin(angle), np.cos(angle)]
        return measures

    def measures_to_scale_by(self, floats: Array) -> list[Array]:
        # Scales fitted to sines would magnify their last bits, on which runtimes disagree.
        return [np.floor(floats / np.float32(TICK_SECONDS)), *[np.linspace(-1, 1, 5)] * 2 * len(self.periods)]

    @staticmethod
    def measure_layers(features: Sequence[ColumnKind], raw: Tensors) -> tuple[Tensor, Tensor]:
        from keras import ops

        seconds, known = ColumnKind.measure_layers(features, raw)
        ticks = ops.floor(ops.multiply(seconds, 1 / TICK_SECONDS))
        if not (periods := [period for feature in features for period in feature.periods]):
            return ticks, known
        each = picked(ticks, [at for at, feature in enumerate(features) for _ in feature.periods])
        lengths, steps = np.array([periods, 2 * np.pi / np.array(periods)], np.float32)
        phases = ops.subtract(each, ops.multiply(ops.floor(ops.divide(each, lengths)), lengths))
        angles = ops.multiply(phases, steps)
        order, sines = [], count(len(features))
        for at, feature in enumerate(features):
            order.append(at)
            for sine in islice(sines, len(feature.periods)):
                order += [sine, sine + len(periods)]
        return picked(ops.concatenate([ticks, ops.sin(angles), ops.cos(angles)], axis=1), order), known


def _known(values: Array, rows: Array) -> Array:
    is_known = np.isfinite(values)
    return rows if is_known.all() else rows[is_known.take(rows)]


def _why_useless(values: Array, known: Array, rows: Array) -> str | None:
    if not len(known):
        return "empty"
    is_constant = all((some := values.take(each)).min() == some.max() for each in (known[:100], known))
    return "constant" if is_constant and len(known) == len(rows) else None


def _counts_rows(values: Array, thinning: float) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ..., but for the few rows that had no label, and those that a sample skips."""
    if len(values) < 20 or not 0 <= values[0] <= 1 + 20 * (thinning - 1):
        return False
    # Past 2^24, float32 cannot tell neighbours apart.
    rises = (np.diff(values) >= 1) | ((np.diff(values) == 0) & (values[1:] >= 2**24))
    return bool(values[-1] <= 1.2 * thinning * len(values) and rises.all() and not (values % 1).any())


def _periods(seconds: Array) -> tuple[int, ...]:
    """The cycles that the training rows go through. A place in a year seen only in part would mislead."""
    if not len(seconds):
        return ()
    span = (float(seconds.max()) - float(seconds.min())) / TICK_SECONDS
    ticks = np.floor(seconds[:: len(seconds) // 10_000 + 1] / TICK_SECONDS).astype(np.int64)
    least_spans = {_DAY: _DAY / 2, _WEEK: _WEEK, _YEAR: 0.8 * _YEAR}
    return tuple(period for period, least in least_spans.items() if span >= least and np.ptp(ticks % period))
