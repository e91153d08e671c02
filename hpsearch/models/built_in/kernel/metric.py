"""Learns a kernel's distance, smoothness and noise by gradient descent, on batches of nearby rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from hpsearch.base.objective import Array
from hpsearch.models.built_in.kernel.basis import Features

SOFTENING = 2e-4
"""Added to squared distances. At 0 their root would magnify rounding errors without bound."""
_LEAST_NOISE = 5e-4
_BATCH_ROWS, _CANDIDATES_PER_ROW = 384, 6
_MOST_MIXED = 256
"""Past so many coordinates, mixing them would cost more than the kernel."""


@dataclass(frozen=True)
class KernelSettings:
    criterion: str = "leave_one_out"
    steps: int = 40
    prior: float = 1.0
    mixing: float = 1.0
    smooth: bool = True
    units_per_row: float = 2.0


class Metric(NamedTuple):
    """All are unbounded, and start alike in every fold, so that those of several folds can be averaged."""

    log_scale: Array
    log_group_scales: Array
    log_feature_scales: Array
    mixing: Array
    """What each coordinate adds to each other one. Empty if they are not mixed."""
    smoothness_logit: Array
    log_noise: Array

    @property
    def smoothness(self) -> float:
        """From 0, the Laplace kernel, to 1, the Matérn kernel of order 3/2."""
        return float(expit(self.smoothness_logit))

    @property
    def noise(self) -> float:
        return float(np.exp(self.log_noise)) + _LEAST_NOISE

    def scales(self, features: Features) -> Array:
        logs = self.log_scale + self.log_group_scales[features.groups] + self.log_feature_scales
        return np.asarray(np.exp(logs), np.float32)

    def projection(self, features: Features, *, mixed: bool = True) -> Array:
        """[features, coordinates]"""
        matrix = np.zeros((len(features.axes), features.axes[-1] + 1), np.float32)
        matrix[np.arange(len(matrix)), features.axes] = self.scales(features)
        return self.mix(matrix) if mixed else matrix

    def mix(self, points: Array, *, backwards: bool = False) -> Array:
        mixing = (self.mixing.T if backwards else self.mixing).astype(np.float32)
        return points + points @ mixing if mixing.size else points


def distances(points: Array, centers: Array) -> Array:
    squares = points @ (-2 * centers.T)
    squares += np.square(points).sum(axis=1, keepdims=True)
    squares += np.square(centers).sum(axis=1) + SOFTENING
    return np.asarray(np.sqrt(np.maximum(squares, SOFTENING / 2, out=squares), out=squares))


def similarities(points: Array, centers: Array, smoothness: float) -> Array:
    """(1 + smoothness * distance) * exp(-distance), in blocks that stay in the processor's cache."""
    matrix = np.empty((len(points), len(centers)), points.dtype)
    for start in range(0, len(points), step := 256):
        apart, block = distances(points[start : start + step], centers), matrix[start : start + step]
        np.exp(np.negative(apart, out=block), out=block)
        apart *= smoothness
        apart += 1
        block *= apart
    return matrix


def learn_metric(
    features: Features, targets: Array, weights: Array, settings: KernelSettings, random: np.random.Generator
) -> Metric:
    """From the first rows of `features`, which have these centered targets. The optimizer is Adam."""
    groups, axes = features.groups.max() + 1, features.axes[-1] + 1
    mixed = axes if settings.mixing and axes <= _MOST_MIXED else 0
    zeros = np.zeros(groups), np.zeros(len(features.axes)), np.zeros((mixed, mixed))
    metric = Metric(
        np.log(0.5 / np.sqrt(groups)), *zeros, np.array(0.0 if settings.smooth else -9.0), np.array(-2.5)
    )
    rates = 0.15 * np.array([1, 1, 0.5, settings.mixing / np.sqrt(axes), 2 * settings.smooth, 1.5])
    size = min(_BATCH_ROWS, len(targets))
    # A batch stands for all the rows, against which a prior counts once.
    priors = np.array([0, 1, 5, 50, 0, 0]) * settings.prior * size / len(targets)
    means, squares = ([np.zeros_like(each) for each in metric] for _ in range(2))
    for step in range(1, settings.steps + 1):
        rows = _nearby_rows(features, metric, len(targets), size, random)
        gradients = gradient(metric, features, rows, targets[rows], weights[rows], settings.criterion)
        if gradients is None:
            metric = metric._replace(log_noise=metric.log_noise + 0.5)
            continue
        moved, fading = [], min(1, 2 * (1 - (step - 1) / settings.steps))
        for at, (value, slope) in enumerate(zip(metric, gradients, strict=True)):
            slope = slope + priors[at] * value
            means[at], squares[at] = 0.8 * means[at] + 0.2 * slope, 0.95 * squares[at] + 0.05 * slope**2
            direction = means[at] / (1 - 0.8**step) / (np.sqrt(squares[at] / (1 - 0.95**step)) + 1e-8)
            moved.append(value - fading * rates[at] * direction)
        metric = Metric(*moved)
    return metric


