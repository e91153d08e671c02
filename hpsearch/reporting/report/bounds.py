"""Whether the best trials press against an end of a range, and which range to try next."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal

from hpsearch.base.listener import TrialRecord
from hpsearch.config.dimensions import Dimension, Range
from hpsearch.config.free_space import FreeSpace
from hpsearch.config.search_space import SearchSpace

FEWEST_COMPLETED = 6
_AT, _NEAR = 0.2, 0.3
"""Distances from a bound, as shares of the range."""

Side = Literal["lower", "upper"]


@dataclass(frozen=True)
class Bound:
    name: str
    range: Range
    values: list[float]
    """Those of the best trials, the very best's first."""
    side: Side | None
    proposal: Range | None = None
    """None if nothing presses, or if no wider range is known to be allowed."""
    has_known_limits: bool = False
    """Only the user knows which values their own code allows."""

    def position(self, value: float) -> float:
        low, high, at = (_scaled(self.range, each) for each in (self.range.min, self.range.max, value))
        return min(1.0, max(0.0, (at - low) / (high - low))) if high > low else 0.5


def best_few(ranked: Sequence[TrialRecord]) -> Sequence[TrialRecord]:
    return ranked[: min(10, max(3, len(ranked) // 4))]


def check_bounds(
    ranked: Sequence[TrialRecord], dimensions: Mapping[str, Dimension], space: SearchSpace
) -> list[Bound]:
    """A bound presses when the best trial lies at it, and two thirds of the best few lie near it."""
    if len(ranked) < FEWEST_COMPLETED:
        return []
    top, own = best_few(ranked), space.dimensions()
    bounds: dict[str, Bound] = {}
    for name, dimension in dimensions.items():
        if not isinstance(dimension, Range) or name not in top[0].params:
            continue
        if name == "epochs" and any(trial.epoch_cap for trial in top):
            continue  # Not the range but `max_teraflops` decided how long these trained.
        values = [float(x) for trial in top if isinstance(x := trial.params.get(name), int | float)]
        bound = Bound(name, dimension, values, None, None, name in own and not isinstance(space, FreeSpace))
        distances: dict[Side, list[float]] = {
            "lower": [bound.position(value) for value in values],
            "upper": [1 - bound.position(value) for value in values],
        }
        for side, own_distances in distances.items():
            near = sum(distance <= _NEAR for distance in own_distances)
            if own_distances[0] <= _AT and near >= max(3, 2 * len(values) / 3):
                wider = _wider(dimension, side)
                legal = (each for each in wider if name not in own or _is_legal(space, name, each))
                bound = replace(bound, side=side, proposal=next(legal, None))
        bounds[name] = bound
    return sorted(bounds.values(), key=lambda bound: (bound.proposal is None, bound.side is None))


def next_space(space: SearchSpace, bounds: Sequence[Bound]) -> dict[str, Any]:
    """The keys of `space` that change, each written whole, so that they can replace the old ones."""
    written = space.model_dump(mode="json")
    changed: dict[tuple[str, ...], Range] = {}
    for bound in bounds:
        if bound.proposal and bound.name in space.dimensions():
            path = _path(bound.name, written)
            # All layers share one range of units, which two of them may push in opposite ways.
            earlier = changed.get(path, bound.proposal)
            changed[path] = replace(
                earlier, min=min(earlier.min, bound.proposal.min), max=max(earlier.max, bound.proposal.max)
            )
    for path, proposal in changed.items():
        written = _with(written, path, proposal)
    return {path[0]: written[path[0]] for path in changed}


def _scaled(dimension: Range, value: float) -> float:
    return math.log(max(value, 1e-300)) if dimension.log else value


def _wider(old: Range, side: Side) -> Iterator[Range]:
    """Ranges that reach past the bound, the boldest first. They keep the old one, and so its trials."""
    span = _scaled(old, old.max) - _scaled(old, old.min)
    end, sign = (old.max, 1) if side == "upper" else (old.min, -1)
    for share in (0.5, 0.25, 0.1, 0.03):
        if old.log:
            new = end * min(math.exp(share * span), 10) ** sign
        else:
            new = end + sign * share * span
            new = max(new, 0) if old.min >= 0 else new
        if step := old.step or old.is_integer:
            new = round(end + sign * step * math.ceil(abs(new - end) / step), 10)
        else:
            new = next(
                (
                    short
                    for digits in range(2, 9)
                    if abs((short := float(f"{new:.{digits}g}")) - new) <= abs(new - end) / 4
                ),
                new,
            )
        new = round(new) if old.is_integer else float(new)
        if new != end and (new > 0 or not old.log):
            yield replace(old, max=new) if side == "upper" else replace(old, min=new)


def _path(name: str, written: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that lead to a parameter. A name or a choice may itself hold dots."""
    if name in written:
        return (name,)
    if re.fullmatch(r"layers|width|units_\d+", name):
        return "hidden_units", name.partition("_")[0]
    key = max((key for key in written if name.startswith(f"{key}.")), key=len)
    return key, *_path(name.removeprefix(f"{key}."), written[key])


def _with(written: Mapping[str, Any], path: tuple[str, ...], proposal: Range) -> dict[str, Any]:
    inner = changed = deepcopy(dict(written))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = proposal.as_written()
    return changed


def _is_legal(space: SearchSpace, name: str, proposal: Range) -> bool:
    path = _path(name, written := space.model_dump(mode="json"))
    try:
        type(space).model_validate({path[0]: _with(written, path, proposal)[path[0]]})
    except ValueError:
        return False
    return True
