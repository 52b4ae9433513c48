"""A batch that records which of its weight arrays user code reads, and the inputs on which it calls them."""

from collections.abc import Sequence
from typing import Any, Self

from bluesane._backend import core
from bluesane._util.arrays import IndexArray
from bluesane.networks.batch import Network, Networks
from bluesane.networks.input_recording import InputRecorder
from bluesane.networks.scaling import Maps

HIDDEN_LAYER = frozenset({"input_weights", "output_weights", "bias", "recurrent_weights", "rows"})
DIRECT_LINKS = frozenset({"direct_weights", "vectors"})
CASCADE = frozenset({"cascade_weights", "vectors"})
_TRACKED_ARRAYS = HIDDEN_LAYER | DIRECT_LINKS | CASCADE


class AccessTrackedNetworks(Networks):
    """`accessed_arrays` records which weight arrays are read. With `maps`, calls work in the user's units.

    With a `recorder`, calls add their inputs to its moments.
    """

    __slots__ = ("accessed_arrays", "maps", "recorder")
    maps: Maps | None
    accessed_arrays: set[str]
    recorder: InputRecorder | None

    @classmethod
    def from_networks(cls, networks: Networks, maps: Maps | None = None, recorder: InputRecorder | None = None) -> Self:
        tracked = cls._from_owned(networks.form, networks.neurons, networks.teams, networks.direct_rows)
        tracked.recorder = recorder
        tracked.maps = maps
        tracked.accessed_arrays = networks.accessed_arrays if isinstance(networks, AccessTrackedNetworks) else set()
        return tracked

    @property
    def has_ignored_direct_links(self) -> bool:
        """Whether user code read the hidden layer's weights, but not those of the direct links or the cascade."""
        accessed = self.accessed_arrays
        has_ignored = not accessed & DIRECT_LINKS or (self.form.cascade and not accessed & CASCADE)
        return bool(accessed & HIDDEN_LAYER) and has_ignored

    def __getattribute__(self, name: str) -> Any:
        if name in _TRACKED_ARRAYS:
            self.accessed_arrays.add(name)
        return super().__getattribute__(name)

    def __getitem__(self, indices: int | slice | Sequence[int] | IndexArray) -> Self:
        subset = super().__getitem__(indices)
        subset.maps, subset.accessed_arrays = self.maps, self.accessed_arrays
        subset.recorder = self.recorder and self.recorder.select(indices)
        return subset

    def __reduce__(self) -> tuple[Any, ...]:
        untracked = Networks.from_teams(self.form, self.neurons, self.teams, self.direct_rows)
        return self.from_networks, (untracked, self.maps)

    def _make_activator(self, first: int, count: int) -> Network:
        scaling = self.maps[:2] if self.maps else (None, None)
        if self.recorder is None:
            return core.Activator(self.batch, first, count, *scaling)
        return self.recorder.make_activator(self.batch, first, count, scaling)
