# The cart and its poles in ESP-Java's order of operations. The kernel's rescaled equations and polynomial sines are
# far faster, but differ in the last bit, and a chaotic episode turns that into a different step count.

from libc.math cimport cos, sin

cdef enum:
    MAX_CACHED_CONNECTIONS = 300000  # about 2 MB of genes

cdef struct Cart:
    int pole_count
    double half_lengths[2]
    double masses[2]
    double cart_mass, gravity, cart_friction, hinge_friction, time_step


cdef inline void compute_derivatives(
    Cart* cart, int pole_count, double force, const double* state, double* derivatives
) noexcept:
    """Write the time derivatives of `state[2 + 2 * pole_count]` to `derivatives`, which has the same shape."""
    cdef double cosines[2]
    cdef double gravity_terms[2]
    cdef double friction_terms[2]
    cdef double sine, angular_velocity, moment, mass = 0
    cdef int pole
    force -= cart.cart_friction * ((state[1] > 0) - (state[1] < 0))
    for pole in range(pole_count):
        sine, cosines[pole] = sin(state[2 + 2 * pole]), cos(state[2 + 2 * pole])
        angular_velocity = state[3 + 2 * pole]
        moment = cart.half_lengths[pole] * cart.masses[pole]
        gravity_terms[pole] = cart.gravity * sine
        friction_terms[pole] = cart.hinge_friction * angular_velocity / moment
        force += (
            moment * (angular_velocity * angular_velocity) * sine
            + 0.75 * cart.masses[pole] * cosines[pole] * (friction_terms[pole] + gravity_terms[pole])
        )
        mass += cart.masses[pole] * (1 - 0.75 * (cosines[pole] * cosines[pole]))
    derivatives[0], derivatives[1] = state[1], force / (mass + cart.cart_mass)
    for pole in range(pole_count):
        derivatives[2 + 2 * pole] = state[3 + 2 * pole]
        derivatives[3 + 2 * pole] = -0.75 * (
            derivatives[1] * cosines[pole] + gravity_terms[pole] + friction_terms[pole]
        ) / cart.half_lengths[pole]


cdef inline void step_runge_kutta(Cart* cart, int pole_count, double force, double* state) noexcept:
    cdef double[4][6] slopes
    cdef double[6] stage_state
    cdef int stage, i
    compute_derivatives(cart, pole_count, force, state, slopes[0])
    for stage in range(1, 4):
        for i in range(2 + 2 * pole_count):
            stage_state[i] = state[i] + cart.time_step * (1.0 if stage == 3 else 0.5) * slopes[stage - 1][i]
        compute_derivatives(cart, pole_count, force, stage_state, slopes[stage])
    for i in range(2 + 2 * pole_count):
        state[i] += cart.time_step / 6 * (slopes[0][i] + slopes[3][i] + 2 * (slopes[2][i] + slopes[1][i]))


@cython.final
cdef class PoleEvaluator(Evaluator):
    """The inputs are the scaled state and then the constant 0.5. A network that never fails scores one step extra."""

    cdef Cart cart
    cdef double[6] start, input_divisors
    cdef double max_force, min_force, track_limit, angle_limit
    cdef int64_t max_steps
    cdef bint velocities
    cdef dict cache

    def __cinit__(self, task, bint velocities, dict cache=None):
        """`task` is a CartPole. `cache` holds the fitness of recent networks, and may be shared by evaluators."""
        cdef int i
        self.cache = cache
        if len(task.half_lengths) not in (1, 2):
            raise ValueError(f"half_lengths must have 1 or 2 values, got {len(task.half_lengths)}")
        self.cart.pole_count = len(task.half_lengths)
        for i in range(self.cart.pole_count):
            self.cart.half_lengths[i], self.cart.masses[i] = task.half_lengths[i], task.masses[i]
        self.cart.cart_mass, self.cart.gravity, self.cart.time_step = task.cart_mass, task.gravity, task.time_step
        self.cart.cart_friction, self.cart.hinge_friction = task.cart_friction, task.hinge_friction
        self.max_force, self.min_force, self.max_steps = task.max_force, task.least_force, task.max_steps
        self.track_limit, self.angle_limit, self.velocities = task.track_limit, task.angle_limit, velocities
        self.n_inputs, self.n_outputs = 3 + 2 * self.cart.pole_count, 1
        self.input_divisors = [4.8, 2, 0.52, 2, 0.52, 2]
        self.start = [*task.start_states()[0].tolist(), 0, 0][:6]

    def simulate_trajectory(self, forces):
        """Return the state after each of the `forces`, applied in order from the initial state."""
        cdef double[6] state = self.start
        states = []
        for force in forces:
            self.step(state, force)
            states.append([state[i] for i in range(self.n_inputs - 1)])
        return states

    cdef bint step(self, double* state, double force) noexcept:
        """Advance `state[6]` in place, and return whether the cart and the poles are within their limits."""
        cdef int i
        if fabs(force) < self.min_force:
            force = -self.min_force if force < 0 else self.min_force
        for i in range(2):
            if self.cart.pole_count == 2:  # a constant count unrolls the loops
                step_runge_kutta(&self.cart, 2, force, state)
            else:
                step_runge_kutta(&self.cart, 1, force, state)
        return (
            fabs(state[0]) <= self.track_limit
            and fabs(state[2]) <= self.angle_limit
            and fabs(state[4]) <= self.angle_limit
        )

    cdef double evaluate(self, Net net, Py_ssize_t attempt) except? -1:
        """Cache the fitness: kept teams often recur unchanged, and their episodes are three quarters of all steps."""
        if self.cache is None:
            return self.run_episode(net)
        key = net.make_cache_key()
        fitness = self.cache.get(key)
        if fitness is not None:
            self.steps += min(<int64_t>fitness, self.max_steps)
            return fitness
        fitness = self.run_episode(net)
        if len(self.cache) * net.hidden * net.connections > MAX_CACHED_CONNECTIONS:
            self.cache.clear()
        self.cache[key] = fitness
        return fitness

    cdef int64_t run_episode(self, Net net) except -1:
        cdef double[6] state = self.start
        cdef int64_t step
        cdef Py_ssize_t i
        net.signals[self.n_inputs - 1] = 0.5
        for step in range(1, self.max_steps + 1):
            for i in range(self.n_inputs - 1):
                net.signals[i] = <float>(state[i] / self.input_divisors[i]) if self.velocities or i % 2 == 0 else 0
            net.run()
            self.count_step()
            if not self.step(state, (net.sigouts[0] - 0.5) * (2 * self.max_force)):
                return step
        return self.max_steps + 1
