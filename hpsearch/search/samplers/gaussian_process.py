"""A small Gaussian process on the unit cube, in NumPy alone. Optuna's needs torch and SciPy."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array

_FIT_STEPS = 9
_LENGTH, _TREND, _NOISE = 0.5, 0.3, 0.02
"""The priors' medians."""
_UNKNOWN_QUANTILE = 0.7
"""Far from every trial it expects a poor value, which keeps the search out of the cube's corners."""
_EARLY_BIAS = 0.7
"""The variance of how the briefest training differs from a whole one, against that of the values."""
_ADDED_NOISES = (1e-6, 1e-4, 1e-2, 1)

_libraries = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """The workers have the cores. Threads that wait for one make small matrices many times slower."""
    limit: AbstractContextManager[Any] = _libraries().limit(limits=1, user_api="blas")
    return limit


class Guide(NamedTuple):
    """A guess at the standardised values. The process adds it in with a weight that it learns."""

    guess: Callable[[Array], Array]
    weight: float
    doubt: float
    """By how much the weight may be off."""


class GaussianProcess:
    """A Matérn 5/2 kernel with a length scale for each axis. On an axis of labels, any two are 1 apart.

    A value with some `earliness` is that of a training cut short, which differs by a smooth function too.
    """

    def __init__(
        self,
        points: Array,
        values: Array,
        is_label: Array,
        steps: int = _FIT_STEPS,
        *,
        fitted: Array | None = None,
        earliness: Array | None = None,
        guides: Sequence[Guide] = (),
    ) -> None:
        """With the `fitted` of a process on much the same values, it saves itself the fit."""
        self._is_label, self._guides = is_label, guides
        self._own = self._described(points)
        self._earliness = np.zeros(len(points)) if earliness is None else earliness
        self._bias = _EARLY_BIAS * self._earliness.any()
        poor = np.sort(values)[round(_UNKNOWN_QUANTILE * (len(values) - 1))]
        self._surprises = (values - poor) / (values.std() or 1) - self._own.expected
        self.fitted = self._fit(steps) if fitted is None else fitted
        self._lengths, (self._trend, self._variance, self._noise) = np.split(np.exp(self.fitted), [-3])
        self._condition()

    def believe(self, points: Array) -> None:
        """Take points that are still being evaluated as known, so that the next one lies elsewhere."""
        new = self._described(points)
        self._surprises = np.concatenate([self._surprises, self._kernel(new) @ self._weights])
        self._earliness = np.concatenate([self._earliness, np.zeros(len(points))])
        self._own = _Points(*map(np.concatenate, zip(self._own, new, strict=True)))
        self._condition()

    def predict(self, points: Array) -> tuple[Array, Array]:
        """In standardised values: the mean of a whole training, and the deviation of the briefest."""
        new = self._described(points)
        across = self._kernel(new)
        prior = self._variance + self._trend * (new.terms**2).sum(axis=1) + (new.guesses**2).sum(axis=1)
        known = (across * (1 + self._bias * self._earliness)) @ self._whitening.T
        variance = prior * (1 + self._bias) - (known**2).sum(axis=1)
        return new.expected + across @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def mean(self, points: Array) -> Array:
        """As `predict`, without the cost of the deviation."""
        new = self._described(points)
        return np.asarray(new.expected + self._kernel(new) @ self._weights)

    def left_out_errors(self) -> Array:
        """By how much it misses each standardised value, when it is given only the others."""
        errors: Array = self._weights / (self._whitening**2).sum(axis=0)
        return errors

    def log_expected_improvement(self, points: Array, daring: float) -> Array:
        """With the deviation taken to be `daring` times what it is."""
        mean, deviation = self.predict(points)
        deviation = daring * deviation
        z = (self._lowest - mean) / deviation
        near = np.maximum(z, -5)  # Further out the two terms cancel, and the tail falls as the density does.
        chance = np.fromiter(map(math.erfc, (-near / math.sqrt(2)).tolist()), float) / 2
        improvement = deviation * (near * chance + np.exp(-(near**2) / 2) / math.sqrt(2 * math.pi))
        logs: Array = np.log(improvement) - (z**2 - near**2) / 2
        return logs

    def _condition(self) -> None:
        kernel = self._kernel(self._own)
        self._whitening = _inverse_root(kernel * self._shared_bias(), self._noise)
        self._weights = self._whitening.T @ (self._whitening @ self._surprises)
        self._lowest = (self._own.expected + kernel @ self._weights).min()

    def _shared_bias(self) -> Array | float:
        return 1 + self._bias * np.outer(self._earliness, self._earliness) if self._bias else 1

    def _kernel(self, new: "_Points") -> Array:
        scale, own = math.sqrt(5) * ~self._is_label / self._lengths, self._own
        here, there = new.places * scale, own.places * scale
        squares = np.abs((here**2).sum(axis=1)[:, None] + (there**2).sum(axis=1) - 2 * here @ there.T)
        for axis in np.flatnonzero(self._is_label):
            squares += (new.places[:, axis, None] != own.places[:, axis]) * (5 / self._lengths[axis] ** 2)
        r = np.sqrt(squares)
        kernel: Array = (
            self._variance * (1 + r + squares / 3) * np.exp(-r) + self._trend * new.terms @ own.terms.T
        )
        return kernel + new.guesses @ own.guesses.T if self._guides else kernel

    def _described(self, points: Array) -> "_Points":
        centred = 2 * points[:, ~self._is_label] - 1
        squares = centred**2 - 1 / 3
        terms = np.column_stack([centred, squares / 2, squares.sum(axis=1)]) / math.sqrt(points.shape[1])
        guesses = np.reshape([each.guess(points) for each in self._guides], (-1, len(points))).T
        weights, doubts = [each.weight for each in self._guides], [each.doubt for each in self._guides]
        return _Points(points, terms, guesses * doubts, guesses @ weights)

    def _fit(self, steps: int) -> Array:
        points, terms, guesses, _ = self._own
        size, axes = points.shape
        gaps = (points[:, None] - points[None]).reshape(-1, axes)
        gaps, bias = np.where(self._is_label, gaps != 0, gaps**2), self._shared_bias()
        products, guided = terms @ terms.T * bias, guesses @ guesses.T * bias
        # Log-normal priors on the length scales, the variance and the noise. Distances grow with the axes.
        prior = np.log([*[_LENGTH * math.sqrt(axes)] * axes, _TREND, 1, _NOISE])
        spread = np.array([*[1] * axes, 1.5, 1, 2])

        def loss(logs: Array) -> tuple[float, Array]:
            """The negative log posterior of the kernel's settings, and its gradient."""
            (trend, variance, noise), weights = np.exp(logs[-3:]), np.exp(-2 * logs[:-3])
            r = np.sqrt(squares := (gaps @ (5 * weights)).reshape(size, size))
            decay = variance * bias * np.exp(-r)
            falling = (1 + r) * decay
            kernel = falling + squares * decay / 3
            root = _inverse_root(kernel + trend * products + guided, noise)
            inverse = root.T @ root
            solved = inverse @ self._surprises
            slope = (inverse - np.outer(solved, solved)) / 2
            by_length = (slope * falling).ravel() @ gaps * weights * 5 / 3
            by_size = trend * np.vdot(slope, products), np.vdot(slope, kernel), noise * slope.trace()
            unusual = (logs - prior) / spread
            total = self._surprises @ solved / 2 - np.log(root.diagonal()).sum() + unusual @ unusual / 2
            return total, np.array([*by_length, *by_size]) + unusual / spread

        return _minimise(loss, prior, 4 * spread, steps)


