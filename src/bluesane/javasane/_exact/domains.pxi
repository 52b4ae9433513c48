# The loop that scores teams, and the evaluators of Python functions and of the stock domain.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs
from libc.stdint cimport int64_t

from bluesane.errors import BluesaneError

cdef enum:
    SIGNAL_CHECK_INTERVAL = 256  # steps


cdef class Evaluator:
    """The base class of a domain's evaluation loop. A subclass implements `evaluate`."""

    cdef readonly int64_t steps
    cdef Py_ssize_t n_inputs, n_outputs  # the minimum sizes that the domain requires

    cdef int start_team(self, Net net, Py_ssize_t team) except -1:
        return 0

    cdef double evaluate(self, Net net, Py_ssize_t attempt) except? -1:
        raise NotImplementedError

    cdef inline int count_step(self) except -1:
        self.steps += 1
        return PyErr_CheckSignals() if self.steps % SIGNAL_CHECK_INTERVAL == 0 else 0

    def score(
        self, const float[:, ::1] genes not None, const Py_ssize_t[:, ::1] teams not None, int n_inputs, int n_outputs,
        Py_ssize_t attempts, random,
    ):
        """Return the float32 sum of `attempts` evaluations for each row of `teams[team, slot]`, in order.

        The entries of `teams` are row indices into `genes[neuron, gene]`.
        """
        if n_inputs < self.n_inputs or n_outputs < self.n_outputs:
            raise ValueError(
                f"the domain needs {self.n_inputs} inputs and {self.n_outputs} outputs, got {n_inputs} and {n_outputs}"
            )
        cdef Net net = Net(n_inputs, n_outputs, teams.shape[1], genes.shape[1] // 2, random)
        result = np.empty(teams.shape[0])
        cdef double[::1] fitness = result
        cdef Py_ssize_t team, attempt
        cdef float total
        for team in range(teams.shape[0]):
            net.load_team(genes, &teams[team, 0])
            self.start_team(net, team)
            total = 0
            for attempt in range(attempts):
                total += <float>self.evaluate(net, attempt)
                PyErr_CheckSignals()
            fitness[team] = total
        return result


@cython.final
cdef class FunctionEvaluator(Evaluator):
    """Calls `function(net)`. The first team starts from `initial_state`, as does every team unless `carries_state`.

    `on_team_start` is called with each team's index, before its evaluations.
    """

    cdef object function, on_team_start
    cdef const double[::1] initial_state
    cdef bint carries_state
    cdef Net net

    def __cinit__(self, function, const double[::1] initial_state not None, bint carries_state, on_team_start):
        self.function = function
        self.initial_state = initial_state
        self.carries_state = carries_state
        self.on_team_start = on_team_start

    def get_final_state(self):
        """Return `input`, `sigout`, `sum` and `winner` after the last team, as one vector."""
        if self.net is None:
            return np.array(self.initial_state)
        return np.concatenate([self.net.input, self.net.sigout, self.net.sum, [self.net.winner]])

    cdef int start_team(self, Net net, Py_ssize_t team) except -1:
        self.net = net
        if team == 0 or not self.carries_state:
            net.restore_state(self.initial_state)
        self.on_team_start(team)
        return 0

    cdef double evaluate(self, Net net, Py_ssize_t attempt) except? -1:
        fitness = self.function(net)
        try:
            return fitness
        except (TypeError, OverflowError):
            hint = "; does it return a value?" if fitness is None else ""
            raise BluesaneError(f"the domain returned {fitness!r:.60}, which is not a float{hint}") from None


@cython.final
cdef class StockEvaluator(Evaluator):
    """Scores how accurately a network adds two random numbers from [0, 0.5)."""

    def __cinit__(self):
        self.n_inputs, self.n_outputs = 2, 1

    cdef double evaluate(self, Net net, Py_ssize_t attempt) except? -1:
        net.signals[0] = net.random() / 2
        net.signals[1] = net.random() / 2
        net.run()
        return 100 - 100 * fabs(<double>net.signals[0] + net.signals[1] - net.sigouts[0])
