import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray

def decode_teams(
    neurons: FloatArray, teams: IndexArray, recurrent_column: int, recurrent: bool
) -> tuple[FloatArray, IndexArray, IndexArray]: ...
def gather_used_rows(neurons: FloatArray, team: IndexArray, recurrent_column: int, recurrent: bool) -> FloatArray: ...
def rescale(values: FloatArray, upper: float) -> FloatArray: ...
def find_best(scores: FloatArray, sizes: IndexArray, smallest: bool) -> int: ...
def find_replacements(rng: np.random.Generator, survivors: IndexArray, families: IndexArray) -> IndexArray: ...
def assemble_teams(
    elite: IndexArray,
    ages: IndexArray,
    replacements: IndexArray,
    draws: FloatArray,
    cut_range: float,
    swap_range: float,
    resize_rate: float,
    max_team: int,
    parents: int,
    pool_size: int,
    fixed_slots: bool,
) -> tuple[IndexArray, IndexArray, IndexArray]: ...
