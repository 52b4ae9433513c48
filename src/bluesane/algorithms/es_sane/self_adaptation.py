"""Log-normal self-adaptation (Schwefel): each value has a step size, which mutates first and is inherited with it."""

import math
from collections.abc import Sequence

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.algorithms._loops.genes import add_mirrored_noise, mirror_noise, scale_steps

# Without selection the logarithm of a step is a random walk, which would end in zero or infinity.
MIN_STEP, MAX_STEP = 1e-9, 10.0


class SelfAdaptation:
    """Equation 1 of Rezaee's paper, with the usual learning rates. Arrays are [group, vector, value].

    `min_steps` has each group's minimum step size, and `ranges` has the minimum and maximum of its values.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        min_steps: Sequence[float],
        ranges: Sequence[tuple[float, float]],
        *,
        frozen: bool = False,
    ) -> None:
        self.rng = rng
        self.min_steps = min_steps
        self.ranges = ranges
        self.frozen = frozen

    def mutate(self, values: FloatArray, steps: FloatArray) -> None:
        """Mutate the step sizes, unless they are frozen, and then the values, both in place."""
        group_count, count, length = steps.shape
        # Drawing is most of the cost, so the later half of the vectors take the earlier half's draws, negated.
        shape = group_count, -(-count // 2)
        normals = self.rng.standard_normal((2, *shape, length))
        shared = self.rng.normal(0, 1 / math.sqrt(2 * length), shape)
        if not self.frozen:
            exponents = mirror_noise(normals[1], 1 / math.sqrt(2 * math.sqrt(length)), shared, count)
            scale_steps(steps, np.exp(exponents, out=exponents), self.min_steps, MAX_STEP)
        add_mirrored_noise(values, steps, normals[0], self.ranges)
