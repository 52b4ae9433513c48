# A batch of episodes, and the interface of the simulators that run it.

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport NAN


class SimulatorError(Exception):
    """A user's simulator has failed. The arguments are a message, and the status that the failing function returned."""


cdef class Simulator(ScratchBuffer):
    """One thread's simulator of up to LANES episodes. It uses inputs[n_inputs][LANES] and outputs[n_outputs][LANES]."""

    cdef Py_ssize_t n_inputs
    cdef Py_ssize_t n_outputs
    cdef Py_ssize_t start_size  # the values from which an episode starts
    cdef bint has_moments
    cdef const char* error_message  # set to abort every episode
    cdef int64_t error_status
    cdef int64_t ended[LANES]  # set by `step`

    cdef int64_t estimate_step_work(self, double step_seconds) noexcept:
        """Return the cost of one lane's step in multiply-adds, given the time that the caller has measured."""
        return 0

    cdef void start_episode(self, Py_ssize_t lane, const double* start, double* inputs) noexcept nogil:
        """Reset `lane` to start[start_size], and write its column of `inputs`."""

    cdef void step(self, Py_ssize_t lane_count, const double* outputs, double* inputs) noexcept nogil:
        """Apply `outputs` to the first `lane_count` lanes, and write `inputs` and `self.ended`."""

    cdef void move_lane(self, Py_ssize_t lane, Py_ssize_t source) noexcept nogil:
        """Move the episode in the lane `source` to `lane`."""

    cdef double get_score(self, Py_ssize_t lane, int64_t steps, int64_t max_steps) noexcept nogil:
        return 0

    cdef void write_moments(self, Py_ssize_t lane, int64_t steps, double* moments) noexcept nogil:
        """Write moments[MOMENT_COUNT][n_inputs] for the finished episode in `lane`."""


@cython.final
cdef class Rollout:
    """An episode for each network and start, and the results, which do not depend on the workers that run them.

    `scores` is [network][start], with NaN for an unfinished episode. With `has_moments`, `moments` is
    [network][start][MOMENT_COUNT][n_inputs], of the observations acted on. `step_seconds` is the measured time of a
    user's step, which decides only how many lanes and threads are used, and how often Ctrl-C is polled.
    """

    cdef Batch batch
    cdef const double[:, ::1] starts
    cdef double[:, ::1] score_view
    cdef double[:, :, :, ::1] moment_view
    cdef bint has_moments
    cdef int64_t max_steps
    cdef double step_seconds
    cdef Py_ssize_t episode_count
    cdef Py_ssize_t claimed_count
    cdef PyThread_type_lock lock
    cdef readonly object scores
    cdef readonly object moments
    cdef readonly int64_t steps
    cdef readonly Py_ssize_t worker_count
    cdef public bint cancelled

    def __cinit__(
        self, Batch batch not None, const double[:, ::1] starts not None, int64_t max_steps, bint has_moments=False,
        double step_seconds=0,
    ):
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, got {max_steps}")
        self.batch = batch
        self.starts = starts
        self.max_steps = max_steps
        self.step_seconds = step_seconds
        self.episode_count = batch.count * starts.shape[0]
        self.scores = empty((batch.count, starts.shape[0]))
        self.score_view = self.scores
        self.has_moments = has_moments
        if has_moments:
            self.moments = empty((batch.count, starts.shape[0], MOMENT_COUNT, batch.shape.n_inputs))
            self.moment_view = self.moments
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError
        self.reset()

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cpdef reset(self):
        """Discard all results, so that the episodes can run again."""
        cdef Py_ssize_t i
        cdef double* scores = &self.score_view[0, 0] if self.episode_count else NULL
        for i in range(self.episode_count):
            scores[i] = NAN
        self.claimed_count = self.worker_count = self.steps = 0
        self.cancelled = False

    def compute_means(self, double limit):
        """Return each network's mean score, or None if one is NaN or beyond `limit`.

        It is also None unless there are one or two starts, since NumPy adds more in an order of its own.
        """
        cdef Py_ssize_t network, count = self.starts.shape[0]
        if not 1 <= count <= 2:
            return None
        means = empty(self.batch.count)
        cdef double[::1] view = means
        for network in range(self.batch.count):
            view[network] = (self.score_view[network, 0] + (self.score_view[network, 1] if count == 2 else 0)) / count
            if not fabs(view[network]) <= limit:
                return None
        return means

    @property
    def layout(self):
        """Rollouts on one simulator can share a worker if this integer is equal."""
        return encode_layout(&self.batch.shape)

    @property
    def hidden(self):
        return self.batch.shape.n_hidden


cdef int64_t encode_layout(const Shape* shape) noexcept nogil:
    """Return a bit for each property of `shape`, except for its numbers of inputs, outputs and slots."""
    return (
        (shape.input_terms - shape.n_inputs) | (shape.direct_size != 0) << 1 | shape.is_tanh << 2
        | shape.is_cascade << 3 | (shape.slot_columns - shape.is_cascade) << 4
    )
