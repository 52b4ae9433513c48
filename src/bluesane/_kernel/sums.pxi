# The weighted sums that both layouts share.

cdef struct Matrix:
    # Weights as vectors of GROUP: those of one row and term start at weights + row * row_stride + term * term_stride.
    const double* weights
    Py_ssize_t n_rows
    Py_ssize_t row_stride
    Py_ssize_t term_stride


cdef inline void add_fixed_terms(
    Writable totals, Readable weights, Matrix matrix, Readable signals, Py_ssize_t stride, int n_terms,
    bint per_lane, bint overwrite,
) noexcept nogil:
    """Implement `add_terms` for a constant `n_terms`, so that the signals and each sum stay in registers."""
    cdef Py_ssize_t row
    cdef double total
    cdef int i, term
    for row in range(matrix.n_rows):
        disable_vectorization()
        for i in range(GROUP):
            total = 0.0 if overwrite else totals[row * GROUP + i]
            for term in range(n_terms):
                total = multiply_add(
                    weights[row * matrix.row_stride + term * matrix.term_stride + i],
                    signals[term * stride + i * per_lane],
                    total,
                )
            totals[row * GROUP + i] = total


cdef inline void add_terms(
    double* totals, Matrix matrix, const double* signals, Py_ssize_t stride, Py_ssize_t n_terms,
    bint per_lane, bint overwrite,
) noexcept nogil:
    """Add weight * signal to totals[n_rows][GROUP] in place, term by term. With `overwrite`, start from zero.

    The signals are `stride` doubles apart. Each is a vector of GROUP lanes if `per_lane`, or else a scalar.
    """
    cdef Py_ssize_t offset = (n_terms - 1) % 6 + 1
    if offset == 1:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 1, per_lane, overwrite)
    elif offset == 2:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 2, per_lane, overwrite)
    elif offset == 3:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 3, per_lane, overwrite)
    elif offset == 4:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 4, per_lane, overwrite)
    elif offset == 5:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 5, per_lane, overwrite)
    else:
        add_fixed_terms(totals, matrix.weights, matrix, signals, stride, 6, per_lane, overwrite)
    while offset < n_terms:
        add_fixed_terms(
            totals, matrix.weights + offset * matrix.term_stride, matrix, signals + offset * stride, stride, 6,
            per_lane, False,
        )
        offset += 6


cdef inline void add_block(
    Writable totals, Readable weights, Py_ssize_t stride, Readable hidden, int n_slots, int width
) noexcept nogil:
    """Add the products of weights[n_slots][stride] and hidden[n_slots][width] to totals[width], in place."""
    cdef double block
    cdef int i, slot
    for i in range(width):
        block = weights[i] * hidden[i]
        for slot in range(1, n_slots):
            block = multiply_add(weights[slot * stride + i], hidden[slot * width + i], block)
        totals[i] += block


cdef inline void sum_output(
    double* totals, const double* weights, Py_ssize_t stride, const double* hidden, Py_ssize_t n_slots, int width
) noexcept nogil:
    """Apply `add_block` to the complete hidden layer, in blocks of four slots, which a processor can overlap."""
    cdef Py_ssize_t slot = 0
    while slot + 4 <= n_slots:
        disable_vectorization()
        add_block(totals, weights + slot * stride, stride, hidden + slot * width, 4, width)
        slot += 4
    if n_slots - slot == 1:
        add_block(totals, weights + slot * stride, stride, hidden + slot * width, 1, width)
    elif n_slots - slot == 2:
        add_block(totals, weights + slot * stride, stride, hidden + slot * width, 2, width)
    elif n_slots - slot == 3:
        add_block(totals, weights + slot * stride, stride, hidden + slot * width, 3, width)
