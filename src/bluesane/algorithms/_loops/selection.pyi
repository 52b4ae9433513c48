import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray

def sample_representatives(
    rng: np.random.Generator, members: IndexArray, label_count: int
) -> tuple[list[int], IndexArray]: ...
def summarize_species(
    members: IndexArray, fitness: FloatArray, count: int
) -> tuple[list[int], list[float], list[float]]: ...
def sample_parents(
    rng: np.random.Generator,
    ranked: IndexArray,
    members: IndexArray,
    quotas: list[tuple[int, int, bool]],
    mating_rate: float,
    interspecies_rate: float,
) -> IndexArray: ...
def sample_rows(rng: np.random.Generator, is_excluded: IndexArray, rates: tuple[float, ...]) -> list[IndexArray]: ...
