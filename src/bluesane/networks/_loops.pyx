"""The loops that unpack and normalize every generation's networks, where NumPy's calls would outlast the episodes."""

from libc.math cimport copysign, exp2, fabs, fmax, fmin, frexp, hypot, isfinite, ldexp, log2, pow, rint, sqrt
from libc.string cimport memcpy

from bluesane._util.buffers cimport get_data

cdef object empty
from numpy import empty

cdef double RESOLUTION = 256  # scales and centers are rounded to this many levels, so that rounding errors vanish
# An episode's mean square counts as at most these multiples of the variance, and of its generation's harmonic mean.
cdef double MAX_VARIANCE_RATIO = 100
cdef double MAX_HARMONIC_RATIO = 2
cdef double MIN_RELATIVE_DEVIATION = 1e-13  # below this fraction of the mean, an observation is constant
cdef double UNIT_OCTAVES = 2  # a size within a factor of 4 is near 1
# Among many inputs, a small one is often a rare one, which must not be magnified unless it is far below the largest.
cdef Py_ssize_t FEW_INPUTS = 10
cdef double SPARSE_OCTAVES = 12
cdef double OFFSET_DEVIATIONS = 2  # zero often has a meaning, so only a mean further from it counts as an offset


def unpack_vectors(
    const double[:, :] vectors not None, Py_ssize_t hidden, Py_ssize_t row_length, Py_ssize_t direct_count,
    Py_ssize_t direct_length,
):
    """Return copies of the neurons[network * hidden][row_length] and direct rows[network][output][direct_length]."""
    cdef Py_ssize_t network, i, count = vectors.shape[0], size = hidden * row_length
    cdef Py_ssize_t direct_size = direct_count * direct_length
    if min(hidden, row_length, direct_count, direct_length) < 0 or vectors.shape[1] != size + direct_size:
        raise ValueError(f"a vector must have {size + direct_size} weights, got {vectors.shape[1]}")
    neurons = empty((count * hidden, row_length))
    direct = empty((count, direct_count, direct_length)) if direct_size else None
    cdef double* neuron_weights = get_data(neurons)
    cdef double* direct_weights = get_data(direct) if direct_size else NULL
    for network in range(count):
        for i in range(size):
            neuron_weights[network * size + i] = vectors[network, i]
        for i in range(direct_size):
            direct_weights[network * direct_size + i] = vectors[network, size + i]
    return neurons, direct


def fold_rows(rows, const double[:, ::1] linear_map not None, bint has_bias):
    """Return rows[...][inputs | bias | others] for inputs x, given those for x * scales + offsets.

    `linear_map` is [scales, offsets]. Rows without a bias gain one, unless every offset is zero.
    """
    cdef const double[:, ::1] source = rows if rows.ndim == 2 else rows.reshape(-1, rows.shape[rows.ndim - 1])
    cdef Py_ssize_t row, i, size = linear_map.shape[1], rest = source.shape[1] - size - has_bias
    cdef bint needs_bias = has_bias
    cdef double bias
    if linear_map.shape[0] != 2 or rest < 0:
        raise ValueError(f"rows of {source.shape[1]} weights cannot take a map of {size} inputs")
    for i in range(size):
        needs_bias |= linear_map[1, i] != 0
    result = empty((*rows.shape[: rows.ndim - 1], size + needs_bias + rest))
    cdef double* target = get_data(result)
    for row in range(source.shape[0]):
        bias = 0
        for i in range(size):
            target[i] = source[row, i] * linear_map[0, i]
            bias += source[row, i] * linear_map[1, i]
        if needs_bias:
            target[size] = bias + source[row, size] if has_bias else bias
        if rest:
            memcpy(target + size + needs_bias, &source[row, size + has_bias], rest * sizeof(double))
        target += size + needs_bias + rest
    return result


