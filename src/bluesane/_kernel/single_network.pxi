# Activation of one network, with vectors across its neurons.

cdef inline Py_ssize_t get_single_size(const Shape* shape) noexcept nogil:
    """Return the number of doubles in one network's `data`.

    They are its weights as [column][slot], its activations and their sums; then any direct weights as [term][output],
    and their sums. Slots and outputs are padded to a multiple of GROUP.
    """
    cdef Py_ssize_t direct = (shape.input_terms + 1) * pad_to_groups(shape.n_outputs) if shape.direct_size else 0
    return (shape.row_size + 2) * pad_to_groups(shape.n_hidden) + direct


cdef inline double* get_single_direct(double* data, const Shape* shape) noexcept nogil:
    return data + (shape.row_size + 2) * pad_to_groups(shape.n_hidden)


cdef inline double* get_single_hidden(double* data, const Shape* shape) noexcept nogil:
    return data + shape.row_size * pad_to_groups(shape.n_hidden)


cdef void load_single(double* data, Batch batch, Py_ssize_t network) noexcept nogil:
    """Write a network's weights to `data`, and clear its activations."""
    cdef Py_ssize_t slot, column, output, stride = pad_to_groups(batch.shape.n_hidden)
    cdef const double* source
    for slot in range(batch.shape.n_hidden):
        source = batch.get_neuron(network, slot)
        for column in range(batch.shape.row_size):
            data[column * stride + slot] = source[column]
    memset(get_single_hidden(data, &batch.shape), 0, stride * sizeof(double))
    data, stride = get_single_direct(data, &batch.shape), pad_to_groups(batch.shape.n_outputs)
    for output in range(batch.shape.n_outputs if batch.shape.direct_size else 0):
        for column in range(batch.shape.input_terms):
            data[column * stride + output] = batch.direct[network, output, column]


cdef inline void sum_single_inputs(
    double* totals, const double* weights, Py_ssize_t stride, const Shape* shape, const double* inputs, Py_ssize_t io_stride
) noexcept nogil:
    """Write totals[stride], from weights[input_terms][stride], inputs[n_inputs][io_stride] and the bias."""
    cdef Matrix matrix = Matrix(weights, stride // GROUP, GROUP, stride)
    cdef double bias = 1
    add_terms(totals, matrix, inputs, io_stride, shape.n_inputs, False, True)
    if shape.input_terms > shape.n_inputs:
        add_fixed_terms(totals, weights + shape.n_inputs * stride, matrix, &bias, 0, 1, False, False)


cdef inline void activate_single(
    double* data, const Shape* shape, const double* inputs, double* outputs, Py_ssize_t io_stride
) noexcept nogil:
    """Read inputs[n_inputs], update `data`, and write outputs[n_outputs]. Values are `io_stride` doubles apart."""
    if unlikely(shape.is_cascade):  # in a separate function, or its registers would cost the others 3%
        activate_single_cascade(data, shape, inputs, outputs, io_stride)
    else:
        activate_single_layer(data, shape, inputs, outputs, io_stride)


cdef void activate_single_layer(
    double* data, const Shape* shape, const double* inputs, double* outputs, Py_ssize_t io_stride
) noexcept nogil:
    if shape.direct_size:
        activate_single_specialized(data, shape, inputs, outputs, io_stride, True, False)
    else:
        activate_single_specialized(data, shape, inputs, outputs, io_stride, False, False)


cdef void activate_single_cascade(
    double* data, const Shape* shape, const double* inputs, double* outputs, Py_ssize_t io_stride
) noexcept nogil:
    activate_single_specialized(data, shape, inputs, outputs, io_stride, shape.direct_size != 0, True)


cdef inline void add_cascade_terms(
    double* hidden, const double* totals, const double* weights, Py_ssize_t stride, const Shape* shape
) noexcept nogil:
    """Rewrite hidden[slot] for the slots that receive input from earlier ones, through weights[earlier][stride].

    Most slots have no such input, and padding never has, so they need not wait.
    """
    cdef Py_ssize_t slot, earlier
    cdef double total, weight
    cdef bint has_input
    for slot in range(1, shape.n_hidden):
        total, has_input = totals[slot], False
        for earlier in range(slot):
            weight = weights[earlier * stride + slot]
            if weight != 0:
                total, has_input = multiply_add(weight, hidden[earlier], total), True
        if has_input:
            hidden[slot] = apply_scalar_activation(total, shape.is_tanh)


cdef inline void activate_single_specialized(
    double* data, const Shape* shape, const double* inputs, double* outputs, Py_ssize_t io_stride,
    bint is_direct, bint is_cascade,
) noexcept nogil:
    cdef Py_ssize_t output, stride = pad_to_groups(shape.n_hidden), direct_stride = pad_to_groups(shape.n_outputs)
    cdef double* hidden = get_single_hidden(data, shape)
    cdef double* totals = hidden + stride
    cdef double* direct_totals = get_single_direct(data, shape) + shape.input_terms * direct_stride if is_direct else NULL
    cdef Matrix recurrent = Matrix(data + shape.input_terms * stride, stride // GROUP, GROUP, (1 + is_cascade) * stride)
    cdef double total
    if is_direct:
        sum_single_inputs(direct_totals, get_single_direct(data, shape), direct_stride, shape, inputs, io_stride)
    if stride or not is_direct:
        sum_single_inputs(totals, data, stride, shape, inputs, io_stride)
        if shape.n_recurrent:
            add_terms(totals, recurrent, hidden, 1, shape.n_hidden, False, False)
        apply_activation(hidden, totals, stride, shape.is_tanh)
        if is_cascade:
            add_cascade_terms(
                hidden, totals, recurrent.weights + (shape.slot_columns - 1) * stride, shape.slot_columns * stride, shape
            )
    for output in range(shape.n_outputs):
        total = direct_totals[output] if is_direct else 0
        sum_output(&total, data + (shape.n_terms + output) * stride, 1, hidden, shape.n_hidden, 1)
        outputs[output * io_stride] = apply_scalar_activation(total, shape.is_tanh)
