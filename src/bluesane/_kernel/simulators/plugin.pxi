# A user's compiled simulator. Its networks run in lanes, and so does its step if that has a vector form.

from bluesane.plugin cimport ENDED, RUNNING, reset_function, step_function

# The functions that tasks/compiled generates from Python. A negative status identifies an error.
ctypedef int64_t (*generated_reset_function)(
    double* state, double* observation, uint64_t seed, const double* parameters
) noexcept nogil
ctypedef int64_t (*generated_step_function)(
    double* state, const double* action, double* observation, double* reward, const double* parameters
) noexcept nogil
# Each array but `parameters` is [field][LANES]. States beyond `lane_count` are left unchanged.
ctypedef void (*vector_step_function)(
    double* states, const double* actions, double* observations, double* rewards, const double* parameters,
    int64_t* statuses, int64_t lane_count,
) noexcept nogil

cdef enum:
    NEEDS_SCALAR = 3  # a vector step left this lane unchanged, as it does for the sine of a huge angle

LANE_COUNT = LANES
NEEDS_SCALAR_STATUS = NEEDS_SCALAR


def pack_seeds(list seeds not None):
    """Return the starts of a `PluginSimulator`: an array [seed][1] of doubles that have the seeds' 64 bits."""
    starts = empty((len(seeds), 1))
    cdef double[:, ::1] rows = starts
    cdef uint64_t bits
    cdef Py_ssize_t row
    for row, bits in enumerate(seeds[: rows.shape[0]]):
        memcpy(&rows[row, 0], &bits, sizeof(double))
    return starts


cdef inline void add_lane_moments(
    Writable sums, Writable squares, Readable observations, Readable origins, Py_ssize_t width
) noexcept nogil:
    """Add observations[width] - origins[width] to sums[width], and its square to squares[width]."""
    cdef Py_ssize_t lane
    cdef double deviation
    for lane in range(width):
        deviation = observations[lane] - origins[lane]
        sums[lane] += deviation
        squares[lane] += deviation * deviation


cdef inline void map_lanes(
    Writable targets, Readable sources, double scale, double offset, Py_ssize_t width
) noexcept nogil:
    """Write sources[width] * scale + offset to targets[width]."""
    cdef Py_ssize_t lane
    for lane in range(width):
        targets[lane] = multiply_add(sources[lane], scale, offset)


cdef inline uint64_t mask_observations(Writable observations, const int64_t* ended, Py_ssize_t width) noexcept nogil:
    """Zero observations[width] where the episode has ended. Return nonzero if any other is NaN or infinite."""
    cdef Py_ssize_t lane
    cdef DoubleBits number
    cdef uint64_t carries = 0
    for lane in range(width):
        number.value = observations[lane]
        number.bits &= <uint64_t>(ended[lane] - 1)
        observations[lane] = number.value
        carries |= (number.bits << 1 >> 53) + 1  # only the largest exponent carries into bit 11
    return carries >> 11


