# Runs episodes in lanes, and refills a lane when its episode ends.
#
# Several workers, on their own threads, may claim the episodes of one rollout. And one worker may hold the episodes of
# several rollouts, which stay in their lanes between calls.

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX

cdef enum:
    # Work is counted in multiply-adds: 20,000 to 80,000 per microsecond, by variant.
    WORK_BEFORE_FIRST_POLL = 4000000
    MIN_WORK_PER_THREAD = 24000000
    WORK_BETWEEN_POLLS = 400000000
    # Networks take fewer lanes when their weights would overflow a level 2 cache.
    WEIGHTS_IN_CACHE = 65536
    # Lanes gain little when the simulator outweighs the networks, so episodes are left for other threads.
    SLOW_STEP = 3000
    VERY_SLOW_STEP = 40000
    # However small the networks and the simulator, the latency of a step is that of this much work.
    MIN_STEP_LATENCY = 1000


cdef inline Py_ssize_t find_highest_bit(uint64_t bits) noexcept nogil:
    """Return the index of the highest set bit. It is read from a double's exponent, which every compiler supports."""
    cdef DoubleBits number
    number.value = <int64_t>bits
    return (number.bits >> 52) - 1023


cdef struct Progress:  # of one worker in one rollout
    void* rollout
    void* batch
    Py_ssize_t unfinished_count  # of the episodes that the worker has claimed
    bint is_drained  # no episode is left to claim
    int64_t steps


@cython.final
cdef class Assignment:
    """Owns a `Progress`, and a reference to the rollout that it points to."""

    cdef Rollout rollout
    cdef Progress progress


cdef struct Episode:
    Progress* progress
    Py_ssize_t network
    Py_ssize_t start


