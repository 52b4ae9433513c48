"""CMA-ES on plain vectors. The tests check its update against the cmaes library's."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import Checkpointable
from bluesane.algorithms._loops import linalg

MAX_CONDITION = 1e14  # of the covariance
MAX_ORTHOGONAL = 64  # pairs in a generation; the cost grows with their square


class StrategyParameters(NamedTuple):
    weights: FloatArray  # of the better half, by rank
    rates: tuple[float, ...]  # of every sample in the covariance, by rank; those of the worse half are negative
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float
    chi: float  # the expected length of a standard normal vector


@lru_cache(maxsize=256)
def compute_parameters(n: int, sample_count: int, diagonal: bool) -> StrategyParameters:
    """Return the default CMA-ES parameters for `n` dimensions and `sample_count` samples."""
    raw = math.log((sample_count + 1) / 2) - np.log(np.arange(1, sample_count + 1))
    good, bad = raw[: sample_count // 2], raw[sample_count // 2 :]
    mu_eff, mu_eff_negative = (float(part.sum() ** 2 / np.square(part).sum()) for part in (good, bad))
    rate_factor = (n + 2) / 3 if diagonal else 1.0  # n variances are learnt sooner than a matrix
    c_1 = rate_factor * 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1 - 1e-8, rate_factor * 2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
    negative = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_negative / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    return StrategyParameters(
        weights=good / good.sum(),
        rates=tuple((c_mu * np.concatenate([good / good.sum(), -negative * bad / bad.sum()])).tolist()),
        mu_eff=mu_eff,
        c_sigma=c_sigma,
        d_sigma=1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma,
        c_c=(4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n),
        c_1=c_1,
        c_mu=c_mu,
        chi=math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)),
    )


def sample_mirrored_normals(rng: np.random.Generator, sample_count: int, n: int) -> FloatArray:
    """Return standard normal vectors in opposite pairs, of which up to `n` are mutually orthogonal."""
    half = rng.standard_normal(((sample_count + 1) // 2, n))
    # They are shuffled, or ties in fitness would favour one of each pair, and so lengthen the step.
    return linalg.mirror_rows(rng, half, sample_count, min(len(half), n, MAX_ORTHOGONAL))


class SearchDistribution(Checkpointable):
    """A normal distribution, N(mean, sigma^2 covariance), that learns from ranked samples.

    Above `full_limit` dimensions only the covariance's diagonal is kept, as a vector.
    """

    saved = ("mean", "sigma", "covariance", "root", "sigma_path", "path", "updates")
    mean: FloatArray
    sigma: float
    covariance: FloatArray
    root: FloatArray  # root.T @ root is the covariance
    sigma_path: FloatArray
    path: FloatArray
    updates: int

    def __init__(self, mean: FloatArray, sigma: float, full_limit: int, variances: FloatArray | None = None) -> None:
        self.full_limit, self.sigma = full_limit, sigma
        self._initialize(mean, np.ones(len(mean)) if variances is None else variances)

    @property
    def diagonal(self) -> bool:
        return self.covariance.ndim == 1

    @property
    def variances(self) -> FloatArray:
        return self.covariance if self.covariance.ndim == 1 else self.covariance.diagonal()

    @property
    def spread(self) -> float:
        """The root mean square of the coordinates' standard deviations."""
        return self.sigma * math.sqrt(sum(self.variances.tolist()) / len(self.mean))

    def transform_normals(self, normals: FloatArray) -> FloatArray:
        """Map standard normal vectors to samples of this distribution."""
        return linalg.transform_rows(normals, _as_matrix(self.root), self.sigma, self.mean)

    def update(self, normals: FloatArray, *, mirrored: bool = False) -> None:
        """Learn from the normal vectors of a generation's samples, the best first."""
        sample_count, n = normals.shape
        is_diagonal = self.diagonal
        parameters = compute_parameters(n, sample_count, is_diagonal)
        weights, rates, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu, chi = parameters
        mu = len(weights)
        # The last row is the mean's step: first in the coordinates of the normals, and then in those of the weights.
        normals, squares = linalg.append_weighted_sum(normals, weights)
        steps = linalg.transform_rows(normals, _as_matrix(self.root))
        step = steps[-1]
        self.updates += 1
        self.mean = self.mean.copy()
        linalg.accumulate(self.mean, 1, step, self.sigma)

        # Opposite samples cancel, so without this the step size would shrink even under random selection.
        uncancelled = 1 - (mu_eff - 1) / (sample_count - 1) if mirrored else 1
        path_rate = math.sqrt(c_sigma * (2 - c_sigma) * mu_eff / uncancelled)
        length = linalg.accumulate(self.sigma_path, 1 - c_sigma, normals[-1], path_rate) / chi
        self.sigma *= math.exp(min(1.0, c_sigma / d_sigma * (length - 1)))

        h_sigma = length / math.sqrt(1 - (1 - c_sigma) ** (2 * (self.updates + 1))) < 1.4 + 2 / (n + 1)
        linalg.accumulate(self.path, 1 - c_c, step, h_sigma * math.sqrt(c_c * (2 - c_c) * mu_eff))
        # The samples and then the path update the covariance. The worse samples are rescaled to the expected length.
        steps[-1] = self.path
        decay = 1 + c_1 * (not h_sigma) * c_c * (2 - c_c) - c_1 - sum(rates)
        worse_rates = [rates[rank] * n / (squares[rank] + 1e-8) for rank in range(mu, sample_count)]
        linalg.add_outer_products(_as_matrix(self.covariance), decay, steps, [*rates[:mu], *worse_rates, c_1])
        # A large matrix changes slowly, and factorizing it periodically keeps a sample's cost at n^2.
        if is_diagonal or self.updates % max(1, int(0.5 / (n * (c_1 + c_mu)))) == 0:
            self._factorize()

    def rearrange(self, sources: IndexArray, mean: FloatArray) -> None:
        """Change coordinates. `sources` gives each new coordinate's old index, or -1 if it has none."""
        is_old = sources >= 0
        covariance = np.where(is_old, self.variances[sources], self.variances.mean())
        if not self.diagonal and len(sources) <= self.full_limit:
            covariance = np.diag(covariance)
            covariance[np.ix_(is_old, is_old)] = self.covariance[np.ix_(sources[is_old], sources[is_old])]
        self._initialize(mean, covariance)

    def _initialize(self, mean: FloatArray, covariance: FloatArray) -> None:
        self.mean, self.updates = mean, 0
        self.sigma_path, self.path = np.zeros(len(mean)), np.zeros(len(mean))
        self.covariance = np.diag(covariance) if covariance.ndim == 1 and len(mean) <= self.full_limit else covariance
        self._factorize()

    def _factorize(self) -> None:
        largest = max(self.variances.tolist())
        if not 1e-20 < largest < 1e20:  # move the scale into sigma before either drifts out of range
            self.covariance = self.covariance / largest
            self.sigma *= math.sqrt(largest)
            self.path = self.path / math.sqrt(largest)
            largest = 1.0
        min_variance = ridge = largest / MAX_CONDITION
        if self.diagonal:
            self.covariance = np.maximum(self.covariance, min_variance)
            self.root = np.sqrt(self.covariance)
            return
        while (root := linalg.factorize(self.covariance, min_variance)) is None:
            if not math.isfinite(ridge := 10 * ridge):
                raise ValueError("the covariance is not finite")
            self.covariance = self.covariance + ridge * np.eye(len(self.mean))
        self.root = root


def _as_matrix(array: FloatArray) -> FloatArray:
    """The loops take a diagonal as a matrix of one row."""
    return array if array.ndim == 2 else array[None]
