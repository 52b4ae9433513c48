# The network object that is passed to a JavaSANE domain.

cimport cython
from libc.math cimport exp
from libc.string cimport memcpy

import numpy as np


cdef inline float apply_logistic(float value) noexcept:
    return <float>(1 / (1 + exp(-<double>value)))


@cython.final
cdef class Net:
    """The argument of a Python domain. Fill `input`, call `activate()`, and read `sigout`, `sum` or `winner`.

    Attributes:
        sum: Each output before the logistic function.
        sigout: Each output after it. Both hold float32 values in float64 arrays, so that arithmetic on them keeps a
            double's precision.
        winner: The index of the largest `sum`; the last on a tie.
        random: Returns a number in [0, 1), determined by the seed and the network's index in its generation.
    """

    cdef readonly object sigout, sum
    cdef readonly Py_ssize_t winner
    cdef readonly object random
    cdef object _input
    cdef Py_ssize_t n_inputs, n_outputs, hidden, connections, out_count
    cdef float[:, ::1] genes
    cdef bint is_decoded  # whether the connection arrays below match `genes`
    cdef float[::1] signals  # the inputs, then a zero
    cdef double[::1] sums, sigouts
    cdef float[::1] totals, activations
    # Every neuron has a full row of incoming connections, so that loop lengths are constant. The entries of its
    # outgoing connections read the zero.
    cdef int[:, ::1] in_indices
    cdef float[:, ::1] in_weights
    cdef int[::1] out_slots, out_indices
    cdef float[::1] out_weights

    def __cinit__(self, int n_inputs, int n_outputs, int hidden, int connections, random):
        """`random()` returns a number in [0, 1)."""
        if min(n_inputs, n_outputs, hidden, connections) < 1:
            raise ValueError("n_inputs, n_outputs, hidden and connections must each be at least 1")
        self.n_inputs, self.n_outputs = n_inputs, n_outputs
        self.hidden, self.connections = hidden, connections
        self.random = random
        self.genes = np.zeros((hidden, 2 * self.connections), np.float32)
        signals = np.zeros(self.n_inputs + 1, np.float32)
        self.signals = signals
        self._input = signals[: self.n_inputs]
        self.sums = self.sum = np.zeros(n_outputs)
        self.sigouts = self.sigout = np.zeros(n_outputs)
        self.totals = np.zeros(n_outputs, np.float32)
        self.activations = np.zeros(hidden, np.float32)
        self.in_indices = np.zeros((hidden, connections), np.intc)
        self.in_weights = np.zeros((hidden, connections), np.float32)
        self.out_slots, self.out_indices = np.zeros((2, self.hidden * self.connections), np.intc)
        self.out_weights = np.zeros(self.hidden * self.connections, np.float32)

    @property
    def input(self):
        """The inputs, as a float32 array. Set items or slices, or assign a complete sequence."""
        return self._input

    @input.setter
    def input(self, values):
        if np.shape(values) != (self.n_inputs,):
            raise ValueError(f"NUM_INPUTS is {self.n_inputs}, but the assigned input has the shape {np.shape(values)}")
        self._input[:] = values

    def activate(self):
        """Run the network on `input`, in JavaSANE's float32 arithmetic."""
        self.run()

    cdef int load_team(self, const float[:, ::1] genes, const Py_ssize_t* team) except -1:
        """Copy the rows `team[:hidden]` of `genes[neuron, gene]`. The inputs and outputs keep their values."""
        cdef Py_ssize_t slot
        for slot in range(self.hidden):
            if not 0 <= team[slot] < genes.shape[0]:
                raise ValueError(f"a neuron index must be below {genes.shape[0]}, got {team[slot]}")
            memcpy(&self.genes[slot, 0], &genes[team[slot], 0], 2 * self.connections * sizeof(float))
        self.is_decoded = False
        return 0

    cdef int restore_state(self, const double[::1] state) except -1:
        """Set `input`, `sigout`, `sum` and `winner` from `state`, which concatenates them in that order."""
        cdef Py_ssize_t i
        if state.shape[0] != self.n_inputs + 2 * self.n_outputs + 1:
            raise ValueError(f"state must have n_inputs + 2 * n_outputs + 1 values, got {state.shape[0]}")
        for i in range(self.n_inputs):
            self.signals[i] = <float>state[i]
        for i in range(self.n_outputs):
            self.sigouts[i], self.sums[i] = state[self.n_inputs + i], state[self.n_inputs + self.n_outputs + i]
        self.winner = <Py_ssize_t>state[state.shape[0] - 1]
        return 0

    cdef tuple make_cache_key(self):
        return self.hidden, (<char*>&self.genes[0, 0])[: self.hidden * 2 * self.connections * sizeof(float)]

    cdef int decode_genes(self) except -1:
        cdef Py_ssize_t slot, connection, label, out_count = 0
        cdef const float* neuron
        for slot in range(self.hidden):
            neuron = &self.genes[slot, 0]
            for connection in range(self.connections):
                if not 0 <= neuron[2 * connection] < self.n_inputs + self.n_outputs:
                    raise ValueError(f"a label must index an input or an output, got {neuron[2 * connection]}")
                label = <Py_ssize_t>neuron[2 * connection]
                self.in_indices[slot, connection] = min(label, self.n_inputs)
                self.in_weights[slot, connection] = self.out_weights[out_count] = neuron[2 * connection + 1]
                self.out_slots[out_count], self.out_indices[out_count] = slot, label - self.n_inputs
                out_count += label >= self.n_inputs
        self.out_count = out_count
        self.is_decoded = True
        return 0

    cdef int run(self) except -1:
        cdef Py_ssize_t slot, i, winner = 0, connections = self.connections
        cdef const float* signals = &self.signals[0]
        cdef const float* weights = &self.in_weights[0, 0]
        cdef const int* in_indices = &self.in_indices[0, 0]
        cdef float* activations = &self.activations[0]
        cdef float* totals = &self.totals[0]
        cdef double total
        if not self.is_decoded:
            self.decode_genes()
        for slot in range(self.hidden):
            total = 0
            for i in range(slot * connections, (slot + 1) * connections):
                total += <float>(weights[i] * signals[in_indices[i]])
            activations[slot] = <float>total
        for slot in range(self.hidden):
            activations[slot] = apply_logistic(activations[slot])
        for i in range(self.n_outputs):
            totals[i] = 0
        for i in range(self.out_count):
            totals[self.out_indices[i]] += activations[self.out_slots[i]] * self.out_weights[i]
        for i in range(self.n_outputs):
            self.sums[i], self.sigouts[i] = totals[i], apply_logistic(totals[i])
            if totals[i] >= totals[winner]:
                winner = i
        self.winner = winner
        return 0
