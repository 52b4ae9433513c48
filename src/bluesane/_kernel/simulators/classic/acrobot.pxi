# Acrobot-v1: two links with a motor at the elbow, as in Sutton and Barto's book, by one Runge-Kutta step.
#
# A link is 1 m long, with its mass at its middle and a moment of inertia of 1. The angles are 0 when both hang down.

@cython.final
cdef class AcrobotDynamics(Dynamics):
    cdef double gravity, upper_mass, lower_mass, torque, goal_height

    def __cinit__(self, *, gravity, upper_mass, lower_mass, torque, goal_height):
        self.state_size, self.n_inputs, self.n_outputs, self.is_discrete = 4, 6, 3, True
        self.gravity, self.upper_mass, self.lower_mass = gravity, upper_mass, lower_mass
        self.torque, self.goal_height = torque, goal_height

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef double next_state[4][LANES]
        cdef double angles[2][LANES]
        cdef double dt = 0.2, height, goal = self.goal_height
        cdef Py_ssize_t stage, i, lane
        self.integrate_stage(lanes, &next_state[0][0], &angles[0][0], dt / 6, dt / 2, lane_count, True)
        for stage in range(1, 4):
            compute_sincos_row(lanes.observation[0], lanes.observation[1], angles[0], lane_count)
            compute_sincos_row(lanes.observation[2], lanes.observation[3], angles[1], lane_count)
            self.integrate_stage(
                lanes, &next_state[0][0], &angles[0][0], dt / (6 if stage == 3 else 3), dt * stage / 2, lane_count, False
            )
        for lane in range(pad_to_groups(lane_count)):
            for i in range(2):
                lanes.state[i][lane] = wrap_angle(next_state[i][lane])
            lanes.state[2][lane] = clamp(next_state[2][lane], 4 * PI, False)
            lanes.state[3][lane] = clamp(next_state[3][lane], 9 * PI, False)
        self.update_observation(lanes, lane_count)
        for lane in range(pad_to_groups(lane_count)):
            height = lanes.observation[1][lane] * lanes.observation[3][lane]
            height -= lanes.observation[0][lane] * (1 + lanes.observation[2][lane])
            lanes.ended[lane] = height > goal
            lanes.reward[lane] = 0.0 if height > goal else -1.0

    cdef inline void integrate_stage(
        self, LaneState* lanes, Writable next_state, Writable angles, double weight, double offset,
        Py_ssize_t lane_count, bint is_first,
    ) noexcept nogil:
        """Add `weight` times the slopes at `lanes.observation` to next_state[4][LANES], and write the next trial state.

        That is `offset` seconds along the slopes. Its angles go to angles[2][LANES], and its velocities to the observation.
        The accelerations a solve [[total, cross], [cross, lower]] @ a = torques.
        """
        cdef double coupling = self.lower_mass / 2, lower = self.lower_mass / 4 + 1, motor = self.torque
        cdef double right_angle_inertia = self.upper_mass / 4 + 1 + self.lower_mass + lower  # `total` at a right angle
        cdef double upper_weight = (self.upper_mass / 2 + self.lower_mass) * self.gravity
        cdef double lower_weight = coupling * self.gravity
        cdef double cosine, sine, omega1, omega2, total, cross, gravity_torque, shoulder, elbow, scale
        cdef double slopes[4]
        cdef Py_ssize_t i, lane
        for lane in range(pad_to_groups(lane_count)):
            cosine, sine = lanes.observation[2][lane], lanes.observation[3][lane]
            omega1, omega2 = lanes.observation[4][lane], lanes.observation[5][lane]
            total, cross = multiply_add(2 * coupling, cosine, right_angle_inertia), multiply_add(coupling, cosine, lower)
            scale = 1 / multiply_add(total, lower, -cross * cross)
            gravity_torque = lower_weight * multiply_add(
                lanes.observation[1][lane], cosine, lanes.observation[0][lane] * sine
            )
            shoulder = multiply_add(upper_weight, lanes.observation[1][lane], gravity_torque)
            shoulder = multiply_add(coupling * sine * omega2, multiply_add(2, omega1, omega2), -shoulder)
            elbow = multiply_add(
                -coupling * sine * omega1, omega1, multiply_add(lanes.action[0][lane] - 1, motor, -gravity_torque)
            )
            slopes[0], slopes[1] = omega1, omega2
            slopes[2] = multiply_add(lower, shoulder, -cross * elbow) * scale
            slopes[3] = multiply_add(total, elbow, -cross * shoulder) * scale
            for i in range(4):
                next_state[i * LANES + lane] = multiply_add(
                    weight, slopes[i], lanes.state[i][lane] if is_first else next_state[i * LANES + lane]
                )
            for i in range(2):
                angles[i * LANES + lane] = multiply_add(offset, slopes[i], lanes.state[i][lane])
                lanes.observation[4 + i][lane] = multiply_add(offset, slopes[2 + i], lanes.state[2 + i][lane])

    cdef void update_observation(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        compute_sincos_row(lanes.observation[0], lanes.observation[1], lanes.state[0], lane_count)
        compute_sincos_row(lanes.observation[2], lanes.observation[3], lanes.state[1], lane_count)
        copy_row(lanes.observation[4], lanes.state[2], lane_count)
        copy_row(lanes.observation[5], lanes.state[3], lane_count)
