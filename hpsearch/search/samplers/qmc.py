"""Quasi-random draws. Optuna's QMC sampler covers only the parameters that its first trial had."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.base.trial import Scalar
from hpsearch.config.dimensions import Dimension, Suggest
from hpsearch.config.study import Method
from hpsearch.search.samplers.base import Sampler
from hpsearch.storage.observation import Observation

_MOST_AXES = 64
"""Parameters past these are drawn at random."""
_BITS = 30


class QmcOptions(Method):
    qmc_type: Literal["sobol", "halton"] = "sobol"
    """The sequence."""
    scramble: bool = True
    """Whether the seed scrambles the sequence."""


class Qmc(Sampler):
    Options = QmcOptions
    options: QmcOptions

    def is_ready(self) -> bool:
        return bool(self.dimensions) or self.defined_by_run

    def propose(
        self, number: int, seed: int, trials: Sequence[Observation], dimensions: Mapping[str, Dimension]
    ) -> Suggest:
        point = self._sequence(number).tolist()

        def suggest(name: str, dimension: Dimension) -> Scalar:
            self.dimensions.setdefault(name, dimension)
            if (axis := list(self.dimensions).index(name)) < len(point):
                return dimension.at_quantile(point[axis])
            return dimension.at_quantile(
                np.random.default_rng([seed, number, zlib.crc32(name.encode())]).random()
            )

        return suggest

    @cached_property
    def _sequence(self) -> Callable[[int], Array]:
        sequence = sobol if self.options.qmc_type == "sobol" else halton
        axes = _MOST_AXES if self.defined_by_run else min(len(self.dimensions), _MOST_AXES)
        return sequence(axes, np.random.default_rng(self.seed) if self.options.scramble else None)


def sobol(axes: int, random: np.random.Generator | None) -> Callable[[int], Array]:
    """From a point's number to the point. Each axis multiplies the number's bits by a matrix, modulo 2."""
    places, rows = np.arange(_BITS), [[1] * _BITS]
    lines = Path(__file__).with_name("sobol.txt").read_text("utf-8").splitlines()
    for line in [each for each in lines if not each.startswith("#")][: axes - 1]:
        polynomial, *row = map(int, line.split())
        degree = len(row)
        while len(row) < _BITS:
            terms = [row[-back] << back for back in range(1, degree + 1) if polynomial >> (degree - back) & 1]
            row.append(np.bitwise_xor.reduce([row[-degree], *terms]))
        rows.append(row)
    matrices = (np.array(rows)[:, None] << places[:, None] >> places) & 1
    shift: Array = np.zeros((axes, _BITS))
    if random:  # A random shift, and a random mix of each digit with those before it (Matoušek, 1998).
        shift = random.integers(2, size=shift.shape, dtype=np.uint32)[:, ::-1]
        matrices += np.tril(random.integers(2, size=matrices.shape, dtype=np.uint32), -1) @ matrices
    return lambda number: (
        (matrices @ ((number ^ number >> 1) >> places & 1) + shift) % 2 @ 0.5 ** (places + 1)
    )


def halton(axes: int, random: np.random.Generator | None) -> Callable[[int], Array]:
    """Each axis writes the number backwards in a prime base. Scrambling permutes each place's digits."""
    primes = [base for base in range(2, 5 * _MOST_AXES) if all(base % each for each in range(2, base))][:axes]
    tables = [np.tile(np.arange(base), (math.ceil(54 / math.log2(base)) - 1, 1)) for base in primes]
    tables = [random.permuted(table, axis=1) if random else table for table in tables]

    def along(base: int, table: Array, number: int) -> float:
        powers = base ** np.arange(len(table))
        return float(table[np.arange(len(table)), number // powers % base] @ (1 / powers / base))

    return lambda number: np.array([along(*each, number) for each in zip(primes, tables, strict=True)])
