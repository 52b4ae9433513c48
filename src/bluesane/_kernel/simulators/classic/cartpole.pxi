# CartPole-v1: the cart of Barto, Sutton and Anderson, without friction, by Euler's method.

@cython.final
cdef class CartPoleDynamics(Dynamics):
    cdef double gravity, cart_mass, pole_mass, half_length, force, time_step, track_limit, angle_limit

    def __cinit__(self, *, gravity, cart_mass, pole_mass, half_length, force, time_step, track_limit, angle_limit):
        self.state_size, self.n_inputs, self.n_outputs, self.is_discrete, self.observes_state = 4, 4, 2, True, True
        self.gravity, self.cart_mass, self.pole_mass, self.half_length = gravity, cart_mass, pole_mass, half_length
        self.force, self.time_step, self.track_limit, self.angle_limit = force, time_step, track_limit, angle_limit

    cdef void advance(self, LaneState* lanes, Py_ssize_t lane_count) noexcept nogil:
        cdef double per_mass = 1 / (self.cart_mass + self.pole_mass), push = self.force * per_mass
        cdef double length = self.half_length, moment = self.pole_mass * length * per_mass
        cdef double gravity = self.gravity, dt = self.time_step, max_x = self.track_limit, max_angle = self.angle_limit
        cdef double x, velocity, angle, omega, cosine, drive, angular_accel
        cdef double cosines[LANES]
        cdef double sines[LANES]
        cdef Py_ssize_t lane
        compute_sincos_row(cosines, sines, lanes.state[2], lane_count)
        for lane in range(pad_to_groups(lane_count)):
            x, velocity = lanes.state[0][lane], lanes.state[1][lane]
            angle, omega = lanes.state[2][lane], lanes.state[3][lane]
            cosine = cosines[lane]
            drive = multiply_add(moment * omega * omega, sines[lane], multiply_add(lanes.action[0][lane], 2 * push, -push))
            angular_accel = multiply_add(-cosine, drive, gravity * sines[lane])
            angular_accel /= multiply_add(-moment * cosine, cosine, 4.0 / 3.0 * length)
            x, angle = multiply_add(dt, velocity, x), multiply_add(dt, omega, angle)
            lanes.state[0][lane], lanes.state[2][lane] = x, angle
            lanes.state[1][lane] = multiply_add(dt, multiply_add(-moment * cosine, angular_accel, drive), velocity)
            lanes.state[3][lane] = multiply_add(dt, angular_accel, omega)
            lanes.reward[lane] = 1
            lanes.ended[lane] = 1 - (<int64_t>(fabs(x) <= max_x) & <int64_t>(fabs(angle) <= max_angle))
