# Pendulum-v1: a rod on a weak motor, by the semi-implicit Euler method. The angle is 0 at the top.

@cython.final
cdef class PendulumDynamics(Dynamics):
    cdef double gravity_gain, torque_gain, max_torque, max_speed, time_step

    def __cinit__(self, *, double gravity, double mass, double length, max_torque, max_speed, time_step):
        self.state_size, self.n_inputs, self.n_outputs, self.is_discrete = 2, 3, 1, False
        self.gravity_gain, self.torque_gain = 3 * gravity / (2 * length), to_float32(3 / (mass * length * length))
        self.max_torque, self.max_speed, self.time_step = to_float32(max_torque), max_speed, time_step

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef double gravity_gain = self.gravity_gain, torque_gain = self.torque_gain, dt = self.time_step
        cdef double max_torque = self.max_torque, max_speed = self.max_speed, torque, angle, omega
        cdef Py_ssize_t lane
        for lane in range(pad_to_groups(lane_count)):
            # Gymnasium's torque is a float32, and so is each product of it.
            torque = clamp(lanes.action[0][lane], max_torque, False)
            angle, omega = wrap_angle(lanes.state[0][lane]), lanes.state[1][lane]
            lanes.reward[lane] = -(
                angle * angle + 0.1 * omega * omega + to_float32(to_float32(0.001) * to_float32(torque * torque))
            )
            omega += (gravity_gain * lanes.observation[1][lane] + to_float32(torque_gain * torque)) * dt
            omega = clamp(omega, max_speed, False)
            lanes.state[0][lane] += omega * dt
            lanes.state[1][lane] = omega
        self.update_observation(lanes, lane_count)

    cdef void update_observation(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        compute_sincos_row(lanes.observation[0], lanes.observation[1], lanes.state[0], lane_count)
        copy_row(lanes.observation[2], lanes.state[1], lane_count)
