"""Trained weights and saved progress, as NumPy archives that hold no pickles. No TensorFlow."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.base.files import replacing_file
from hpsearch.base.objective import Array

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    """A trial at its best epoch."""

    epoch: int
    metrics: Mapping[str, float]
    weights: list[list[Array]]
    """For each fold, the network's weights."""
    predictions: Array
    """For `dataset.validation_rows()`."""

    def to_bytes(self) -> bytes:
        return pack({"epoch": self.epoch, "metrics": dict(self.metrics)}, [[self.predictions], *self.weights])

    @classmethod
    def from_bytes(cls, content: bytes) -> "Snapshot":
        facts, (predictions, *weights) = unpack(content)
        return cls(facts["epoch"], facts["metrics"], weights, predictions[0])


@dataclass(frozen=True)
class Retrained:
    snapshot: Snapshot | None
    """At the last epoch, or None if retraining did not get there."""
    history: dict[str, list[float]]
    problem: str | None = None
    seconds: float = 0.0


def write_if_possible(path: Path, content: bytes) -> None:
    """Whole or not at all. A checkpoint only saves time, so a full disk must not stop the search."""
    with suppress(OSError), replacing_file(path) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)


def pack(facts: Mapping[str, Any], groups: list[list[Array]]) -> bytes:
    header = {"format_version": FORMAT_VERSION, "facts": facts, "lengths": [len(group) for group in groups]}
    buffer = io.BytesIO()
    np.savez(buffer, *(array for group in groups for array in group), header=json.dumps(header))
    return buffer.getvalue()


def unpack(content: bytes) -> tuple[dict[str, Any], list[list[Array]]]:
    """Raises ValueError for anything that this version did not write whole."""
    try:
        with np.load(io.BytesIO(content)) as archive:
            header = json.loads(archive["header"].item())
            arrays = iter([archive[f"arr_{index}"] for index in range(sum(header["lengths"]))])
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise ValueError(f"unreadable archive: {error}") from error
    if header["format_version"] != FORMAT_VERSION:
        raise ValueError(f"archive of format version {header['format_version']}")
    return header["facts"], [[next(arrays) for _ in range(length)] for length in header["lengths"]]
