# Activation with vectors across networks.

cdef inline void scatter_team(
    Writable target, Readable neurons, const Py_ssize_t* team, Py_ssize_t hidden, Py_ssize_t row_size
) noexcept nogil:
    """Copy the rows team[hidden] of neurons[neuron][row_size] to one lane of target[hidden][row_size][GROUP]."""
    cdef Py_ssize_t slot, column
    cdef const double* source
    for slot in range(hidden):
        disable_vectorization()
        source = neurons + team[slot] * row_size
        for column in range(row_size):
            target[(slot * row_size + column) * GROUP] = source[column]


cdef void clear_lane(double* target, Py_ssize_t count) noexcept nogil:
    """Zero one lane of target[count][GROUP]."""
    cdef Py_ssize_t i
    for i in range(count):
        target[i * GROUP] = 0


@cython.final
cdef class Lanes(ScratchBuffer):
    """Up to LANES networks, activated together. One with fewer slots than `shape` is padded with slots of zeros."""

    cdef Shape shape
    cdef Py_ssize_t capacity
    cdef double* weights  # [group][slot][column][GROUP]
    cdef double* direct  # [group][output][term][GROUP]
    cdef double* inputs  # [input][LANES], then the bias
    cdef double* outputs  # [output][LANES]
    cdef double* hidden  # [group][slot][GROUP]
    cdef double* totals
    cdef Py_ssize_t slot_counts[LANES]  # each lane's later slots are zero

    def __cinit__(self, Batch batch not None, Py_ssize_t capacity):
        cdef Shape shape = batch.shape
        cdef Py_ssize_t lane
        self.shape = shape
        self.capacity = capacity
        self.inputs = self.allocate(
            (shape.n_inputs + shape.n_outputs + 2) * LANES + capacity * (
                shape.n_hidden * (shape.row_size + 2) + shape.direct_size
            )
        )
        self.outputs = self.inputs + (shape.n_inputs + 1) * LANES
        self.hidden = self.outputs + shape.n_outputs * LANES
        self.weights = self.hidden + capacity * shape.n_hidden
        self.direct = self.weights + capacity * shape.n_hidden * shape.row_size
        self.totals = self.direct + capacity * shape.direct_size  # LANES extra serve an output if no slot exists
        for lane in range(LANES):
            self.inputs[shape.n_inputs * LANES + lane] = 1

    cdef inline double* get_hidden(self, Py_ssize_t lane) noexcept nogil:
        """Return a lane's hidden activations, which are GROUP doubles apart."""
        return self.hidden + (lane & -GROUP) * self.shape.n_hidden + (lane & (GROUP - 1))

    cdef inline void load(self, Py_ssize_t lane, Batch batch, Py_ssize_t network) noexcept nogil:
        """Copy a network's weights to `lane`, and clear its recurrent state."""
        cdef Py_ssize_t slot, hidden = batch.shape.n_hidden, row_size = self.shape.row_size
        cdef double* target = self.weights + (lane & -GROUP) * self.shape.n_hidden * row_size + (lane & (GROUP - 1))
        for slot in range(self.shape.n_recurrent):
            self.get_hidden(lane)[slot * GROUP] = 0
        if unlikely(self.slot_counts[lane] > hidden):
            clear_lane(target + hidden * row_size * GROUP, (self.slot_counts[lane] - hidden) * row_size)
        self.slot_counts[lane] = hidden
        if unlikely(self.shape.direct_size):
            self.load_direct(lane, &batch.direct[network, 0, 0])
            if hidden == 0:
                return
        if unlikely(batch.shape.row_size != row_size):
            self.load_shorter_rows(target, batch, network)
            return
        cdef const double* neurons = &batch.neurons[0, 0]
        cdef const Py_ssize_t* team = &batch.teams[network, 0]
        # Short episodes spend much of their time here, and a row of constant length unrolls.
        if row_size == 4:
            scatter_team(target, neurons, team, hidden, 4)
        elif row_size == 5:
            scatter_team(target, neurons, team, hidden, 5)
        elif row_size == 7:
            scatter_team(target, neurons, team, hidden, 7)
        elif row_size == 8:
            scatter_team(target, neurons, team, hidden, 8)
        else:
            scatter_team(target, neurons, team, hidden, row_size)

    cdef void load_shorter_rows(self, double* target, Batch batch, Py_ssize_t network) noexcept nogil:
        """Write a network to one lane of target[slot][row_size][GROUP], with zero weights from the slots that it lacks."""
        cdef Py_ssize_t slot, column, gap = self.shape.row_size - batch.shape.row_size
        cdef const double* source
        for slot in range(batch.shape.n_hidden):
            source = batch.get_neuron(network, slot)
            for column in range(batch.shape.row_size):
                target[(column + (column >= batch.shape.n_terms) * gap) * GROUP] = source[column]
            clear_lane(target + batch.shape.n_terms * GROUP, gap)
            target += self.shape.row_size * GROUP

    cdef void load_direct(self, Py_ssize_t lane, const double* source) noexcept nogil:
        cdef Py_ssize_t i, size = self.shape.direct_size
        cdef double* target = self.direct + (lane & -GROUP) * size + (lane & (GROUP - 1))
        for i in range(size):
            target[i * GROUP] = source[i]

    cdef void copy_state(self, Py_ssize_t lane, Lanes source, Py_ssize_t source_lane) noexcept nogil:
        """Copy the inputs and the recurrent state of a lane of `source` to `lane`."""
        cdef Py_ssize_t i
        for i in range(self.shape.n_inputs):
            self.inputs[i * LANES + lane] = source.inputs[i * LANES + source_lane]
        for i in range(min(self.shape.n_recurrent, source.shape.n_recurrent)):
            self.get_hidden(lane)[i * GROUP] = source.get_hidden(source_lane)[i * GROUP]

    cdef void activate(self, Py_ssize_t lane_count) noexcept nogil:
        """Update `self.hidden` and write `self.outputs`, from `self.inputs`, for the first `lane_count` lanes."""
        if unlikely(self.shape.is_cascade):
            self.activate_cascade(lane_count)
        elif self.shape.direct_size:
            self.activate_specialized(lane_count, True, False)
        else:
            self.activate_specialized(lane_count, False, False)

    cdef void activate_cascade(self, Py_ssize_t lane_count) noexcept nogil:
        self.activate_specialized(lane_count, self.shape.direct_size != 0, True)

    cdef inline void activate_slots_in_order(self, Py_ssize_t width) noexcept nogil:
        """Activate a cascade slot by slot. The groups are independent, so a processor overlaps them."""
        cdef Shape* shape = &self.shape
        cdef Py_ssize_t slot, group, offset, column = shape.input_terms + shape.slot_columns - 1
        cdef Matrix matrix = Matrix(NULL, 1, 0, shape.slot_columns * GROUP)
        for slot in range(shape.n_hidden):
            for group in range(width // GROUP):
                offset = (group * shape.n_hidden + slot) * GROUP
                if slot:
                    matrix.weights = self.weights + offset * shape.row_size + column * GROUP
                    add_terms(self.totals + offset, matrix, self.get_hidden(group * GROUP), GROUP, slot, True, False)
                apply_activation(self.hidden + offset, self.totals + offset, GROUP, shape.is_tanh)

    cdef inline void activate_specialized(self, Py_ssize_t lane_count, bint is_direct, bint is_cascade) noexcept nogil:
        cdef Shape shape = self.shape
        cdef Py_ssize_t group, first, output, lane, width = pad_to_groups(lane_count)
        cdef Matrix matrix = Matrix(NULL, shape.n_hidden, shape.row_size * GROUP, GROUP), direct = Matrix(NULL, 1, 0, GROUP)
        cdef Matrix recurrent = Matrix(NULL, shape.n_hidden, shape.row_size * GROUP, (1 + is_cascade) * GROUP)
        cdef double* totals
        for group in range(width // GROUP if shape.n_hidden else 0):
            first = group * GROUP
            totals = self.totals + first * shape.n_hidden
            matrix.weights = self.weights + first * shape.n_hidden * shape.row_size
            add_terms(totals, matrix, self.inputs + first, LANES, shape.input_terms, True, True)
            if shape.n_recurrent:
                recurrent.weights = matrix.weights + shape.input_terms * GROUP
                add_terms(totals, recurrent, self.get_hidden(first), GROUP, shape.n_hidden, True, False)
        if is_cascade:
            self.activate_slots_in_order(width)
        else:
            apply_activation(self.hidden, self.totals, width * shape.n_hidden, shape.is_tanh)
        for output in range(shape.n_outputs):
            for group in range(width // GROUP):
                first = group * GROUP
                totals = self.totals + first
                if is_direct:
                    direct.weights = self.direct + first * shape.direct_size + output * shape.input_terms * GROUP
                    add_terms(totals, direct, self.inputs + first, LANES, shape.input_terms, True, True)
                else:
                    for lane in range(GROUP):
                        totals[lane] = 0
                matrix.weights = self.weights + first * shape.n_hidden * shape.row_size + (shape.n_terms + output) * GROUP
                sum_output(totals, matrix.weights, matrix.row_stride, self.get_hidden(first), shape.n_hidden, GROUP)
            apply_activation(self.outputs + output * LANES, self.totals, width, shape.is_tanh)
