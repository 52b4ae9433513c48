# The common code of Gymnasium's classic tasks: observations, actions, returns and moments. A task adds its `Dynamics`.
#
# Dynamics always advance complete groups of lanes, even for a single episode or one step from Python. So there is one
# copy of each task's code, and its results cannot depend on where an episode runs.

cdef enum:
    MAX_VALUES = 18  # in a state, an observation or an action
    FEW_VALUES = 6  # tasks with no more have episodes of a few steps, so they start one by a copy of this constant size

cdef struct LaneState:  # a column for each lane
    double state[MAX_VALUES][LANES]
    double observation[MAX_VALUES][LANES]  # the observation, before it is rounded, unless that is the state itself
    double action[MAX_VALUES][LANES]  # a discrete one is the index of a choice, in the first row
    double reward[LANES]
    int64_t ended[LANES]

cdef struct EpisodeAccumulator:  # a column for each lane's episode
    double returns[LANES]
    double latest[MAX_VALUES][LANES]  # an observation counts only once it has been acted on
    double sums[MAX_VALUES][LANES]
    double squares[MAX_VALUES][LANES]


cdef class Dynamics:
    """A task's equations. They hold no episode's state, so threads share them."""

    cdef readonly int state_size, n_inputs, n_outputs
    cdef readonly bint is_discrete  # the action is the first of the largest outputs
    cdef bint observes_state  # the observation is the state itself, so there is no `update_observation`
    cdef bint has_float64_observations
    cdef int64_t step_work  # as a Simulator estimates it, or 0 for the cost of a few equations

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        """Apply `lanes.action`, and write the `reward`, `ended`, and next `state` and `observation` of `lanes`."""

    cdef void update_observation(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        """Write `lanes.observation`, from `lanes.state`."""

    @cython.final
    cdef inline double* get_observation(self, LaneState* lanes, Py_ssize_t index) noexcept nogil:
        return &lanes.state[index][0] if self.observes_state else &lanes.observation[index][0]

    @cython.final
    cdef inline double round_observation(self, double value) noexcept nogil:
        return value if self.has_float64_observations else to_float32(value)

    @cython.final
    cdef inline Py_ssize_t count_lane_rows(self) noexcept nogil:
        """Return the rows of a `LaneState` that an episode carries between steps."""
        return FEW_VALUES if max(self.state_size, self.n_inputs) <= FEW_VALUES else MAX_VALUES

    def prepare_starts(self, const double[:, ::1] states not None):
        """Return the starts of a `ClassicSimulator`: each of states[start][state_size], then its observation."""
        cdef LaneState lanes
        cdef Py_ssize_t i, lane, count, first = 0, row_count = self.count_lane_rows()
        if states.shape[1] != self.state_size:
            raise ValueError(f"a state must have {self.state_size} values, got {states.shape[1]}")
        starts = empty((states.shape[0], 2 * row_count))
        cdef double[:, ::1] rows = starts
        memset(lanes.state, 0, row_count * sizeof(lanes.state[0]))
        memset(lanes.observation, 0, row_count * sizeof(lanes.observation[0]))
        while first < states.shape[0]:
            count = min(states.shape[0] - first, <Py_ssize_t>LANES)
            for lane in range(count):
                copy_strided(&lanes.state[0][0] + lane, LANES, &states[first + lane, 0], 1, self.state_size)
            self.update_observation(&lanes, count)
            for lane in range(count):
                for i in range(row_count):
                    rows[first + lane, i] = lanes.state[i][lane]
                    rows[first + lane, row_count + i] = self.get_observation(&lanes, i)[lane]
            first += count
        return starts

    def observe(self, const double[::1] state not None):
        """Return the observation of state[state_size]."""
        cdef LaneState lanes
        self.load_state(&lanes, state)
        return [self.round_observation(self.get_observation(&lanes, i)[0]) for i in range(self.n_inputs)]

    def step(self, const double[::1] state not None, const double[::1] action not None):
        """Return the next state, the reward, and whether the episode has ended."""
        cdef LaneState lanes
        if action.shape[0] != (1 if self.is_discrete else self.n_outputs):
            raise ValueError(f"action has the wrong number of values: {action.shape[0]}")
        self.load_state(&lanes, state)
        for i in range(action.shape[0]):
            lanes.action[i][0] = to_float32(action[i])
        self.advance(&lanes, 1)
        return [lanes.state[i][0] for i in range(self.state_size)], lanes.reward[0], bool(lanes.ended[0])

    cdef int load_state(self, LaneState* lanes, const double[::1] state) except -1:
        """Clear `lanes`, and write state[state_size] and its observation to the first lane."""
        if state.shape[0] != self.state_size:
            raise ValueError(f"state must have {self.state_size} values, got {state.shape[0]}")
        memset(lanes, 0, sizeof(LaneState))
        for i in range(self.state_size):
            lanes.state[i][0] = state[i]
        self.update_observation(lanes, 1)
        return 0


cdef inline void select_actions(
    Writable choices, Readable outputs, Readable output_map, Py_ssize_t count, Py_ssize_t lane_count
) noexcept nogil:
    """Write the argmax of the mapped outputs[count][LANES] to choices[LANES]. It vectorizes if `count` is a constant."""
    cdef double value, best, choice
    cdef Py_ssize_t i, lane
    for lane in range(pad_to_groups(lane_count)):
        choice, best = 0, multiply_add(outputs[lane], output_map[0], output_map[count])
        for i in range(1, count):
            value = multiply_add(outputs[i * LANES + lane], output_map[i], output_map[count + i])
            choice = i if value > best else choice
            best = select_max(value, best)
        choices[lane] = choice


cdef inline void write_actions(
    Writable actions, Readable outputs, double scale, double offset, Py_ssize_t lane_count
) noexcept nogil:
    """Write the mapped outputs[LANES] to actions[LANES]."""
    cdef Py_ssize_t lane
    for lane in range(pad_to_groups(lane_count)):
        actions[lane] = to_float32(multiply_add(outputs[lane], scale, offset))


cdef inline void write_inputs(
    Writable inputs, Writable latest, Writable sums, Writable squares, Readable observation, double scale, double offset,
    Py_ssize_t lane_count, bint is_rounded,
) noexcept nogil:
    """Accumulate `latest` in `sums` and `squares`, then write `latest` and `inputs` from `observation`. All are [LANES]."""
    cdef Py_ssize_t group, lane, i
    for group in range(pad_to_groups(lane_count) // GROUP):
        disable_vectorization()
        for i in range(GROUP):
            lane = group * GROUP + i
            sums[lane] += latest[lane]
            squares[lane] = multiply_add(latest[lane], latest[lane], squares[lane])
            latest[lane] = to_float32(observation[lane]) if is_rounded else observation[lane]
            inputs[lane] = multiply_add(latest[lane], scale, offset)


@cython.final
cdef class ClassicSimulator(Simulator):
    """An episode scores the sum of its rewards. Observations and actions have the precision of Gymnasium's."""

    cdef Dynamics dynamics
    cdef LaneState* lanes
    cdef EpisodeAccumulator* totals
    cdef Py_ssize_t value_count  # the rows in use: FEW_VALUES or MAX_VALUES
    cdef double input_map[2 * MAX_VALUES]
    cdef double output_map[2 * MAX_VALUES]

    def __cinit__(
        self, Dynamics dynamics not None, const double[:, ::1] input_map not None, const double[:, ::1] output_map not None
    ):
        """The maps are an Activator's. Starts come from `dynamics.prepare_starts`."""
        self.dynamics = dynamics
        self.n_inputs = dynamics.n_inputs
        self.n_outputs = dynamics.n_outputs
        self.value_count = dynamics.count_lane_rows()
        self.start_size = 2 * self.value_count
        self.has_moments = True
        copy_map(self.input_map, input_map, self.n_inputs)
        copy_map(self.output_map, output_map, self.n_outputs)
        self.lanes = <LaneState*>self.allocate((sizeof(LaneState) + sizeof(EpisodeAccumulator)) // sizeof(double))
        self.totals = <EpisodeAccumulator*>(self.lanes + 1)

    cdef int64_t estimate_step_work(self, double step_seconds) noexcept:
        return self.dynamics.step_work or 150

    cdef void start_episode(self, Py_ssize_t lane, const double* start, double* inputs) noexcept nogil:
        if self.value_count == FEW_VALUES:
            self.load_start_specialized(lane, start, FEW_VALUES)
        else:
            self.load_start_specialized(lane, start, MAX_VALUES)
        self.totals.returns[lane] = 0
        apply_map(inputs + lane, LANES, &self.totals.latest[0][lane], LANES, self.input_map, self.n_inputs)

    cdef inline void load_start_specialized(self, Py_ssize_t lane, const double* start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            self.lanes.state[i][lane], self.lanes.observation[i][lane] = start[i], start[count + i]
            self.totals.latest[i][lane] = self.dynamics.round_observation(start[count + i])
            self.totals.sums[i][lane] = self.totals.squares[i][lane] = 0

    cdef void step(self, Py_ssize_t lane_count, const double* outputs, double* inputs) noexcept nogil:
        cdef LaneState* lanes = self.lanes
        # So that the compiler sees that the two do not overlap.
        cdef EpisodeAccumulator* totals = <EpisodeAccumulator*>(lanes + 1)
        cdef Py_ssize_t i, lane
        if not self.dynamics.is_discrete:
            for i in range(self.n_outputs):
                write_actions(
                    lanes.action[i], outputs + i * LANES, self.output_map[i], self.output_map[self.n_outputs + i],
                    lane_count,
                )
        elif self.n_outputs == 2:
            select_actions(lanes.action[0], outputs, self.output_map, 2, lane_count)
        elif self.n_outputs == 3:
            select_actions(lanes.action[0], outputs, self.output_map, 3, lane_count)
        else:
            select_actions(lanes.action[0], outputs, self.output_map, self.n_outputs, lane_count)
        self.dynamics.advance(lanes, lane_count)
        if self.dynamics.has_float64_observations:
            self.observe_specialized(totals, inputs, lane_count, False)
        else:
            self.observe_specialized(totals, inputs, lane_count, True)
        for lane in range(pad_to_groups(lane_count)):
            totals.returns[lane] += lanes.reward[lane]
        memcpy(self.ended, lanes.ended, sizeof(lanes.ended))

    cdef inline void observe_specialized(
        self, EpisodeAccumulator* totals, double* inputs, Py_ssize_t lane_count, bint is_rounded
    ) noexcept nogil:
        cdef LaneState* lanes = self.lanes
        cdef Py_ssize_t i
        for i in range(self.n_inputs):
            write_inputs(
                inputs + i * LANES, totals.latest[i], totals.sums[i], totals.squares[i],
                self.dynamics.get_observation(lanes, i), self.input_map[i], self.input_map[self.n_inputs + i], lane_count,
                is_rounded,
            )

    cdef void move_lane(self, Py_ssize_t lane, Py_ssize_t source) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.value_count):  # each step writes the other rows before it reads them
            self.lanes.state[i][lane] = self.lanes.state[i][source]
            self.lanes.observation[i][lane] = self.lanes.observation[i][source]
            self.totals.latest[i][lane] = self.totals.latest[i][source]
            self.totals.sums[i][lane] = self.totals.sums[i][source]
            self.totals.squares[i][lane] = self.totals.squares[i][source]
        self.totals.returns[lane] = self.totals.returns[source]

    cdef double get_score(self, Py_ssize_t lane, int64_t steps, int64_t max_steps) noexcept nogil:
        return self.totals.returns[lane]

    cdef void write_moments(self, Py_ssize_t lane, int64_t steps, double* moments) noexcept nogil:
        write_lane_moments(moments, self.n_inputs, steps, NULL, &self.totals.sums[0][lane], &self.totals.squares[0][lane])


cdef inline void copy_row(double* target, const double* source, Py_ssize_t lane_count) noexcept nogil:
    memcpy(target, source, pad_to_groups(lane_count) * sizeof(double))  # of a fixed size, GCC would make a slow string move


cdef void compute_sincos_row(Writable cosines, Writable sines, Readable angles, Py_ssize_t lane_count) noexcept nogil:
    """Write cosines[LANES] and sines[LANES], from angles[LANES]."""
    cdef SineCosine angle
    cdef Py_ssize_t lane
    for lane in range(pad_to_groups(lane_count)):
        angle = compute_sincos(angles[lane])
        cosines[lane], sines[lane] = angle.cosine, angle.sine