def gradient(
    metric: Metric, features: Features, rows: Array, targets: Array, weights: Array, criterion: str
) -> Metric | None:
    """Of twice the negative log marginal likelihood, or of rows / 2 * log(squared leave-one-out errors).

    None if the rows' kernel matrix is singular in float32, or there is nothing to explain.
    """
    values = features.values[rows] - features.values[rows].mean(axis=0)
    unmixed = values @ metric.projection(features, mixed=False)
    points, smoothness = metric.mix(unmixed), metric.smoothness
    apart = distances(points, points)
    decay = np.exp(-apart)
    matrix = decay * (1 + smoothness * apart)
    matrix.flat[:: len(rows) + 1] += metric.noise / weights
    factor, failed = lapack.spotrf(matrix.T, lower=1, overwrite_a=1)
    if failed or not targets.any():
        return None
    lower, failed = lapack.spotri(factor, lower=1, overwrite_c=1)
    if failed:
        return None
    inverse = lower + lower.T
    inverse.flat[:: len(rows) + 1] /= 2
    solved = inverse @ targets

    if criterion == "likelihood":  # with the best amplitude for these rows
        by_matrix = inverse - np.dot(solved, solved.T * (len(rows) / float(np.vdot(solved, targets))))
    else:
        diagonal = np.diag(inverse)[:, None]
        errors = solved / diagonal
        weighted = errors * weights[:, None]
        pulls = inverse @ (weighted / diagonal)
        by_matrix = (inverse * ((weighted * errors).sum(axis=1) / diagonal[:, 0])) @ inverse
        by_matrix -= np.dot(np.hstack([pulls, solved]), np.hstack([solved, pulls]).T / 2)
        by_matrix *= len(rows) / float(np.vdot(weighted, errors))

    by_noise = np.diag(by_matrix) @ (1 / weights)
    by_matrix *= decay
    springs = by_matrix * ((smoothness - 1) / apart - smoothness)
    np.fill_diagonal(springs, 0)
    by_points = 2 * (springs.sum(axis=1, keepdims=True) * points - springs @ points)
    by_unmixed = metric.mix(by_points, backwards=True)
    by_logs = (values * by_unmixed[:, features.axes]).sum(axis=0) * metric.scales(features)
    return Metric(
        log_scale=by_logs.sum(),
        log_group_scales=np.bincount(features.groups, by_logs),
        log_feature_scales=by_logs,
        mixing=unmixed.T @ by_points if metric.mixing.size else metric.mixing,
        smoothness_logit=np.vdot(by_matrix, apart) * smoothness * (1 - smoothness),
        log_noise=by_noise * np.exp(metric.log_noise),
    )


def _nearby_rows(
    features: Features, metric: Metric, count: int, size: int, random: np.random.Generator
) -> Array:
    """Rows drawn from all over a large table would be too far apart to show its fine structure."""
    if count <= 1.5 * size:
        return random.choice(count, size, replace=False)
    rows = random.choice(count, min(count, size * _CANDIDATES_PER_ROW), replace=False)
    points = features.values[rows] @ metric.projection(features)
    return np.asarray(rows[np.argpartition(np.square(points - points[0]).sum(axis=1), size - 1)[:size]])
