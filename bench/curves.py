"""Two small tasks on which the hidden size matters."""

import itertools

import numpy as np

import bluesane as bs


class Curve(bs.Task):
    """Fitness is the negated mean squared error of tanh networks with a bias, at the points of a grid."""

    n_outputs, goal = 1, -0.005

    def __init__(self, function, ticks, n_inputs):
        points = np.array(list(itertools.product(ticks, repeat=n_inputs)), np.float32).T
        vars(self).update(function=function, ticks=ticks, n_inputs=n_inputs, points=points, targets=function(*points))

    def measure(self, networks, seed, threads):
        rows = networks.rows.astype(np.float32)
        hidden = np.tanh(rows[..., :-2] @ self.points + rows[..., -2:-1])
        outputs = np.tanh(rows[:, None, :, -1] @ hidden)[:, 0]
        return bs.Scores(-np.square(outputs - self.targets).mean(axis=1))

    def new_situation(self):
        """Return the same curve at the midpoints of the grid."""
        return Curve(self.function, (self.ticks[1:] + self.ticks[:-1]) / 2, self.n_inputs)


CURVES = {
    "sine": Curve(lambda x: 0.7 * np.sin(2.5 * x), np.linspace(-2, 2, 21), 1),
    "saddle": Curve(lambda x, y: 0.7 * x * y, np.linspace(-1, 1, 5), 2),
}
