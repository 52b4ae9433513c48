from bluesane._util.arrays import FloatArray

def unpack_vectors(
    vectors: FloatArray, hidden: int, row_length: int, direct_count: int, direct_length: int
) -> tuple[FloatArray, FloatArray | None]: ...
def fold_rows(rows: FloatArray, linear_map: FloatArray, has_bias: bool) -> FloatArray: ...
def blend_moments(
    moments: FloatArray,
    weight: float,
    min_deviation: FloatArray,
    max_deviation: FloatArray,
    mean: FloatArray,
    variance: FloatArray,
) -> bool: ...
def compute_map(
    mean: FloatArray,
    variance: FloatArray,
    max_deviation: FloatArray,
    growth: float,
    task_map: FloatArray,
    may_center: bool,
    always_centers: bool,
    prefers_unit: bool,
) -> FloatArray: ...
