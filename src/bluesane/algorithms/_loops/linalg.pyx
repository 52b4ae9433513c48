"""CMA's matrix arithmetic. At its sizes these loops beat BLAS, and their rounding is the same on every machine."""

from libc.math cimport sqrt
from libc.string cimport memcpy, memmove, memset

from bluesane._util.buffers cimport get_data
from bluesane.algorithms._loops.random cimport BitGenerator, draw_below, get_bit_generator

cdef object empty
from numpy import empty


cdef inline void add_rows(
    double* target, const double* factors, const double* rows, Py_ssize_t count, Py_ssize_t first, Py_ssize_t length
) noexcept nogil:
    """Add factors[count] times rows[count][length] to target[length], in the columns from `first` on."""
    cdef Py_ssize_t row, i
    cdef double a, b, c, d
    for row in range(count // 4):  # four at a time, so that the target is loaded less often
        a, b, c, d = factors[0], factors[1], factors[2], factors[3]
        for i in range(first, length):
            target[i] += (a * rows[i] + b * rows[length + i]) + (c * rows[2 * length + i] + d * rows[3 * length + i])
        factors += 4
        rows += 4 * length
    for row in range(count % 4):
        a = factors[row]
        for i in range(first, length):
            target[i] += a * rows[row * length + i]


cdef inline double dot(const double* first, const double* second, Py_ssize_t length) noexcept nogil:
    cdef double even = 0, odd = 0  # two sums, so that neither waits for the other
    cdef Py_ssize_t pair
    for pair in range(length // 2):
        even += first[2 * pair] * second[2 * pair]
        odd += first[2 * pair + 1] * second[2 * pair + 1]
    return even + odd + (first[length - 1] * second[length - 1] if length % 2 else 0)


def mirror_rows(rng, double[:, ::1] rows not None, Py_ssize_t count, Py_ssize_t orthogonal_count):
    """Return `count` of `rows` and their negations, shuffled. The first `orthogonal_count` are first made orthogonal."""
    cdef Py_ssize_t index, other, i, half = rows.shape[0], length = rows.shape[1]
    cdef double sign
    if not (half <= count <= 2 * half and 0 <= orthogonal_count <= min(half, length) and length > 0):
        raise ValueError(f"{half} rows of {length} cannot give {count} samples, {orthogonal_count} of them orthogonal")
    result = empty((count, length))
    cdef double* samples = get_data(result)
    cdef BitGenerator* bits = get_bit_generator(rng)
    if orthogonal_count:
        orthogonalize(&rows[0, 0], samples, orthogonal_count, length)
    for index in range(count):
        other = draw_below(bits, index + 1)
        memmove(samples + index * length, samples + other * length, length * sizeof(double))
        sign = 1 if index < half else -1
        for i in range(length):
            samples[other * length + i] = sign * rows[index % half, i]
    return result


cdef void orthogonalize(double* rows, double* squares, Py_ssize_t count, Py_ssize_t length) noexcept nogil:
    """Make rows[count][length] orthogonal, keeping their lengths (Gram-Schmidt). squares[count] is scratch memory."""
    cdef Py_ssize_t index, earlier, i
    cdef double factor
    cdef double* row
    for index in range(count):
        row = rows + index * length
        squares[index] = dot(row, row, length)
        for earlier in range(index):
            factor = -dot(row, rows + earlier * length, length) / squares[earlier]
            add_rows(row, &factor, rows + earlier * length, 1, 0, length)
        factor = sqrt(squares[index] / dot(row, row, length))
        for i in range(length):
            row[i] *= factor


def transform_rows(
    const double[:, ::1] rows not None, const double[:, ::1] root not None, double scale=1, const double[::1] offset=None
):
    """Return rows @ root, or given an `offset`, offset + scale times that. A `root` of one row is a diagonal."""
    cdef Py_ssize_t row, i, length = rows.shape[1]
    cdef bint has_offset = offset is not None
    if root.shape[1] != length or root.shape[0] not in (1, length) or (has_offset and offset.shape[0] != length):
        raise ValueError(f"the root and the offset must be of the rows' length, {length}")
    result = empty((rows.shape[0], length))
    cdef double* target = get_data(result)
    for row in range(rows.shape[0] if length else 0):
        if root.shape[0] == 1:
            for i in range(length):
                target[i] = rows[row, i] * root[0, i]
        else:
            memset(target, 0, length * sizeof(double))
            add_rows(target, &rows[row, 0], &root[0, 0], length, 0, length)
        if has_offset:
            for i in range(length):
                target[i] = offset[i] + scale * target[i]
        target += length
    return result


def append_weighted_sum(const double[:, ::1] rows not None, const double[::1] weights not None):
    """Return `rows` with one more, the sum of the first under these `weights`, and a list of the rows' squared lengths."""
    cdef Py_ssize_t row, count = rows.shape[0], length = rows.shape[1]
    if not 0 < weights.shape[0] <= count or length == 0:
        raise ValueError(f"there must be 1 to {count} weights, got {weights.shape[0]}")
    result = empty((count + 1, length))
    cdef double* target = get_data(result)
    memcpy(target, &rows[0, 0], count * length * sizeof(double))
    memset(target + count * length, 0, length * sizeof(double))
    add_rows(target + count * length, &weights[0], target, weights.shape[0], 0, length)
    return result, [dot(target + row * length, target + row * length, length) for row in range(count)]


def accumulate(double[::1] total not None, double decay, const double[::1] vector not None, double rate):
    """Set `total` to decay * total + rate * vector, in place, and return its length."""
    cdef Py_ssize_t i
    if vector.shape[0] != total.shape[0] or total.shape[0] == 0:
        raise ValueError(f"the vector must have {total.shape[0]} values, got {vector.shape[0]}")
    for i in range(total.shape[0]):
        total[i] = decay * total[i] + rate * vector[i]
    return sqrt(dot(&total[0], &total[0], total.shape[0]))


def add_outer_products(double[:, ::1] matrix not None, double decay, const double[:, ::1] rows not None, list weights):
    """Multiply the symmetric `matrix` by `decay`, and add each of `rows`' weighted outer product, in place.

    A `matrix` of one row stands for its diagonal.
    """
    cdef Py_ssize_t i, j, size = matrix.shape[1], count = rows.shape[0]
    if matrix.shape[0] not in (1, size) or rows.shape[1] != size or len(weights) != count or count == 0:
        raise ValueError(f"a matrix of size {size} needs rows of that length, and a weight for each")
    scratch = empty(2 * count)
    cdef double* rates = get_data(scratch)
    cdef double* factors = rates + count
    for j in range(count):
        rates[j] = weights[j]
    for i in range(size):
        if matrix.shape[0] == 1:
            matrix[0, i] *= decay
            for j in range(count):
                matrix[0, i] += rates[j] * rows[j, i] * rows[j, i]
            continue
        for j in range(count):
            factors[j] = rates[j] * rows[j, i]
        for j in range(i, size):
            matrix[i, j] *= decay
        add_rows(&matrix[i, 0], factors, &rows[0, 0], count, i, size)
        for j in range(i):
            matrix[i, j] = matrix[j, i]


def factorize(const double[:, ::1] matrix not None, double min_pivot):
    """Return the upper triangular root with root.T @ root == matrix, or None if a pivot is below `min_pivot`."""
    cdef Py_ssize_t i, j, size = matrix.shape[0]
    cdef double scale
    cdef double* row
    if matrix.shape[1] != size:
        raise ValueError(f"the matrix must be square, got {size} by {matrix.shape[1]}")
    result = empty((size, size))
    cdef double* root = get_data(result)
    for i in range(size):
        row = root + i * size
        for j in range(i):  # the factors borrow the columns that end as zeros
            row[j] = -root[j * size + i]
        memcpy(row + i, &matrix[i, i], (size - i) * sizeof(double))
        add_rows(row, row, root, i, i, size)
        memset(row, 0, i * sizeof(double))
        if not row[i] >= min_pivot:
            return None
        scale = 1 / sqrt(row[i])
        for j in range(i, size):
            row[j] *= scale
    return result
