# Networks that Python calls step by step: policies, fitness functions and Gymnasium.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

cdef object empty, as_array, FLOAT64
from numpy import ascontiguousarray as as_array, dtype, empty

FLOAT64 = dtype("float64")


@cython.final
cdef class Activator(ScratchBuffer):
    """A range of a batch's networks, each with its own recurrent state, between two optional linear maps.

    A map is [scales, offsets]: a value v becomes v * scale + offset. Each call adds its raw inputs to
    moments[network][MOMENT_COUNT][n_inputs], if that array is given.
    """

    cdef Shape shape
    cdef Py_ssize_t count
    cdef double* networks
    cdef double* inputs
    cdef double* input_map
    cdef double* output_map
    cdef double[:, :, ::1] moments
    cdef bint has_moments

    def __cinit__(
        self, Batch batch not None, Py_ssize_t first, Py_ssize_t count,
        const double[:, ::1] input_map=None, const double[:, ::1] output_map=None, double[:, :, ::1] moments=None,
    ):
        cdef Py_ssize_t network, size = get_single_size(&batch.shape)
        if not (0 <= first and 0 <= count <= batch.count - first):
            raise ValueError(f"there are no {count} networks from {first} on among {batch.count}")
        self.shape = batch.shape
        self.count = count
        self.networks = self.allocate(self.count * size + 3 * self.shape.n_inputs + 2 * self.shape.n_outputs)
        self.inputs = self.networks + self.count * size
        self.input_map = self.inputs + self.shape.n_inputs
        self.output_map = self.input_map + 2 * self.shape.n_inputs
        copy_map(self.input_map, input_map, self.shape.n_inputs)
        copy_map(self.output_map, output_map, self.shape.n_outputs)
        self.moments = moments
        self.has_moments = moments is not None
        if self.has_moments and (
            moments.shape[0] != count or moments.shape[1] != MOMENT_COUNT or moments.shape[2] != self.shape.n_inputs
        ):
            raise ValueError(f"the moments must have the shape [{count}, {MOMENT_COUNT}, {self.shape.n_inputs}]")
        for network in range(self.count):
            load_single(self.networks + network * size, batch, first + network)

    def reset(self):
        """Clear the recurrent state."""
        cdef Py_ssize_t network
        for network in range(self.count):
            memset(get_single_hidden(self.get_network(network), &self.shape), 0, self.shape.n_hidden * sizeof(double))

    def __call__(self, inputs, networks=None):
        """Return the outputs for inputs[n_inputs], or for each row of inputs[n_rows][n_inputs] in order.

        Row i goes to network networks[i]; by default every row goes to the first network.
        """
        cdef Py_buffer source, target
        cdef const Py_ssize_t[::1] indices
        cdef Py_ssize_t row, n_rows, network = 0
        # The buffer protocol is called directly because a typed memoryview costs more than a small network.
        inputs = as_array(inputs, FLOAT64)
        PyObject_GetBuffer(inputs, &source, PyBUF_C_CONTIGUOUS)
        try:
            if source.ndim > 2 or source.shape[source.ndim - 1] != self.shape.n_inputs:
                raise ValueError(f"the network takes {self.shape.n_inputs} inputs, but got shape {inputs.shape}")
            n_rows = source.shape[0] if source.ndim == 2 else 1
            if not is_finite_array(<double*>source.buf, n_rows * self.shape.n_inputs):
                raise ValueError("the network's inputs must be finite, but one is NaN or infinite")
            if networks is not None:
                indices = networks
                if indices.shape[0] != n_rows:
                    raise ValueError(f"{n_rows} rows of inputs were given for {indices.shape[0]} networks")
            outputs = empty((n_rows, self.shape.n_outputs)) if source.ndim == 2 else empty(self.shape.n_outputs)
            PyObject_GetBuffer(outputs, &target, PyBUF_WRITABLE)
            PyBuffer_Release(&target)  # `outputs` keeps the memory alive
            for row in range(n_rows):
                if networks is not None:
                    network = indices[row]
                if not 0 <= network < self.count:
                    raise ValueError(f"there is no network {network} among {self.count}")
                self.activate(
                    network, <double*>source.buf + row * self.shape.n_inputs,
                    <double*>target.buf + row * self.shape.n_outputs,
                )
            return outputs
        finally:
            PyBuffer_Release(&source)

    cdef inline double* get_network(self, Py_ssize_t index) noexcept nogil:
        return self.networks + index * get_single_size(&self.shape)

    cdef inline void activate(self, Py_ssize_t network, const double* inputs, double* outputs) noexcept nogil:
        """Read inputs[n_inputs], and write outputs[n_outputs]."""
        if self.has_moments:
            add_moments(&self.moments[network, 0, 0], inputs, self.shape.n_inputs)
        apply_map(self.inputs, 1, inputs, 1, self.input_map, self.shape.n_inputs)
        activate_single(self.get_network(network), &self.shape, self.inputs, outputs, 1)
        apply_map(outputs, 1, outputs, 1, self.output_map, self.shape.n_outputs)


cdef int copy_map(double* target, const double[:, ::1] source, Py_ssize_t size) except -1:
    """Copy source[2][size] to the zeroed `target`. None means the identity map."""
    cdef Py_ssize_t i
    if source is None:
        for i in range(size):
            target[i] = 1
    elif source.shape[0] == 2 and source.shape[1] == size:
        memcpy(target, &source[0, 0], 2 * size * sizeof(double))
    else:
        raise ValueError(f"a linear map of {size} values has the shape (2, {size})")
    return 0


cdef inline void apply_map(
    double* target, Py_ssize_t target_stride, const double* source, Py_ssize_t source_stride,
    const double* linear_map, Py_ssize_t size,
) noexcept nogil:
    """Write source[size] * scale + offset to target[size], given linear_map[2][size]. The two may be the same array."""
    cdef Py_ssize_t i
    for i in range(size):
        target[i * target_stride] = multiply_add(source[i * source_stride], linear_map[i], linear_map[size + i])
