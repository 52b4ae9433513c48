# MountainCar-v0 and MountainCarContinuous-v0: Moore's car, whose engine is too weak to climb straight out of a valley.

cdef const double LEFT_WALL = -1.2
cdef const double RIGHT_WALL = 0.6
cdef double MAX_SPEED = 0.07  # as a constant it would make GCC branch on it


cdef class MountainCarDynamics(Dynamics):
    cdef double force, gravity, goal_position, goal_velocity

    def __init__(self, *, force, gravity, goal_position, goal_velocity):
        self.state_size, self.n_inputs, self.n_outputs, self.is_discrete, self.observes_state = 2, 2, 3, True, True
        self.force, self.gravity, self.goal_position, self.goal_velocity = force, gravity, goal_position, goal_velocity

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef double force = self.force, gravity = self.gravity, max_speed = MAX_SPEED, push
        cdef Py_ssize_t lane
        for lane in range(pad_to_groups(lane_count)):
            push = (lanes.action[0][lane] - 1) * force - gravity * compute_sincos(3 * lanes.state[0][lane]).cosine
            lanes.state[1][lane] = clamp(lanes.state[1][lane] + push, max_speed, False)
            lanes.state[0][lane] += lanes.state[1][lane]
            lanes.reward[lane] = -1
        self.apply_limits(lanes, LEFT_WALL, RIGHT_WALL, lane_count)

    cdef void apply_limits(self, LaneState* lanes, double left, double right, Py_ssize_t lane_count) noexcept nogil:
        """Clamp `lanes.state`, and write `lanes.ended`: the left wall stops the car, and the goal needs goal_velocity."""
        cdef double x, speed, min_speed, goal_x = self.goal_position, goal_speed = self.goal_velocity
        cdef Py_ssize_t lane
        for lane in range(pad_to_groups(lane_count)):
            x, speed = lanes.state[0][lane], lanes.state[1][lane]
            min_speed = -1.0 if x > left else 0.0
            x, speed = select_max(x if x < right else right, left), select_max(speed, min_speed)
            lanes.state[0][lane], lanes.state[1][lane] = x, speed
            lanes.ended[lane] = <int64_t>(x >= goal_x) & <int64_t>(speed >= goal_speed)


@cython.final
cdef class ContinuousMountainCarDynamics(MountainCarDynamics):
    """Like Gymnasium, this steps in float32, except from the float64 state that `reset` returns."""

    cdef double fuel_cost

    def __init__(self, *, force, gravity, goal_position, goal_velocity, fuel_cost):
        super().__init__(
            force=to_float32(force), gravity=gravity, goal_position=to_float32(goal_position), goal_velocity=to_float32(
                goal_velocity
            )
        )
        self.n_outputs, self.is_discrete, self.fuel_cost = 1, False, fuel_cost

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef double force = self.force, gravity = self.gravity, fuel_cost = self.fuel_cost, max_speed = MAX_SPEED
        cdef double x, slope, push, speed
        cdef double throttles[LANES]
        cdef Py_ssize_t lane
        for lane in range(pad_to_groups(lane_count)):
            throttles[lane] = clamp(lanes.action[0][lane], 1, False)
        for lane in range(pad_to_groups(lane_count)):
            x = lanes.state[0][lane]
            slope = compute_sincos(match_precision(3 * x, x)).cosine
            push = to_float32(to_float32(throttles[lane] * force) - to_float32(gravity * slope))
            speed = clamp(lanes.state[1][lane] + push, max_speed, False)
            lanes.state[0][lane], lanes.state[1][lane] = to_float32(x + match_precision(speed, x)), to_float32(speed)
        self.apply_limits(lanes, to_float32(LEFT_WALL), to_float32(RIGHT_WALL), lane_count)
        for lane in range(pad_to_groups(lane_count)):
            lanes.reward[lane] = 100.0 if lanes.ended[lane] else 0.0
            lanes.reward[lane] -= lanes.action[0][lane] * lanes.action[0][lane] * fuel_cost


cdef inline double match_precision(double value, double reference) noexcept nogil:
    """Round `value` to float32 if `reference` is a float32."""
    cdef double rounded = to_float32(value)
    return rounded if to_float32(reference) == reference else value
