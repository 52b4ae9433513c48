# The observations, rewards and termination of Gymnasium's planar MuJoCo tasks.

from libc.math cimport INFINITY

cdef enum:
    WORK_PER_BODY = 500  # in one solution of the accelerations, in multiply-adds


cdef class PlanarDynamics(Dynamics):
    """A robot's physics. A subclass adds `finish_step` and `update_observation`."""

    cdef PlanarModel model

    def __cinit__(self, PlanarModel model not None, **settings):
        cdef int64_t solution_count = model.options.frame_skip * (4 if model.options.is_runge_kutta else 2)
        self.model = model
        self.state_size = 2 * model.joint_count
        self.n_outputs = model.motor_count
        self.has_float64_observations = True
        # A slower simulator would be given no lanes.
        self.step_work = min(solution_count * model.body_count * WORK_PER_BODY, <int64_t>VERY_SLOW_STEP)

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef Workspace work
        cdef double start_x[WIDTH]
        cdef Py_ssize_t i, lane, first = 0
        # A vacant lane copies an active one. On its own it would fall over, and its contacts would slow the others.
        for lane in range(lane_count, (lane_count + WIDTH - 1) // WIDTH * WIDTH):
            for i in range(self.state_size):
                lanes.state[i][lane] = lanes.state[i][lane_count - 1]
            for i in range(self.n_outputs):
                lanes.action[i][lane] = lanes.action[i][lane_count - 1]
        while first < lane_count:
            memcpy(start_x, &lanes.state[0][first], sizeof(start_x))
            advance_robots(self.model, &work, lanes, first)
            for lane in range(first, min(first + WIDTH, lane_count)):
                self.finish_step(lanes, lane, start_x[lane - first], &work)
            first += WIDTH
        self.update_observation(lanes, lane_count)

    cdef void finish_step(self, LaneState* lanes, Py_ssize_t lane, double start_x, const Workspace* work) noexcept nogil:
        """Write the `reward` and `ended` of a `lane` whose base was at `start_x`. It is lane % WIDTH in `work`."""


cdef void clamp_row(Writable target, Readable source, double limit, Py_ssize_t lane_count) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(pad_to_groups(lane_count)):
        target[lane] = clamp(source[lane], limit, False)


@cython.final
cdef class LocomotionDynamics(PlanarDynamics):
    """Rewards forward speed and health, less the actions' squares. It observes the state, from index `first_observed`.

    A state is healthy if it is strictly within healthy_bounds[state_size][2]. Without those, none is.
    """

    cdef double forward_reward_weight, ctrl_cost_weight, healthy_reward, max_observed_speed
    cdef bint terminate_when_unhealthy
    cdef int first_observed
    cdef double healthy_low[MAX_VALUES]
    cdef double healthy_high[MAX_VALUES]

    def __cinit__(
        self, model, *, forward_reward_weight=0, ctrl_cost_weight=0, healthy_reward=0, terminate_when_unhealthy=False,
        healthy_bounds=None, first_observed=0, max_observed_speed=INFINITY,
    ):
        cdef int i
        self.first_observed = validate_index("first_observed", first_observed, 0, self.model.joint_count)
        self.n_inputs = self.state_size - self.first_observed
        self.forward_reward_weight = forward_reward_weight
        self.ctrl_cost_weight = to_float32(ctrl_cost_weight)
        self.healthy_reward = healthy_reward
        self.terminate_when_unhealthy = terminate_when_unhealthy
        self.max_observed_speed = max_observed_speed
        for i in range(0 if healthy_bounds is None else self.state_size):
            self.healthy_low[i] = healthy_bounds[i][0]
            self.healthy_high[i] = healthy_bounds[i][1]

    cdef void finish_step(self, LaneState* lanes, Py_ssize_t lane, double start_x, const Workspace* work) noexcept nogil:
        cdef double duration = self.model.options.time_step * self.model.options.frame_skip
        cdef double speed = (lanes.state[0][lane] - start_x) / duration
        cdef double effort = 0
        cdef bint is_healthy = True
        cdef int i
        for i in range(self.state_size):
            is_healthy &= self.healthy_low[i] < lanes.state[i][lane] < self.healthy_high[i]
        for i in range(self.n_outputs):  # Gymnasium's actions are float32, and so is their cost
            effort = to_float32(effort + to_float32(lanes.action[i][lane] * lanes.action[i][lane]))
        lanes.reward[lane] = self.forward_reward_weight * speed + self.healthy_reward * is_healthy
        lanes.reward[lane] -= to_float32(self.ctrl_cost_weight * effort)
        lanes.ended[lane] = self.terminate_when_unhealthy and not is_healthy

    cdef void update_observation(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef int i
        for i in range(self.first_observed, self.model.joint_count):
            copy_row(lanes.observation[i - self.first_observed], lanes.state[i], lane_count)
        for i in range(self.model.joint_count, self.state_size):
            clamp_row(lanes.observation[i - self.first_observed], lanes.state[i], self.max_observed_speed, lane_count)


@cython.final
cdef class DoublePendulumDynamics(PlanarDynamics):
    """InvertedDoublePendulum-v5. It observes the force of the cart's limit, so that is the state's last value."""

    cdef double healthy_reward
    cdef double tip[2]

    def __cinit__(self, model, *, healthy_reward, tip):
        validate_index("the number of bodies", self.model.body_count, 3, 3)
        validate_index("slide_count", self.model.options.slide_count, 1, 1)
        self.state_size += 1
        self.n_inputs = 9
        self.healthy_reward = healthy_reward
        self.tip = tip

    cdef void finish_step(self, LaneState* lanes, Py_ssize_t lane, double start_x, const Workspace* work) noexcept nogil:
        cdef Point tip = add_scaled(work.tree.bodies[2].position, rotate_to_world(&work.tree, 2, self.tip), broadcast(1.0))
        cdef double x = get_lane(&tip.x, lane % WIDTH), height = get_lane(&tip.y, lane % WIDTH)
        cdef double lower_speed = lanes.state[4][lane], upper_speed = lanes.state[5][lane]
        cdef const Limit* limit = &work.constraints.limits[0]
        cdef Vector force = broadcast(0.0)
        if work.constraints.limit_count and limit.joint == 0:
            force += limit.row.active_weight * fuse(limit.direction, limit.row.reference, -work.motion.joints[0])
        lanes.state[6][lane] = get_lane(&force, lane % WIDTH)
        lanes.ended[lane] = height <= 1
        lanes.reward[lane] = (
            self.healthy_reward * (height > 1) - (0.01 * x * x + (height - 2) * (height - 2))
            - (1e-3 * lower_speed * lower_speed + 5e-3 * upper_speed * upper_speed)
        )

    cdef void update_observation(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef int i
        copy_row(lanes.observation[0], lanes.state[0], lane_count)
        for i in range(1, 3):
            compute_sincos_row(lanes.observation[2 + i], lanes.observation[i], lanes.state[i], lane_count)
        for i in range(3, 7):
            clamp_row(lanes.observation[2 + i], lanes.state[i], 10, lane_count)