def blend_moments(
    const double[:, :, :, :] moments not None, double weight, const double[::1] min_deviation not None,
    const double[::1] max_deviation not None, double[::1] mean not None, double[::1] variance not None,
):
    """Move `mean` and `variance` by `weight` towards those of moments[network][episode][3][input], in place.

    The variance moves in its logarithm, so that a huge one is soon forgotten. An episode beyond `max_deviation` counts
    as little larger than the smaller episodes, since it may have diverged. Return whether there was an observation.
    """
    cdef Py_ssize_t i, network, episode, size = mean.shape[0]
    cdef double origin, count, length, shift, squares, scatter, distance, mean_square, reciprocals, bound, influence, target
    cdef bint has_observations = False
    if not (moments.shape[3] == variance.shape[0] == min_deviation.shape[0] == max_deviation.shape[0] == size):
        raise ValueError(f"the moments and their bounds must all be of {size} inputs")
    if moments.shape[2] != 3:
        raise ValueError(f"the moments must have the shape [networks, episodes, 3, {size}]")
    for i in range(size):
        origin = mean[i]
        count = reciprocals = shift = squares = 0
        for network in range(moments.shape[0]):
            for episode in range(moments.shape[1]):
                length = moments[network, episode, 0, i]
                if length > 0 and isfinite(moments[network, episode, 1, i] + moments[network, episode, 2, i]):
                    if count == 0 and weight == 1:
                        origin = moments[network, episode, 1, i]
                    distance = moments[network, episode, 1, i] - origin
                    mean_square = moments[network, episode, 2, i] / length + distance * distance
                    count += length
                    reciprocals += length / fmax(mean_square, max_deviation[i] * max_deviation[i])
        if count == 0 or max_deviation[i] == 0:
            continue
        bound = MAX_HARMONIC_RATIO * count / reciprocals
        if variance[i] > 0:
            bound = fmin(bound, MAX_VARIANCE_RATIO * variance[i])
        for network in range(moments.shape[0]):
            for episode in range(moments.shape[1]):
                length = moments[network, episode, 0, i]
                distance = moments[network, episode, 1, i] - origin
                mean_square = moments[network, episode, 2, i] / length + distance * distance
                if isfinite(mean_square):
                    influence = bound / mean_square if mean_square > bound else 1
                    shift += influence * length * distance
                    squares += influence * length * mean_square
        if not isfinite(squares):
            continue
        has_observations = True
        shift /= count
        scatter = squares / count - shift * shift
        mean[i] = origin + weight * shift
        target = scatter + (1 - weight) * (1 - weight) * shift * shift  # about the new mean
        if variance[i] == 0:
            variance[i] = target if target > (MIN_RELATIVE_DEVIATION * mean[i]) ** 2 else 0
        elif scatter > MIN_RELATIVE_DEVIATION * squares / count or target > variance[i]:  # a rare signal may be absent
            variance[i] = fmax(variance[i] * pow(target / variance[i], weight), min_deviation[i] * min_deviation[i])
    return has_observations


def compute_map(
    const double[::1] mean not None, const double[::1] variance not None, const double[::1] max_deviation not None,
    double growth, const double[:, ::1] task_map not None, bint may_center, bint always_centers, bint prefers_unit,
):
    """Return [scales, offsets] from a task's inputs, which `task_map` gives, to normalized observations.

    A deviation counts as at most `growth` times `max_deviation`. An input whose `max_deviation` is 0 is left as it is.
    With `prefers_unit`, so is one whose size is near 1.
    """
    cdef Py_ssize_t i, size = mean.shape[0]
    cdef double unit, deviation, magnitude, bound, spread, center, largest = 0
    cdef bint has_offset
    if not (variance.shape[0] == max_deviation.shape[0] == task_map.shape[1] == size and task_map.shape[0] == 2):
        raise ValueError(f"the moments and the map must all be of {size} inputs")
    result = empty((2, size))
    cdef double* scales = get_data(result)
    cdef double* offsets = scales + size
    for i in range(size):
        largest = fmin(fmax(largest, sqrt(variance[i]) * fabs(task_map[0, i])), 1)
    for i in range(size):
        if max_deviation[i] == 0 or task_map[0, i] == 0:
            scales[i], offsets[i] = 1, 0
            continue
        unit = 1 / fabs(task_map[0, i])
        deviation = sqrt(variance[i])
        magnitude = hypot(deviation, mean[i])
        bound = growth * max_deviation[i]
        has_offset = fabs(mean[i]) > OFFSET_DEVIATIONS * deviation
        center = 0
        if deviation == 0 or magnitude < MIN_RELATIVE_DEVIATION * largest * unit:  # a constant may stand in for a bias
            spread = fmax(unit, magnitude)
        elif may_center and (has_offset or always_centers and deviation < bound):
            spread = round_mantissa(fmin(deviation, bound))
            center = rint(mean[i] / spread * RESOLUTION) / RESOLUTION * spread
        else:
            spread = fmin(magnitude, bound + has_offset * fabs(mean[i]))
        if prefers_unit and center == 0:
            if size > FEW_INPUTS and spread < largest:
                spread = snap_to_unit(largest, UNIT_OCTAVES) * snap_to_unit(spread / largest, SPARSE_OCTAVES)
            else:
                spread = snap_to_unit(spread, UNIT_OCTAVES)
        spread = round_mantissa(spread)
        scales[i] = 1 / (task_map[0, i] * spread)
        offsets[i] = -task_map[1, i] * scales[i] - center / spread
    return result


cdef inline double snap_to_unit(double size, double radius) noexcept nogil:
    """Return 1 for a `size` within `radius` octaves of 1, and `size` far from that. In between it is continuous."""
    cdef double octaves = log2(size)
    return exp2(copysign(fmin(fmax(radius * (fabs(octaves) - radius), 0), fabs(octaves)), octaves))


cdef inline double round_mantissa(double value) noexcept nogil:
    cdef int exponent
    value = rint(frexp(value, &exponent) * RESOLUTION) / RESOLUTION
    return ldexp(value, exponent)