@cython.final
cdef class PluginSimulator(Simulator):
    """An episode scores the sum of its rewards. Its start comes from `pack_seeds`."""

    cdef reset_function reset_episode
    cdef step_function step_episode
    cdef generated_reset_function generated_reset
    cdef generated_step_function generated_step
    cdef vector_step_function vector_step
    cdef Py_ssize_t row_size  # a state, then the state of its random generator
    cdef double* states[LANES]  # lanes swap these, so a scalar step's state never moves in mid-episode
    cdef double* observation
    cdef double* action
    cdef double* parameters
    cdef double* input_map
    cdef double* output_map
    # These are [field][LANES]. The first six are contiguous, and hold all that an episode carries between steps.
    cdef double* returns
    cdef double* observations
    cdef double* origins  # each episode's first observation
    cdef double* sums
    cdef double* squares
    cdef double* lane_states
    cdef Py_ssize_t carried_count
    cdef double* actions
    cdef double* rewards
    cdef int64_t statuses[LANES]

    def __cinit__(
        self, size_t reset, size_t step, int state_size, const double[:, ::1] input_map not None,
        const double[:, ::1] output_map not None, bint is_reset_generated=False, bint is_step_generated=False,
        size_t vector_step=0, tuple parameters not None=(),
    ):
        """`reset`, `step` and `vector_step` are addresses. The maps are an Activator's."""
        cdef Py_ssize_t i
        if reset == 0 or step == 0 or state_size < 0:
            raise ValueError("reset and step must not be null, and state_size must be at least 0")
        if is_reset_generated:
            self.generated_reset = <generated_reset_function>reset
        else:
            self.reset_episode = <reset_function>reset
        if is_step_generated:
            self.generated_step = <generated_step_function>step
        else:
            self.step_episode = <step_function>step
        self.vector_step = <vector_step_function>vector_step
        self.row_size = <Py_ssize_t>state_size + 1
        self.start_size = 1
        self.has_moments = True
        self.n_inputs = input_map.shape[1]
        self.n_outputs = output_map.shape[1]
        self.carried_count = 1 + 4 * self.n_inputs + (self.row_size if vector_step else 0)
        self.returns = self.allocate(
            LANES * (self.carried_count + self.n_outputs + 1 + self.row_size)
            + 3 * self.n_inputs + 3 * self.n_outputs + len(parameters)
        )
        self.observations = self.returns + LANES
        self.origins = self.observations + LANES * self.n_inputs
        self.sums = self.origins + LANES * self.n_inputs
        self.squares = self.sums + LANES * self.n_inputs
        self.lane_states = self.squares + LANES * self.n_inputs
        self.actions = self.returns + LANES * self.carried_count
        self.rewards = self.actions + LANES * self.n_outputs
        for i in range(LANES):
            self.states[i] = self.rewards + LANES + i * self.row_size
        self.observation = self.rewards + LANES * (1 + self.row_size)
        self.input_map = self.observation + self.n_inputs
        self.action = self.input_map + 2 * self.n_inputs
        self.output_map = self.action + self.n_outputs
        self.parameters = self.output_map + 2 * self.n_outputs
        copy_map(self.input_map, input_map, self.n_inputs)
        copy_map(self.output_map, output_map, self.n_outputs)
        for i in range(len(parameters)):
            self.parameters[i] = parameters[i]

    cdef int64_t estimate_step_work(self, double step_seconds) noexcept:
        cdef int64_t work = <int64_t>(min(step_seconds, 1.0) * 2e10) if step_seconds > 0 else 0
        # A vector step gains from lanes however slow it is.
        return work if self.vector_step == NULL else min(work, <int64_t>SLOW_STEP)

    cdef inline void record_failure(self, const char* error_message, int64_t status) noexcept nogil:
        if self.error_message == NULL:
            self.error_message = error_message
            self.error_status = status

    cdef void start_episode(self, Py_ssize_t lane, const double* start, double* inputs) noexcept nogil:
        cdef double* state = self.states[lane]
        cdef uint64_t seed
        cdef int64_t status
        cdef Py_ssize_t i
        memcpy(&seed, start, sizeof(double))
        memset(state, 0, self.row_size * sizeof(double))
        memcpy(state + self.row_size - 1, &seed, sizeof(double))
        memset(self.observation, 0, self.n_inputs * sizeof(double))
        if self.generated_reset != NULL:
            status = self.generated_reset(state, self.observation, seed, self.parameters)
        else:
            status = self.reset_episode(state, self.observation, seed)
        if status != RUNNING:
            self.record_failure("reset did not return 1", status)
        if not is_finite_array(self.observation, self.n_inputs):
            self.record_failure("an observation was NaN or infinite", RUNNING)
        self.returns[lane] = 0
        for i in range(2 * self.n_inputs):
            self.sums[i * LANES + lane] = 0  # and the squares
        copy_strided(self.origins + lane, LANES, self.observation, 1, self.n_inputs)
        copy_strided(self.observations + lane, LANES, self.observation, 1, self.n_inputs)
        apply_map(inputs + lane, LANES, self.observation, 1, self.input_map, self.n_inputs)
        if self.vector_step != NULL:
            copy_strided(self.lane_states + lane, LANES, state, 1, self.row_size)

    cdef inline void step_lane(self, Py_ssize_t lane, const double* outputs) noexcept nogil:
        """Call the scalar step, and write the lane's observation, reward and status."""
        cdef double* state = self.states[lane]
        cdef double reward = 0
        # What the simulator leaves unwritten must not come from another lane.
        memset(self.observation, 0, self.n_inputs * sizeof(double))
        apply_map(self.action, 1, outputs + lane, LANES, self.output_map, self.n_outputs)
        if self.generated_step != NULL:
            self.statuses[lane] = self.generated_step(state, self.action, self.observation, &reward, self.parameters)
        else:
            self.statuses[lane] = self.step_episode(state, self.action, self.observation, &reward)
        self.rewards[lane] = reward
        copy_strided(self.observations + lane, LANES, self.observation, 1, self.n_inputs)

    cdef void step_vector_lane(self, Py_ssize_t lane, const double* outputs) noexcept nogil:
        """Call the scalar step on a state that is stored in `lane_states`."""
        copy_strided(self.states[lane], 1, self.lane_states + lane, LANES, self.row_size)
        self.step_lane(lane, outputs)
        copy_strided(self.lane_states + lane, LANES, self.states[lane], 1, self.row_size)

    cdef inline void step_specialized(
        self, Py_ssize_t lane_count, Py_ssize_t width, const double* outputs, double* inputs
    ) noexcept nogil:
        """`width` is `lane_count`, padded if the loops should use whole vectors."""
        cdef Py_ssize_t lane, i, n_inputs = self.n_inputs, n_outputs = self.n_outputs
        cdef uint64_t invalid = 0, needs_scalar = 0
        cdef double* returns = self.returns
        cdef const double* rewards = self.rewards
        for i in range(n_inputs):  # an observation counts only here, since an episode's last one is never acted on
            add_lane_moments(
                self.sums + i * LANES, self.squares + i * LANES, self.observations + i * LANES, self.origins + i * LANES,
                width,
            )
        if self.vector_step == NULL:
            for lane in range(lane_count):
                self.step_lane(lane, outputs)
                if unlikely(<uint64_t>self.statuses[lane] - RUNNING > 1):
                    break
        elif lane_count == 1:
            self.step_vector_lane(0, outputs)
        else:
            for i in range(n_outputs):
                map_lanes(
                    self.actions + i * LANES, outputs + i * LANES, self.output_map[i], self.output_map[n_outputs + i],
                    width,
                )
            self.vector_step(
                self.lane_states, self.actions, self.observations, self.rewards, self.parameters, self.statuses,
                lane_count,
            )
            for lane in range(width):
                needs_scalar |= self.statuses[lane] == NEEDS_SCALAR
            if unlikely(needs_scalar != 0):
                for lane in range(lane_count):
                    if self.statuses[lane] == NEEDS_SCALAR:
                        self.step_vector_lane(lane, outputs)
        for lane in range(lane_count, width):
            self.statuses[lane] = ENDED
        for lane in range(width):
            self.ended[lane] = self.statuses[lane] != RUNNING
            invalid |= (<uint64_t>self.statuses[lane] - RUNNING) >> 1
        for lane in range(width):
            returns[lane] += rewards[lane]
        if unlikely(invalid != 0):
            for lane in range(lane_count):
                if self.statuses[lane] != RUNNING and self.statuses[lane] != ENDED:
                    self.record_failure("step returned neither 1 nor 2", self.statuses[lane])
        for i in range(n_inputs):
            invalid |= mask_observations(self.observations + i * LANES, self.ended, width)
            map_lanes(
                inputs + i * LANES, self.observations + i * LANES, self.input_map[i], self.input_map[n_inputs + i], width
            )
        if unlikely(invalid != 0):
            self.record_failure("an observation was NaN or infinite", RUNNING)

    cdef void step(self, Py_ssize_t lane_count, const double* outputs, double* inputs) noexcept nogil:
        cdef Py_ssize_t lane
        if self.error_message == NULL:
            if lane_count == 1:
                self.step_specialized(1, 1, outputs, inputs)
            elif lane_count > LANES - GROUP:
                self.step_specialized(lane_count, LANES, outputs, inputs)
            else:
                self.step_specialized(lane_count, pad_to_groups(lane_count), outputs, inputs)
        if unlikely(self.error_message != NULL):
            for lane in range(lane_count):
                self.ended[lane] = 1

    cdef void move_lane(self, Py_ssize_t lane, Py_ssize_t source) noexcept nogil:
        self.states[lane], self.states[source] = self.states[source], self.states[lane]
        copy_strided(self.returns + lane, LANES, self.returns + source, LANES, self.carried_count)

    cdef double get_score(self, Py_ssize_t lane, int64_t steps, int64_t max_steps) noexcept nogil:
        return self.returns[lane]

    cdef void write_moments(self, Py_ssize_t lane, int64_t steps, double* moments) noexcept nogil:
        write_lane_moments(moments, self.n_inputs, steps, self.origins + lane, self.sums + lane, self.squares + lane)
