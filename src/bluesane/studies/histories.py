"""The histories of a study's runs, from which its learning curves are drawn."""

import warnings
from array import array
from collections.abc import Iterator, Sequence
from itertools import batched, chain
from operator import itemgetter
from typing import NamedTuple

from bluesane.errors import BluesaneError
from bluesane.evolution.result import Generation
from bluesane.storage.study_rows import Row
from bluesane.storage.study_store import Manifest

CURVE_COLUMNS = ("evaluations", "fitness", "best", "hidden", "stress")
MAX_RECORDED_GENERATIONS = 1_000_000  # over all runs, which take at most 40 MB

RunHistory = tuple[Row, Sequence[Generation]]


class _PackedHistory(NamedTuple):
    row: Row
    columns: list[str]
    values: array[float]  # [generation, column], flattened


class RecordedHistories:
    """The columns that the curves need, in memory, for a study that has no output directory."""

    def __init__(self) -> None:
        self._runs: list[_PackedHistory] = []
        self._generation_count = 0

    def add_run(self, row: Row, history: Sequence[Generation]) -> None:
        self._generation_count += len(history)
        if self._generation_count > MAX_RECORDED_GENERATIONS:
            self._runs.clear()  # a curve of only the first runs would misrepresent the study
        elif history:
            columns = [name for name in CURVE_COLUMNS if all(name in generation for generation in history)]
            values = array("d", chain.from_iterable(map(itemgetter(*columns), history)))
            self._runs.append(_PackedHistory(row, columns, values))

    def __iter__(self) -> Iterator[RunHistory]:
        if self._generation_count > MAX_RECORDED_GENERATIONS:
            limit = f"{MAX_RECORDED_GENERATIONS:,} generations"
            warnings.warn(f"a study of over {limit} has learning curves only if it is saved with out=", stacklevel=2)
        for row, columns, values in self._runs:
            yield row, [dict(zip(columns, each, strict=True)) for each in batched(values, len(columns), strict=True)]


class SavedHistories:
    """Reads histories from the directories of `sources`, each of which is a manifest and its rows."""

    def __init__(self, sources: Sequence[tuple[Manifest, Sequence[Row]]]) -> None:
        self._sources = sources

    def __iter__(self) -> Iterator[RunHistory]:
        get_identity = itemgetter("algorithm", "seed", "evaluations", "fitness", "seconds")
        for manifest, rows in self._sources:
            saved = list(map(get_identity, manifest.iter_rows()))
            if saved[: len(rows)] != list(map(get_identity, rows)):
                raise BluesaneError(f"{manifest.path.parent} no longer holds this study's runs; load the study again")
            yield from ((rows[index], history) for index, history in manifest.iter_histories(rows))