class _Points(NamedTuple):
    places: Array
    terms: Array
    """Of the trend: a slope and a curvature for each axis of numbers, and a curvature that all share."""
    guesses: Array
    """Each guide's, times the doubt about its weight."""
    expected: Array
    """Before any result."""


def _minimise(loss: Callable[[Array], tuple[float, Array]], start: Array, limit: Array, steps: int) -> Array:
    """BFGS, within `limit` of the start. A step that fails still teaches it, and shortens the next."""
    best, (lowest, slope), reach = start, loss(start), 1.0
    unit = np.eye(len(start))
    inverse_hessian = unit / 4
    for _ in range(steps):
        is_free = (np.abs(best - start) < limit - 1e-9) | ((best - start) * slope > 0)
        step = -inverse_hessian @ (slope * is_free) * is_free
        step = np.clip(best + step / max(1, np.abs(step).max() / reach), start - limit, start + limit) - best
        if abs(step @ slope) < 1e-3:
            break
        value, new_slope = loss(best + step)
        if (curvature := step @ (change := (new_slope - slope) * is_free)) > 0:
            turn = unit - np.outer(step, change) / curvature
            inverse_hessian = turn @ inverse_hessian @ turn.T + np.outer(step, step) / curvature
        reach = 2 if value < lowest else np.abs(step).max() / 2
        if value < lowest:
            best, lowest, slope = best + step, value, new_slope
    return best


def _inverse_root(kernel: Array, noise: float) -> Array:
    """The inverse of the covariance's Cholesky factor. It adds noise where rounding left it without one."""
    for added in _ADDED_NOISES:
        with suppress(np.linalg.LinAlgError):
            inverse = _inverted(np.linalg.cholesky(kernel + (noise + added) * np.eye(len(kernel))))
            if np.isfinite(inverse).all():  # OpenBLAS lets NaN through.
                return inverse
    raise RunError("The Gaussian process has no stable fit to these trials. Set study.sampler to tpe.")


def _inverted(lower: Array) -> Array:
    """A lower triangle, inverted in place by halves. NumPy's general inverse is several times slower."""
    if (half := len(lower) // 2) < 16:
        lower[:] = np.linalg.inv(lower)
    else:
        lower[half:, :half] = (
            -_inverted(lower[half:, half:]) @ lower[half:, :half] @ _inverted(lower[:half, :half])
        )
    return lower
