"""The approximate power of a rank test to detect a large effect."""

import math

from bluesane.studies.distributions import compute_normal_cdf
from bluesane.studies.statistics import ALPHA

LARGE_EFFECT = 0.714  # Vargha and Delaney's A for normal samples whose means differ by 0.8 standard deviations


def has_low_power(first_count: int, second_count: int, test_count: int) -> bool:
    """Return whether samples of these sizes miss a large effect more often than not, among `test_count` tests.

    The power is one half where the expected z statistic (Noether's approximation) is just significant.
    """
    z = (LARGE_EFFECT - 0.5) * math.sqrt(12 * first_count * second_count / (first_count + second_count + 1))
    return 2 * compute_normal_cdf(-z) * test_count > ALPHA
