"""The `rng` argument of a simulator. Its methods are compiled as a user's helpers are, on both paths."""

from typing import Any, NamedTuple


def sample_uniform(state: Any, size: Any, template: Any) -> Any:
    """Return numbers in [0, 1), with the shape `size`, or else that of `template`. Each path has an implementation."""
    raise TypeError("rng exists only in compiled code")


def sample_normal(state: Any, size: Any, template: Any) -> Any:
    """Return standard normal numbers, with the shape that `sample_uniform` would have."""
    raise TypeError("rng exists only in compiled code")


def truncate_to_integers(values: Any) -> Any:
    """Convert a float or an array to int64."""
    raise TypeError("rng exists only in compiled code")


class EpisodeGenerator(NamedTuple):
    """A subset of `numpy.random.Generator`, with the same parameters and another stream."""

    state: Any

    def random(self, size: Any = None) -> Any:
        return sample_uniform(self.state, size, 0.0)

    def standard_normal(self, size: Any = None) -> Any:
        return sample_normal(self.state, size, 0.0)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * sample_normal(self.state, size, loc + scale)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * sample_uniform(self.state, size, high - low)

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        start = 0 if high is None else low
        count = low if high is None else high - low
        if count < 1:
            raise ValueError("rng.integers needs high to exceed low")
        return start + truncate_to_integers(count * sample_uniform(self.state, size, 0.0))


METHOD_NAMES = ("random", "standard_normal", "normal", "uniform", "integers")
