# Moments of observations, as [3][inputs]: their count, their mean, and the sum of their squared deviations from it.
# Sums of raw squares would lose a small signal on a large offset.

cdef enum:
    MOMENT_COUNT = 3

cdef double CANCELLATION = 1e-13  # a smaller fraction of a sum of squares is rounding error


cdef inline void add_moments(Writable moments, Readable observation, Py_ssize_t size) noexcept nogil:
    """Update moments[MOMENT_COUNT][size] with observation[size], by Welford's method."""
    cdef Py_ssize_t i
    cdef double deviation, count = moments[0] + 1, weight = 1 / count
    for i in range(size):
        deviation = observation[i] - moments[size + i]
        moments[i] = count
        moments[size + i] += weight * deviation
        moments[2 * size + i] += deviation * (observation[i] - moments[size + i])


cdef inline void write_lane_moments(
    double* moments, Py_ssize_t size, int64_t count, const double* origins, const double* sums, const double* squares
) noexcept nogil:
    """Write moments[MOMENT_COUNT][size], from the first column of the other arrays, which are [size][LANES].

    The sums are of `count` deviations from `origins`, which is NULL for zero.
    """
    cdef Py_ssize_t i
    cdef double mean, scatter, weight = 1.0 / count
    for i in range(size):
        mean = weight * sums[i * LANES]
        scatter = squares[i * LANES] - mean * sums[i * LANES]
        moments[i] = count
        moments[size + i] = mean + (origins[i * LANES] if origins != NULL else 0)
        moments[2 * size + i] = 0 if scatter < CANCELLATION * squares[i * LANES] else scatter
