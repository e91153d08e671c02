"""A small Gaussian process on the unit cube, in NumPy alone. Optuna's needs torch and SciPy."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from hpsearch.base.errors import RunError
from hpsearch.base.objective import Array

_FIT_STEPS = 9
_LENGTH, _TREND, _NOISE = 0.4, 0.3, 0.02
"""The priors' medians."""
_UNKNOWN_QUANTILE = 0.9
"""Far from every trial it expects a poor value, which keeps the search out of the cube's corners."""
_ADDED_NOISES = (1e-6, 1e-4, 1e-2, 1)

_libraries = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """The workers have the cores. Threads that wait for one make small matrices many times slower."""
    limit: AbstractContextManager[Any] = _libraries().limit(limits=1, user_api="blas")
    return limit


class GaussianProcess:
    """A Matérn 5/2 kernel with a length scale for each axis. On an axis of labels, any two are 1 apart."""

    def __init__(self, points: Array, values: Array, is_label: Array, steps: int = _FIT_STEPS) -> None:
        self._is_label, self._points = is_label, points
        self._values = (values - np.quantile(values, _UNKNOWN_QUANTILE)) / (values.std() or 1)
        axes = points.shape[1]
        gaps = (points[:, None] - points[None]).reshape(-1, axes)
        self._gaps = np.where(is_label, gaps != 0, gaps**2)
        terms = self._terms(points)
        self._products = terms @ terms.T
        # Log-normal priors on the length scales, the variance and the noise. Distances grow with the axes.
        self._prior = np.log([*[_LENGTH * math.sqrt(axes)] * axes, _TREND, 1, _NOISE])
        self._spread = np.array([*[1] * axes, 1.5, 1, 2])
        fitted = _minimise(self._loss, self._prior, 4 * self._spread, steps)
        *lengths, self._trend, self._variance, self._noise = np.exp(fitted)
        self._lengths = np.array(lengths)
        self._condition()

    def believe(self, points: Array) -> None:
        """Take points that are still being evaluated as known, so that the next one lies elsewhere."""
        self._values = np.concatenate([self._values, self.predict(points)[0]])
        self._points = np.concatenate([self._points, points])
        self._condition()

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation, in standardised values."""
        across = self._kernel(points)
        prior = self._variance + self._trend * (self._terms(points) ** 2).sum(axis=1)
        variance = prior - ((across @ self._whitening.T) ** 2).sum(axis=1)
        return across @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def mean(self, points: Array) -> Array:
        """As `predict`, without the cost of the deviation."""
        return np.asarray(self._kernel(points) @ self._weights)

    def left_out_errors(self) -> Array:
        """By how much it misses each standardised value, when it is given only the others."""
        errors: Array = self._weights / (self._whitening**2).sum(axis=0)
        return errors

    def expected_improvement(self, points: Array) -> Array:
        mean, deviation = self.predict(points)
        z = (self._lowest - mean) / deviation
        chance = np.fromiter(map(math.erfc, (-z / math.sqrt(2)).tolist()), float) / 2
        improvement: Array = deviation * (z * chance + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        return improvement

    def _condition(self) -> None:
        kernel = self._kernel(self._points)
        self._whitening = _inverse_root(kernel, self._noise)
        self._weights = self._whitening.T @ (self._whitening @ self._values)
        self._lowest = (kernel @ self._weights).min()

    def _kernel(self, points: Array) -> Array:
        scale = math.sqrt(5) * ~self._is_label / self._lengths
        new, old = points * scale, self._points * scale
        squares = np.abs((new**2).sum(axis=1)[:, None] + (old**2).sum(axis=1) - 2 * new @ old.T)
        for axis in np.flatnonzero(self._is_label):
            squares += 5 * (points[:, axis, None] != self._points[:, axis]) / self._lengths[axis] ** 2
        r = np.sqrt(squares)
        trend = self._trend * self._terms(points) @ self._terms(self._points).T
        kernel: Array = self._variance * (1 + r + squares / 3) * np.exp(-r) + trend
        return kernel

    def _terms(self, points: Array) -> Array:
        """Of the trend: a slope and a curvature for each axis of numbers, and a curvature that all share."""
        centred = 2 * points[:, ~self._is_label] - 1
        squares = centred**2 - 1 / 3
        terms: Array = np.column_stack([centred, squares / 2, squares.sum(axis=1)])
        return terms / math.sqrt(points.shape[1])

    def _loss(self, logs: Array) -> tuple[float, Array]:
        """The negative log posterior of the kernel's settings, and its gradient."""
        size, (trend, variance, noise), weights = len(self._values), np.exp(logs[-3:]), np.exp(-2 * logs[:-3])
        r = np.sqrt(squares := (self._gaps @ (5 * weights)).reshape(size, size))
        decay = variance * np.exp(-r)
        falling = (1 + r) * decay
        kernel = falling + squares * decay / 3
        root = _inverse_root(kernel + trend * self._products, noise)
        inverse = root.T @ root
        solved = inverse @ self._values
        slope = (inverse - np.outer(solved, solved)) / 2
        by_length = (slope * falling).ravel() @ self._gaps * weights * 5 / 3
        by_size = trend * np.vdot(slope, self._products), np.vdot(slope, kernel), noise * slope.trace()
        surprise = (logs - self._prior) / self._spread
        loss = self._values @ solved / 2 - np.log(root.diagonal()).sum() + surprise @ surprise / 2
        return loss, np.array([*by_length, *by_size]) + surprise / self._spread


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
