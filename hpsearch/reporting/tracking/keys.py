"""Names and values made to fit MLflow's limits. Every process gives a name the same key."""

import hashlib
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from hpsearch.base.trial import Scalar

MAX_KEY, MAX_VALUE = 250, 6000
_DIGEST_LENGTH = 12
_ENDS_IN_DIGEST = re.compile(rf"-[0-9a-f]{{{_DIGEST_LENGTH}}}\Z")


def fit_key(name: str) -> str:
    """A name that MLflow takes stays as it is. Any other is repaired, and ends in a digest of itself."""
    is_legal = (
        re.fullmatch(rf"[\w.\- :/]{{1,{MAX_KEY}}}", name)
        and posixpath.normpath(name) == name
        and not name.startswith((".", "/"))
    )
    return name if is_legal and not _ENDS_IN_DIGEST.search(name) else _repaired(name, identity=name)


def _repaired(name: str, identity: object) -> str:
    stem = re.sub(r"[^\w.\- :]", "_", name).lstrip(".")[: MAX_KEY - _DIGEST_LENGTH - 1]
    return f"{stem}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:_DIGEST_LENGTH]}"


def fit_params(nested: Mapping[str, Any]) -> dict[str, str]:
    """Nested keys are joined by dots. Values that are not scalars are skipped, and long ones are cut."""
    scalars = dict(_scalars(nested, ()))
    uses = Counter(".".join(path) for path in scalars)
    fitted = {}
    for path, value in scalars.items():
        name = ".".join(path)
        key = _repaired(name, identity=path) if uses[name] > 1 and len(path) > 1 else fit_key(name)
        fitted[key] = str(value)[:MAX_VALUE]
    return fitted


def _scalars(nested: Mapping[Any, Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Scalar]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, (*above, str(key)))
        elif isinstance(value, Scalar):
            yield (*above, str(key)), value


def fit_metrics(values: Mapping[str, Any], time: float, step: int, prefix: str = "") -> list[dict[str, Any]]:
    """Finite numbers only: JSON has no others, and MLflow would store infinity as 1.8e308."""
    return [
        {"key": fit_key(prefix + name), "value": float(value), "timestamp": round(time * 1000), "step": step}
        for name, value in values.items()
        if isinstance(value, Real) and math.isfinite(value)
    ]
