# A batch of networks. The kernel activates them in two layouts: with vectors across networks (lanes.pxi) or across one
# network's neurons (single_network.pxi). Both add in the same order, so they agree to the bit.
#
# A neuron is a row of weights: [inputs | bias | hidden layer's last activations | outputs]. The first three sections
# are its "terms". A network is a team: a list of rows. With direct links it also has a row [inputs | bias] for each
# output, whose sum the hidden layer then adds to.
#
# In a cascade, a neuron also receives the earlier slots' activations of the same step, and adds those last. Its row has
# a column for that for every slot, which follows the slot's recurrent column if there is one.

cimport cython

cdef struct Shape:
    Py_ssize_t n_inputs
    Py_ssize_t n_hidden
    Py_ssize_t n_outputs
    Py_ssize_t input_terms  # the inputs and the bias, so also the offset of the hidden activations among the terms
    Py_ssize_t n_terms
    Py_ssize_t row_size
    Py_ssize_t direct_size  # the weights of a network's direct rows; 0 without direct links
    Py_ssize_t n_recurrent  # the activations that persist to the next step: all or none
    Py_ssize_t slot_columns  # the columns in which a neuron receives input from one slot
    bint is_tanh
    bint is_cascade


@cython.final
cdef class Batch:
    """A validated view of neurons[neuron][row_size], teams[network][slot] and direct[network][output][input_terms]."""

    cdef const double[:, ::1] neurons
    cdef const Py_ssize_t[:, ::1] teams
    cdef const double[:, :, ::1] direct
    cdef Shape shape
    cdef Py_ssize_t count

    def __cinit__(
        self,
        const double[:, ::1] neurons not None,
        const Py_ssize_t[:, ::1] teams not None,
        int inputs,
        int outputs,
        bint bias,
        bint recurrent,
        bint is_tanh,
        const double[:, :, ::1] direct=None,
        bint cascade=False,
    ):
        self.neurons = neurons
        self.teams = teams
        self.count = teams.shape[0]
        self.shape.n_inputs = inputs
        self.shape.n_hidden = teams.shape[1]
        self.shape.n_outputs = outputs
        self.shape.input_terms = self.shape.n_inputs + bias
        self.shape.n_recurrent = recurrent * self.shape.n_hidden
        self.shape.slot_columns = recurrent + cascade
        self.shape.n_terms = self.shape.input_terms + self.shape.slot_columns * self.shape.n_hidden
        self.shape.row_size = self.shape.n_terms + outputs
        self.shape.is_tanh = is_tanh
        self.shape.is_cascade = cascade
        if direct is not None:
            self.set_direct(direct)
        elif self.shape.n_hidden == 0:
            raise ValueError("a network without direct links needs a hidden neuron")
        if min(inputs, outputs) < 1 or neurons.shape[1] != self.shape.row_size:
            raise ValueError(f"a neuron of these networks has {self.shape.row_size} weights, not {neurons.shape[1]}")
        cdef Py_ssize_t i
        cdef size_t max_index = 0
        cdef const Py_ssize_t* members = &teams[0, 0] if self.count * self.shape.n_hidden else NULL
        for i in range(self.count * self.shape.n_hidden):
            max_index = max(max_index, <size_t>members[i])
        if members != NULL and max_index >= <size_t>neurons.shape[0]:
            raise ValueError(f"a team names neuron {<Py_ssize_t>max_index}, but there are {neurons.shape[0]}")
        if neurons.shape[0] and not is_finite_array(&neurons[0, 0], neurons.shape[0] * self.shape.row_size):
            raise ValueError("the weights must be finite, but one is NaN or infinite")

    cdef int set_direct(self, const double[:, :, ::1] direct) except -1:
        if (
            direct.shape[0] != self.count or direct.shape[1] != self.shape.n_outputs
            or direct.shape[2] != self.shape.input_terms
        ):
            expected = [self.count, self.shape.n_outputs, self.shape.input_terms]
            actual = [direct.shape[0], direct.shape[1], direct.shape[2]]
            raise ValueError(f"the direct rows of these networks have the shape {expected}, not {actual}")
        self.direct = direct
        self.shape.direct_size = direct.shape[1] * direct.shape[2]
        cdef Py_ssize_t size = self.count * self.shape.direct_size
        if size and not is_finite_array(&direct[0, 0, 0], size):
            raise ValueError("the weights must be finite, but one is NaN or infinite")
        return 0

    cdef inline const double* get_neuron(self, Py_ssize_t network, Py_ssize_t slot) noexcept nogil:
        return &self.neurons[self.teams[network, slot], 0]


cdef bint is_finite_array(const double* values, Py_ssize_t count) noexcept nogil:
    """Return whether none of values[count] has the exponent of an infinity or a NaN."""
    cdef DoubleBits value
    cdef uint64_t carries = 0
    cdef Py_ssize_t i
    for i in range(count):
        value.value = values[i]
        carries |= (value.bits >> 52 & 0x7FF) + 1
    return carries < 0x800
