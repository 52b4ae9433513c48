"""Validation and summaries of fitness values."""

import math
from typing import Any

import numpy as np

from bluesane._util._fitness_loops import is_bounded_vector
from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError

MAX_FITNESS = 1e300  # so that a sum of many stays finite


def validate_fitness(values: Any, count: int) -> FloatArray:
    """Return one float for each of `count` networks: finite, or minus infinity for one that failed."""
    if is_bounded_vector(values, count, MAX_FITNESS):
        return values
    if hasattr(values, "filled"):  # a masked array, whose mask np.asarray would drop
        values = values.astype(np.float64).filled(math.nan)
    try:
        fitness = np.asarray(values)
    except ValueError:
        raise BluesaneError("each fitness must be a single number") from None
    if fitness.shape != (count,):
        raise BluesaneError(f"expected one fitness for each of {count} networks, but got the shape {fitness.shape}")
    if fitness.dtype.kind not in "biuf":
        for index, value in enumerate(fitness.tolist()):
            if not hasattr(value, "__float__"):
                hint = "; does the fitness function return a value?" if value is None else ""
                raise BluesaneError(f"the fitness of network {index} is {value!r}, not a number{hint}")
    try:
        fitness = np.ascontiguousarray(fitness, np.float64)
    except OverflowError:
        raise BluesaneError(f"a fitness is too large; it must be within {MAX_FITNESS:g}") from None
    for index in np.flatnonzero(~(np.abs(fitness) <= MAX_FITNESS) & (fitness != -math.inf)).tolist():
        value = "NaN" if np.isnan(fitness[index]) else fitness[index]
        raise BluesaneError(
            f"the fitness of network {index} is {value}; it must be finite and within {MAX_FITNESS:g}, "
            "or minus infinity for a failure"
        )
    return fitness


def impute_failed_fitness(fitness: FloatArray) -> FloatArray:
    """Return finite values in the same order, on which arithmetic is safe: a failure ranks a little below the worst."""
    if is_bounded_vector(fitness, len(fitness), MAX_FITNESS):
        return fitness
    if fitness.min(initial=0) > -math.inf:
        return np.asarray(fitness, np.float64)
    scored = fitness[fitness > -math.inf]
    if not len(scored):
        return np.full(len(fitness), -MAX_FITNESS)
    worst = float(scored.min())
    gap = (float(scored.max()) - worst) or max(abs(worst), 1.0)
    return np.maximum(fitness, max(worst - gap, -MAX_FITNESS))


def to_finite_fitness(values: Any, count: int) -> FloatArray:
    """Return one finite float for each of `count` networks."""
    return impute_failed_fitness(validate_fitness(values, count))


def compute_mean_fitness(returns: FloatArray) -> FloatArray:
    """Return the mean of each row."""
    if returns.shape[1] == 1:
        return validate_fitness(returns.ravel(), len(returns))
    with np.errstate(all="ignore"):  # validate_fitness names the network instead
        return validate_fitness(np.add.reduce(returns, axis=1) / returns.shape[1], len(returns))


def compute_median(values: FloatArray) -> float:
    """Return the median. `numpy.median` would first import all of `numpy.ma`."""
    ordered: list[float] = sorted(values.tolist())
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def compute_ranks(values: FloatArray) -> FloatArray:
    """Return the rank of each of `values`, from 1. Tied values get their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") + 1) / 2


def compute_mean_and_error(returns: FloatArray | list[float]) -> tuple[float, float]:
    """Return the mean and its standard error, which is infinite if these returns cannot give it."""
    count = len(returns)
    mean = math.fsum(returns) / count if count else -math.inf
    if count < 2 or mean == -math.inf:
        return mean, math.inf
    return mean, math.dist(returns, [mean] * count) / math.sqrt(count * (count - 1))
