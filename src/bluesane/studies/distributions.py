"""The distribution functions that the statistics need. Importing SciPy's would take as long as a small study."""

import math
from functools import cache

import numpy as np

from bluesane._util.arrays import FloatArray

ALPHA = 0.05
NORMAL_CRITICAL_VALUE = 1.959963984540054  # the quantile at 1 - ALPHA / 2
MIN_ASYMPTOTIC_DEGREES = 500  # from which the expansion of Student's quantile has a relative error below 1e-13
ANGLE_TOLERANCE = 1e-11  # of Newton's last step, whose own error is about its square


def compute_normal_cdf(value: float) -> float:
    """Return the probability that a standard normal variable is below `value`."""
    return math.erfc(-value / math.sqrt(2)) / 2


def compute_logistic(values: FloatArray) -> FloatArray:
    """Return 1 / (1 + exp(-values)), without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def compute_log_binomial(total: int, chosen: int) -> float:
    """Return the logarithm of the number of subsets of `chosen` items among `total`."""
    return math.lgamma(total + 1) - math.lgamma(total - chosen + 1) - math.lgamma(chosen + 1)


@cache
def compute_t_critical_value(degrees_of_freedom: int) -> float:
    """Return the quantile of Student's distribution at 1 - ALPHA / 2."""
    if degrees_of_freedom >= MIN_ASYMPTOTIC_DEGREES:
        return _expand_t_critical_value(degrees_of_freedom)
    # With t = scale * tan(angle), the angle's density is proportional to a power of its cosine. The integral is
    # concave, so Newton's method converges monotonically from the normal quantile, which is too small.
    scale = math.sqrt(degrees_of_freedom)
    power = degrees_of_freedom - 1
    target = (1 - ALPHA) * _integrate_cosine_power(power, math.pi / 2)
    angle = math.atan(NORMAL_CRITICAL_VALUE / scale)
    step = math.inf
    while step > ANGLE_TOLERANCE:
        step = (target - _integrate_cosine_power(power, angle)) / math.cos(angle) ** power
        angle += step
    return scale * math.tan(angle)


def _integrate_cosine_power(power: int, angle: float) -> float:
    """Return the integral of cos(x) ** power from 0 to `angle`, by the reduction formula."""
    sine, cosine = math.sin(angle), math.cos(angle)
    integral = sine if power % 2 else angle
    for exponent in range(2 + power % 2, power + 1, 2):
        integral = (cosine ** (exponent - 1) * sine + (exponent - 1) * integral) / exponent
    return integral


def _expand_t_critical_value(degrees_of_freedom: int) -> float:
    """Return the Cornish-Fisher expansion of Student's quantile, to the fourth power of 1 / degrees_of_freedom."""
    z = NORMAL_CRITICAL_VALUE
    coefficients = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(coefficient / degrees_of_freedom**order for order, coefficient in enumerate(coefficients))
