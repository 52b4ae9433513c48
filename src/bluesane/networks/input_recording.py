"""Records the moments of the inputs on which a user's function calls networks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray, IndexArray

type Scaling = tuple[FloatArray | None, FloatArray | None]  # the maps of inputs and of outputs


class InputRecorder(NamedTuple):
    """Network i adds to moments[rows[i], 3, input]. With `max_calls`, only each activator's first calls count."""

    moments: FloatArray
    max_calls: int | None = None
    rows: IndexArray | None = None  # by default, each network's own index

    def make_activator(self, batch: core.Batch, first: int, count: int, scaling: Scaling) -> core.Activator:
        if self.max_calls is None and (self.rows is None or count == 1):
            row = first if self.rows is None else self.rows[first]
            return core.Activator(batch, first, count, *scaling, self.moments[row : row + count])
        buffer = np.empty((count, *self.moments.shape[1:]))
        activator = core.Activator(batch, first, count, *scaling, buffer)
        return cast(core.Activator, _BufferedActivator(activator, buffer, self.select(slice(first, first + count))))

    def select(self, indices: int | slice | Sequence[int] | IndexArray) -> InputRecorder:
        """Return the recorder of the networks at `indices`."""
        rows = np.arange(len(self.moments)) if self.rows is None else self.rows
        return self._replace(rows=rows[indices].reshape(-1))


class _BufferedActivator:
    """Calls an activator that adds to `buffer`, and copies that to the `recorder`'s rows while its calls count."""

    def __init__(self, activator: core.Activator, buffer: FloatArray, recorder: InputRecorder) -> None:
        self.reset = activator.reset
        self._activator = activator
        self._buffer = buffer
        self._recorder = recorder
        self._remaining_calls = recorder.max_calls or math.inf

    def __call__(self, *arguments: Any, **keywords: Any) -> FloatArray:
        moments, _, rows = self._recorder
        self._buffer[:] = moments[rows]
        outputs = self._activator(*arguments, **keywords)
        if self._remaining_calls:
            self._remaining_calls -= 1
            moments[rows] = self._buffer
        return outputs
