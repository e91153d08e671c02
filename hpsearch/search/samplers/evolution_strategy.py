"""The state of CMA-ES in the unit cube, after Hansen's "The CMA Evolution Strategy: A Tutorial" (2016).

With several workers a point may have been drawn generations ago, or not from this distribution at all.
So a step that is too long to be its own is shortened before it counts.
"""

import math

import numpy as np

from hpsearch.base.objective import Array


class EvolutionStrategy:
    def __init__(self, mean: Array, sigma: float, population: int | None) -> None:
        n = len(mean)
        self.mean, self.sigma, self.generation = mean, sigma, 0
        self.population = population or 4 + int(3 * math.log(n))
        self._covariance, self._axes, self._scales = np.eye(n), np.eye(n), np.ones(n)
        self._sigma_path, self._path = np.zeros(n), np.zeros(n)
        weights = math.log((self.population + 1) / 2) - np.log(np.arange(1, self.population + 1))
        good, bad = weights.clip(min=0), weights.clip(max=0)
        self._mu = mu = good.sum() ** 2 / (good**2).sum()
        self._c_sigma, self._c_path = (mu + 2) / (n + mu + 5), (4 + mu / n) / (n + 4 + 2 * mu / n)
        self._damping = 1 + 2 * max(0, math.sqrt((mu - 1) / (n + 1)) - 1) + self._c_sigma
        self._c_one = c_one = 2 / ((n + 1.3) ** 2 + mu)
        self._c_mu = c_mu = min(1 - c_one - 1e-8, 2 * (mu - 1.75 + 1 / mu) / ((n + 2) ** 2 + mu))
        mu_bad = bad.sum() ** 2 / (bad**2).sum()
        negative = min(1 + c_one / c_mu, 1 + 2 * mu_bad / (mu + 2), (1 - c_one - c_mu) / (n * c_mu))
        self._weights = good / good.sum() - negative * bad / bad.sum()

    @property
    def has_converged(self) -> bool:
        return bool(self.sigma * self._scales.max() < 1e-9 or self._scales.max() > 1e7 * self._scales.min())

    def point(self, normal: Array) -> Array:
        """The one that a standard normal vector stands for. It may lie outside the cube."""
        point: Array = self.mean + self.sigma * self._axes @ (self._scales * (self._axes.T @ normal))
        return point

    def update(self, points: Array) -> None:
        """With a population's points, from the best."""
        n, weights, self.generation = len(self.mean), self._weights, self.generation + 1
        steps = (points - self.mean) / self.sigma
        normals = (steps @ self._axes / self._scales) @ self._axes.T
        lengths = np.linalg.norm(normals, axis=1).clip(min=1e-12)
        shortening = np.minimum(1, (math.sqrt(n) + 2 * n / (n + 2)) / lengths)[:, None]
        steps, normals, good = steps * shortening, normals * shortening, weights.clip(min=0)
        self.mean = self.mean + self.sigma * good @ steps

        self._sigma_path = self._followed(self._sigma_path, self._c_sigma, good @ normals)
        pace = np.linalg.norm(self._sigma_path) / (math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)))
        self.sigma *= math.exp(min(1, self._c_sigma / self._damping * (pace - 1)))
        is_steady = pace / math.sqrt(1 - (1 - self._c_sigma) ** (2 * self.generation)) < 1.4 + 2 / (n + 1)
        self._path = self._followed(self._path, self._c_path, is_steady * good @ steps)

        active = np.where(weights < 0, weights * n / (lengths * shortening[:, 0]) ** 2, weights)
        stalled = (not is_steady) * self._c_path * (2 - self._c_path)
        self._covariance *= 1 + self._c_one * (stalled - 1) - self._c_mu * weights.sum()
        self._covariance += (
            self._c_one * np.outer(self._path, self._path) + self._c_mu * (steps.T * active) @ steps
        )
        variances, self._axes = np.linalg.eigh(self._covariance)
        self._scales = np.sqrt(variances.clip(min=1e-30))
        self.sigma = min(self.sigma, 1 / self._scales.max())

    def _followed(self, path: Array, rate: float, step: Array) -> Array:
        return (1 - rate) * path + math.sqrt(rate * (2 - rate) * self._mu) * step
