import numpy as np

import bluesane as bs


class UndeclaredNoise(bs.Task):
    """Fitness depends on the seed, though `noisy` is false."""

    n_inputs = 1
    n_outputs = 1

    def measure(self, networks, seed, threads):
        outputs = np.array([networks.network(index)([1.0])[0] for index in range(len(networks))])
        return bs.Scores(-abs(outputs - 0.5) + 0.05 * (seed * 37 % 101 / 101))


task = UndeclaredNoise()