@cython.final
cdef class Worker:
    """One thread's lanes, on its own `simulator`. Active episodes are packed into the first lanes.

    After an exception from a `run_` method, it must be discarded.
    """

    cdef Simulator simulator
    cdef Lanes lanes
    cdef ScratchBuffer single_buffer
    cdef double* single_network
    cdef bint is_single_loaded
    cdef list assignments  # the unfinished ones
    cdef bint has_finished_assignment
    cdef Episode next_episode  # of the latest assignment, whose `progress` is NULL once it has finished
    cdef Py_ssize_t pending_count  # episodes claimed but not started
    cdef Py_ssize_t finished_count  # episodes since the latest assignment
    cdef int64_t step_work  # of the simulator
    cdef int64_t max_idle_work  # what vacant lanes may still cost in `run_while_full`
    cdef int64_t tick
    cdef int64_t stop_tick  # at which the current call returns
    cdef int64_t next_deadline  # a lower bound on the active episodes' deadlines
    cdef Episode episodes[LANES]
    cdef int64_t deadline[LANES]
    cdef readonly Py_ssize_t active_count
    cdef readonly int64_t steps  # of all episodes, finished or not

    def __cinit__(self, Simulator simulator not None):
        self.simulator = simulator
        self.assignments = []

    @property
    def is_idle(self):
        return not self.assignments

    @property
    def min_age(self):
        """The steps that its youngest episode has taken, or 0 if it has none."""
        cdef int64_t age = INT64_MAX if self.active_count else 0
        cdef Py_ssize_t lane
        for lane in range(self.active_count):
            age = min(age, self.count_steps(lane, <Rollout>self.episodes[lane].progress.rollout))
        return age

    @property
    def byte_count(self):
        """The size of its buffers."""
        return sizeof(double) * (
            self.simulator.size + (0 if self.lanes is None else self.lanes.size + self.single_buffer.size)
        )

    def submit(self, Rollout rollout not None):
        """Make `rollout` the source of new episodes. All those of earlier rollouts must have started."""
        cdef Shape* shape = &rollout.batch.shape
        cdef Assignment assignment
        cdef Batch widest = rollout.batch
        if shape.n_inputs != self.simulator.n_inputs or shape.n_outputs != self.simulator.n_outputs:
            raise ValueError("the networks do not match the simulator's numbers of inputs and outputs")
        if rollout.starts.shape[1] != self.simulator.start_size:
            raise ValueError(f"a start must have {self.simulator.start_size} values, got {rollout.starts.shape[1]}")
        if rollout.has_moments and not self.simulator.has_moments:
            raise ValueError("the rollout has moments, but the simulator collects none")
        if self.assignments:
            if self.can_start_episode() or self.active_count > self.lanes.capacity:
                raise ValueError("the worker has no vacant lane; call run_while_full first")
            if encode_layout(shape) != encode_layout(&self.lanes.shape):
                raise ValueError("the rollout's layout differs from that of the active episodes")
        for assignment in self.assignments:
            if assignment.rollout.batch.shape.n_hidden > widest.shape.n_hidden:
                widest = assignment.rollout.batch
        self.step_work = self.simulator.estimate_step_work(rollout.step_seconds)
        self.resize_lanes(widest)
        assignment = Assignment.__new__(Assignment)
        assignment.rollout = rollout
        assignment.progress = Progress(<void*>rollout, <void*>rollout.batch, 0, False, 0)
        self.assignments.append(assignment)
        self.next_episode.progress = &assignment.progress
        self.finished_count = 0
        rollout.worker_count += 1

    def run_while_full(self, int64_t max_idle_work=0):
        """Step until a lane is vacant and no episode is left to start. Return the rollouts that have finished.

        While the latest rollout is unfinished, it continues until vacant lanes have cost `max_idle_work` multiply-adds.
        """
        self.max_idle_work = max(max_idle_work, 0)
        self.stop_tick = INT64_MAX
        return self.run(True, None)

    def run_until_finished(self, request_threads=None, int64_t max_steps=INT64_MAX):
        """Step until this worker's part of a rollout has finished, or for `max_steps`. Return the finished rollouts.

        If the latest rollout proves long, `request_threads(n)` is called once, where n more workers would have work.
        """
        self.stop_tick = self.tick + min(max_steps, INT64_MAX - self.tick)
        return self.run(False, request_threads)

    cdef list run(self, bint needs_full_lanes, request_threads):
        cdef int64_t work = WORK_BEFORE_FIRST_POLL
        cdef double spent = 0
        cdef Py_ssize_t waiting
        cdef bint is_done
        if not self.assignments:
            return []
        cdef Rollout rollout = (<Assignment>self.assignments[len(self.assignments) - 1]).rollout
        while not rollout.cancelled:
            with nogil:
                is_done = self.advance(work, needs_full_lanes)
            if is_done:
                break
            PyErr_CheckSignals()
            spent += work
            work = min(2 * work, <int64_t>WORK_BETWEEN_POLLS)
            # Assume that a waiting episode costs what a started one has cost so far.
            waiting = rollout.episode_count - rollout.claimed_count
            if request_threads is not None and (
                spent * waiting > <double>MIN_WORK_PER_THREAD * (self.finished_count + self.active_count)
            ):
                request_threads((waiting + GROUP - 1) // GROUP if self.lanes.capacity else waiting)
                request_threads = None
        if self.simulator.error_message != NULL:
            raise SimulatorError(self.simulator.error_message.decode("ascii"), self.simulator.error_status)
        return self.pop_finished_rollouts()

    cdef list pop_finished_rollouts(self):
        cdef Assignment assignment
        cdef list finished = [], unfinished = []
        for assignment in self.assignments:
            if assignment.progress.unfinished_count or not assignment.progress.is_drained:
                unfinished.append(assignment)
                continue
            assignment.rollout.steps += assignment.progress.steps
            finished.append(assignment.rollout)
            if self.next_episode.progress == &assignment.progress:
                self.next_episode.progress = NULL
        self.assignments = unfinished
        self.has_finished_assignment = False
        return finished

    cdef int resize_lanes(self, Batch widest) except -1:
        """Fit the lanes to the networks of `widest`, and keep the active episodes."""
        cdef Shape* shape = &widest.shape
        cdef Py_ssize_t lane, capacity = min(
            <Py_ssize_t>LANES, WEIGHTS_IN_CACHE // (shape.n_hidden * shape.row_size + shape.direct_size)
        )
        if self.step_work > SLOW_STEP:
            capacity = 0 if self.step_work > VERY_SLOW_STEP else min(capacity, <Py_ssize_t>GROUP)
        capacity = max(capacity & -GROUP, pad_to_groups(self.active_count))
        if self.lanes is not None and self.lanes.capacity == capacity and self.lanes.shape.n_hidden == shape.n_hidden:
            if encode_layout(shape) == encode_layout(&self.lanes.shape):
                return 0
        cdef Lanes lanes = Lanes(widest, capacity)
        cdef ScratchBuffer single_buffer = ScratchBuffer()
        self.single_network = single_buffer.allocate(get_single_size(shape))
        self.single_buffer = single_buffer
        for lane in range(self.active_count):
            load_episode(lanes, lane, &self.episodes[lane])
            lanes.copy_state(lane, self.lanes, lane)
        self.lanes = lanes
        return 0

    cdef inline bint can_start_episode(self) noexcept nogil:
        return self.pending_count or (self.next_episode.progress != NULL and not self.next_episode.progress.is_drained)

    cdef bint reserve_episodes(self) noexcept nogil:
        """Claim episodes if none is pending, and return whether one is. Claims shrink, so that threads finish together."""
        if self.pending_count == 0 and self.can_start_episode():
            self.claim_episodes(<Rollout>self.next_episode.progress.rollout, self.next_episode.progress)
        return self.pending_count > 0

    cdef inline void claim_episodes(self, Rollout rollout, Progress* progress) noexcept nogil:
        PyThread_acquire_lock(rollout.lock, WAIT_LOCK)
        cdef Py_ssize_t first = rollout.claimed_count
        cdef Py_ssize_t remaining = rollout.episode_count - first
        self.pending_count = min(remaining, max(remaining // 64, <Py_ssize_t>(GROUP if self.lanes.capacity else 1)))
        rollout.claimed_count += self.pending_count
        PyThread_release_lock(rollout.lock)
        progress.unfinished_count += self.pending_count
        progress.is_drained = self.pending_count == remaining
        if self.pending_count:
            self.next_episode.network = first // rollout.starts.shape[0]
            self.next_episode.start = first % rollout.starts.shape[0]

    cdef void start_episode(self, Py_ssize_t lane, Rollout rollout) noexcept nogil:
        """Start the next claimed episode of `rollout`, which is the latest."""
        cdef Episode* episode = &self.next_episode
        self.episodes[lane].progress = episode.progress
        self.episodes[lane].network = episode.network
        self.episodes[lane].start = episode.start
        self.deadline[lane] = self.tick + rollout.max_steps
        self.next_deadline = min(self.next_deadline, self.deadline[lane])
        self.simulator.start_episode(lane, &rollout.starts[episode.start, 0], self.lanes.inputs)
        if self.lanes.capacity:
            self.lanes.load(lane, rollout.batch, episode.network)
        self.pending_count -= 1
        episode.start += 1
        if episode.start == rollout.starts.shape[0]:
            episode.start = 0
            episode.network += 1

    cdef inline int64_t count_steps(self, Py_ssize_t lane, Rollout rollout) noexcept nogil:
        return self.tick - self.deadline[lane] + rollout.max_steps

    cdef inline void finish_episode(self, Py_ssize_t lane, Rollout rollout) noexcept nogil:
        """Write the results of the episode in `lane` to its `rollout`."""
        cdef Episode* episode = &self.episodes[lane]
        cdef int64_t steps = self.count_steps(lane, rollout)
        rollout.score_view[episode.network, episode.start] = self.simulator.get_score(lane, steps, rollout.max_steps)
        if unlikely(rollout.has_moments):
            self.simulator.write_moments(lane, steps, &rollout.moment_view[episode.network, episode.start, 0, 0])
        episode.progress.steps += steps
        episode.progress.unfinished_count -= 1
        if unlikely(episode.progress.unfinished_count == 0):
            self.has_finished_assignment |= episode.progress.is_drained
        self.finished_count += 1

    cdef void compact_lanes(self, Py_ssize_t lane) noexcept nogil:
        """Move the last active episode to the vacant `lane`."""
        self.active_count -= 1
        if lane < self.active_count:
            self.episodes[lane] = self.episodes[self.active_count]
            self.deadline[lane] = self.deadline[self.active_count]
            load_episode(self.lanes, lane, &self.episodes[lane])
            self.lanes.copy_state(lane, self.lanes, self.active_count)
            self.simulator.move_lane(lane, self.active_count)

    cdef void truncate_episodes(self) noexcept nogil:
        cdef Py_ssize_t lane
        self.next_deadline = INT64_MAX
        for lane in range(self.active_count):
            if self.deadline[lane] == self.tick:
                self.simulator.ended[lane] = 1
            else:
                self.next_deadline = min(self.next_deadline, self.deadline[lane])

    cdef inline void step_lanes(self) noexcept nogil:
        cdef Py_ssize_t lane, lane_count = self.active_count
        cdef uint64_t ended_mask = 0  # a bit for each lane
        cdef const int64_t* ended = self.simulator.ended
        self.lanes.activate(lane_count)
        self.simulator.step(lane_count, self.lanes.outputs, self.lanes.inputs)
        self.tick += 1
        self.steps += lane_count
        if self.tick >= self.next_deadline:
            self.truncate_episodes()
        for lane in range(pad_to_groups(lane_count)):
            ended_mask |= <uint64_t>ended[lane] << lane
        ended_mask &= (<uint64_t>1 << lane_count) - 1
        while ended_mask:  # highest lane first, so that compaction moves only unfinished episodes
            lane = find_highest_bit(ended_mask)
            ended_mask ^= <uint64_t>1 << lane
            self.finish_episode(lane, <Rollout>self.episodes[lane].progress.rollout)
            if self.pending_count or self.reserve_episodes():
                self.start_episode(lane, <Rollout>self.next_episode.progress.rollout)
            else:
                self.compact_lanes(lane)

    cdef void step_single(self, Batch batch, int64_t steps) noexcept nogil:
        """Step the only active episode, of this `batch`, with vectors across its neurons: the lanes would be empty."""
        cdef Shape* shape = &batch.shape
        cdef double* hidden = get_single_hidden(self.single_network, shape)
        cdef int64_t start_tick = self.tick, stop = min(self.tick + steps, self.deadline[0])
        if not self.is_single_loaded:
            load_single(self.single_network, batch, self.episodes[0].network)
        if self.lanes.capacity:
            copy_strided(hidden, 1, self.lanes.hidden, GROUP, shape.n_recurrent)
        while True:
            activate_single(self.single_network, shape, self.lanes.inputs, self.lanes.outputs, LANES)
            self.simulator.step(1, self.lanes.outputs, self.lanes.inputs)
            self.tick += 1
            if self.simulator.ended[0] or self.tick == stop:
                break
        self.steps += self.tick - start_tick
        if self.simulator.ended[0] or self.tick == self.deadline[0]:
            self.finish_episode(0, <Rollout>self.episodes[0].progress.rollout)
            self.active_count = 0
        elif self.lanes.capacity:  # other episodes may join it
            copy_strided(self.lanes.hidden, GROUP, hidden, 1, shape.n_recurrent)
        self.is_single_loaded = self.active_count > self.lanes.capacity

    cdef bint advance(self, int64_t work, bint needs_full_lanes) noexcept nogil:
        """Perform about `work` multiply-adds. Return whether the calling `run_` method has reached its end."""
        cdef Shape* shape = &self.lanes.shape
        cdef Progress* latest = self.next_episode.progress
        cdef Py_ssize_t capacity = max(self.lanes.capacity, 1)
        cdef int64_t step_work = shape.n_hidden * (shape.row_size + 24) + shape.direct_size + self.step_work
        cdef int64_t vacancy_work = max(step_work, <int64_t>MIN_STEP_LATENCY) // capacity if needs_full_lanes else 0
        cdef int64_t idle_work, start_tick, steps
        while work > 0:
            while self.active_count < capacity and self.reserve_episodes():
                self.start_episode(self.active_count, <Rollout>latest.rollout)
                self.active_count += 1
            if self.active_count == 0 or self.simulator.error_message != NULL:
                return True
            if self.tick >= self.stop_tick or (self.has_finished_assignment and not needs_full_lanes):
                return True
            idle_work = (capacity - self.active_count) * vacancy_work  # of each step
            if idle_work and (idle_work > self.max_idle_work or latest == NULL or latest.unfinished_count == 0):
                return True
            start_tick = self.tick
            if self.active_count == 1:
                steps = min(work // (step_work * 4) + 1, self.stop_tick - self.tick)
                if idle_work:
                    steps = min(steps, self.max_idle_work // idle_work)
                self.step_single(<Batch>self.episodes[0].progress.batch, steps)
                work -= (self.tick - start_tick) * step_work * 4
            else:
                work -= pad_to_groups(self.active_count) * step_work
                self.step_lanes()
            self.max_idle_work -= (self.tick - start_tick) * idle_work
        return False


cdef void load_episode(Lanes lanes, Py_ssize_t lane, const Episode* episode) noexcept nogil:
    lanes.load(lane, <Batch>episode.progress.batch, episode.network)
