# Wieland's cart with one or two poles. A control step holds the force for two classical Runge-Kutta steps.
#
# A cart is an array of FIELD_COUNT fields that are `stride` doubles apart: LANES for a cart in a lane, or 1 for a single
# cart, which the compiler then keeps in registers. `carts` is [FIELD_COUNT][stride], with `count` columns in use.

cdef enum:
    MAX_BODIES = 3  # the cart and up to two poles
    DAMPING_WINDOW = 100  # steps over which Gruau's fitness measures the swing

cdef enum:  # a cart's fields; those of a body are at field + 2 * body
    POSITION = 0
    VELOCITY = 1
    FIRST_SLOPE = 2 * MAX_BODIES
    MIDDLE_SLOPES = 2 * MAX_BODIES + 1
    TRIAL_POSITION = 4 * MAX_BODIES
    TRIAL_VELOCITY = 4 * MAX_BODIES + 1
    FORCE = 6 * MAX_BODIES
    FIELD_COUNT = 6 * MAX_BODIES + 1

# The equations are rescaled so that gravity, the first pole's mass and the units of sine and cosine cost no
# multiplication. A body's "slope" is its acceleration over a constant factor, which its gains restore.
cdef struct Constants:
    double max_force, min_force  # in newtons
    double force_scale, force_offset  # from a network's output to newtons
    double per_newton
    double creep_speed, friction_slope  # the cart's friction is linear in its speed, up to a tiny creep_speed
    double total_mass
    double half_step, step
    double half_gain[MAX_BODIES]
    double gain[MAX_BODIES]
    double sixth_gain[MAX_BODIES]
    double position_gain[MAX_BODIES]
    double hinge[MAX_BODIES]
    double moment[MAX_BODIES]
    double mass[MAX_BODIES]
    double limit[MAX_BODIES]


# Values that are constant wherever the functions below are inlined, so that each case gets its own straight-line code.
cdef struct Specialization:
    int n_poles
    bint is_wide  # a pole may pass pi / 4
    bint has_friction  # of the cart


cdef inline void compute_slopes(
    double* slopes, const double* state, int stride, double force, const Constants* c, Specialization spec
) noexcept nogil:
    """Write slopes[MAX_BODIES], given each body's position and velocity in state[2 * MAX_BODIES][stride]."""
    cdef double cosine[MAX_BODIES]
    cdef double omega, mass_cosine, pole_force, net_force = 0, mass = c.total_mass
    cdef SineCosine angle
    cdef int pole
    if spec.has_friction:
        force = multiply_add(clamp(state[VELOCITY * stride], c.creep_speed, stride > 1), c.friction_slope, force)
    for pole in range(1, spec.n_poles + 1):
        if spec.is_wide:
            angle = compute_scaled_sincos(state[(POSITION + 2 * pole) * stride])
        else:
            angle = compute_small_sincos(state[(POSITION + 2 * pole) * stride])
        omega = state[(VELOCITY + 2 * pole) * stride]
        cosine[pole] = angle.cosine
        mass_cosine = angle.cosine if pole == 1 else c.mass[pole] * angle.cosine
        mass = multiply_add(-mass_cosine, angle.cosine, mass)
        slopes[pole] = multiply_add(c.hinge[pole], omega, angle.sine)
        pole_force = multiply_add(mass_cosine, slopes[pole], force) if pole == 1 else mass_cosine * slopes[pole]
        pole_force = multiply_add(c.moment[pole] * omega * omega, angle.sine, pole_force)
        net_force = pole_force if pole == 1 else net_force + pole_force
    # The mass is known before the forces, so its reciprocal is off the critical path.
    slopes[0] = net_force * (1 / mass)
    for pole in range(1, spec.n_poles + 1):
        slopes[pole] = multiply_add(slopes[0], cosine[pole], slopes[pole])


cdef inline void integrate_stage(
    double* cart, int stride, const Constants* c, int stage, Specialization spec
) noexcept nogil:
    """Perform Runge-Kutta `stage` 0 to 3 on `cart`, in place. The last stage writes the next state."""
    cdef double slopes[MAX_BODIES]
    cdef double* body
    cdef double position, velocity, slope_sum
    cdef int b, trial = TRIAL_POSITION if stage else POSITION
    compute_slopes(slopes, cart + trial * stride, stride, cart[FORCE * stride], c, spec)
    for b in range(spec.n_poles + 1):
        body = cart + 2 * b * stride
        position, velocity = body[POSITION * stride], body[VELOCITY * stride]
        if stage == 3:
            # The weighted sum of the four trial velocities, written in the slopes that made them.
            slope_sum = body[FIRST_SLOPE * stride] + body[MIDDLE_SLOPES * stride]
            body[POSITION * stride] = multiply_add(c.position_gain[b], slope_sum, multiply_add(c.step, velocity, position))
            body[VELOCITY * stride] = multiply_add(
                c.sixth_gain[b], slope_sum + body[MIDDLE_SLOPES * stride] + slopes[b], velocity
            )
            continue
        if b:  # no slope depends on where the cart is
            body[TRIAL_POSITION * stride] = multiply_add(
                c.step if stage == 2 else c.half_step, body[(trial + VELOCITY) * stride], position
            )
        if b or spec.has_friction:
            body[TRIAL_VELOCITY * stride] = multiply_add(
                c.gain[b] if stage == 2 else c.half_gain[b], slopes[b], velocity
            )
        if stage == 2:
            body[MIDDLE_SLOPES * stride] += slopes[b]
        else:
            body[(MIDDLE_SLOPES if stage else FIRST_SLOPE) * stride] = slopes[b]


cdef inline void integrate_step(
    double* carts, Py_ssize_t count, int stride, const Constants* c, Specialization spec
) noexcept nogil:
    cdef Py_ssize_t lane
    # Short loop bodies let the processor overlap several vectors.
    for lane in range(count):
        integrate_stage(carts + lane, stride, c, 0, spec)
    for lane in range(count):
        integrate_stage(carts + lane, stride, c, 1, spec)
    for lane in range(count):
        integrate_stage(carts + lane, stride, c, 2, spec)
    for lane in range(count):
        integrate_stage(carts + lane, stride, c, 3, spec)


cdef inline double scale_force(double force, const Constants* c) noexcept nogil:
    """Return `force` in the equations' units, with a magnitude of at least min_force."""
    cdef double size = fabs(force)
    size = size if size > c.min_force else c.min_force
    return copysign(size, force + 0.0) * c.per_newton  # adding 0 makes -0 positive


cdef inline int64_t has_fallen(const double* cart, int stride, const Constants* c, int n_poles) noexcept nogil:
    cdef int64_t is_within = 1  # a NaN fails the comparison
    cdef int b
    for b in range(n_poles + 1):
        is_within &= fabs(cart[(POSITION + 2 * b) * stride]) <= c.limit[b]
    return 1 - is_within


cdef inline void step_carts(
    Writable carts, Py_ssize_t count, int stride, const Constants* c, Specialization spec
) noexcept nogil:
    """Advance `carts` by one control step, in place."""
    integrate_step(carts, count, stride, c, spec)
    integrate_step(carts, count, stride, c, spec)


@cython.final
cdef class CartPhysics:
    """The parameters of a cart-pole."""

    cdef Constants constants
    cdef int n_poles

    def __cinit__(
        self, *, half_lengths, pole_masses, double cart_mass, double gravity, double cart_friction,
        double hinge_friction, double max_force, double min_force, double time_step, double track_limit,
        double angle_limit,
    ):
        cdef Constants* c = &self.constants
        cdef double factor, length, mass
        cdef int b
        if not 1 <= len(half_lengths) == len(pole_masses) < MAX_BODIES:
            raise ValueError("half_lengths and pole_masses must both have one or two values")
        self.n_poles = len(half_lengths)
        # Gravity is a divisor, and 1e-100 is indistinguishable from zero.
        gravity = copysign(max(fabs(gravity), 1e-100), gravity)
        cdef double mass_unit = 0.75 * pole_masses[0], torque_unit = gravity * SINE_UNIT
        c.per_newton = 1 / (torque_unit * COSINE_UNIT * mass_unit)
        c.creep_speed = 2.0 ** -200
        c.friction_slope = -cart_friction * c.per_newton / c.creep_speed
        c.total_mass = (cart_mass + sum(pole_masses)) / (COSINE_UNIT * COSINE_UNIT * mass_unit)
        c.max_force, c.min_force = max_force, min_force
        c.step, c.half_step = time_step, time_step / 2
        for b in range(self.n_poles + 1):
            factor = torque_unit / COSINE_UNIT
            c.limit[b] = angle_limit if b else track_limit
            if b:
                length, mass = half_lengths[b - 1], pole_masses[b - 1]
                factor = -0.75 / length * torque_unit
                c.hinge[b] = hinge_friction / (mass * length * torque_unit)
                c.moment[b] = mass * length * SINE_UNIT * c.per_newton
                c.mass[b] = 0.75 * mass / mass_unit
            c.gain[b] = factor * time_step
            c.half_gain[b] = c.gain[b] / 2
            c.sixth_gain[b] = c.gain[b] / 6
            c.position_gain[b] = c.sixth_gain[b] * time_step

    def step(self, double[::1] state not None, double force):
        """Advance a state by one control step, in place. Return whether it is then beyond a limit."""
        cdef double cart[FIELD_COUNT]
        cdef Py_ssize_t size = 2 + 2 * self.n_poles
        if state.shape[0] != size:
            raise ValueError(f"state must have {size} values, got {state.shape[0]}")
        memcpy(cart, &state[0], size * sizeof(double))
        force = min(max(force, -self.constants.max_force), self.constants.max_force)
        cart[FORCE] = scale_force(force, &self.constants)
        if self.n_poles == 1:
            step_carts(cart, 1, 1, &self.constants, Specialization(1, True, True))
        else:
            step_carts(cart, 1, 1, &self.constants, Specialization(2, True, True))
        memcpy(&state[0], cart, size * sizeof(double))
        return bool(has_fallen(cart, 1, &self.constants, self.n_poles))


@cython.final
cdef class CartSimulator(Simulator):
    """Cart-poles in lanes. An episode scores its steps, or with `is_damped` Gruau's fitness."""

    cdef Constants constants
    cdef int n_poles
    cdef bint is_wide
    cdef bint has_velocities
    cdef bint is_damped
    cdef double input_scales[2 * MAX_BODIES]
    cdef double* carts  # [field][LANES]
    cdef double* swings  # [step mod DAMPING_WINDOW][LANES]
    cdef int swing_index

    def __cinit__(
        self, CartPhysics physics not None, input_scales, double force_scale, double force_offset, bint is_wide,
        bint is_damped,
    ):
        """Without `is_wide`, the caller guarantees that poles which stay within their limit stay within pi / 4 throughout,
        and that no output exceeds the maximum force. With it, the force is clipped.

        A start is a state. `input_scales` covers each variable, or each position if velocities are hidden.
        """
        self.constants = physics.constants
        self.constants.force_scale, self.constants.force_offset = force_scale, force_offset
        self.n_poles, self.is_wide, self.is_damped = physics.n_poles, is_wide, is_damped
        self.start_size = 2 + 2 * self.n_poles
        self.n_inputs = len(input_scales)
        self.n_outputs = 1
        self.has_velocities = self.n_inputs == 2 + 2 * self.n_poles
        if not (self.has_velocities or self.n_inputs == 1 + self.n_poles):
            raise ValueError("the length of input_scales does not match the number of poles")
        for i in range(self.n_inputs):
            self.input_scales[i] = input_scales[i]
        self.carts = self.allocate((FIELD_COUNT + is_damped * DAMPING_WINDOW) * LANES)
        self.swings = self.carts + FIELD_COUNT * LANES

    cdef int64_t estimate_step_work(self, double step_seconds) noexcept:
        return 300 * self.n_poles

    cdef void start_episode(self, Py_ssize_t lane, const double* start, double* inputs) noexcept nogil:
        if self.n_poles == 1:
            self.start_specialized(lane, start, inputs, 1)
        else:
            self.start_specialized(lane, start, inputs, 2)

    cdef inline void start_specialized(
        self, Py_ssize_t lane, const double* start, double* inputs, int n_poles
    ) noexcept nogil:
        cdef int field
        for field in range(2 + 2 * n_poles):
            self.carts[field * LANES + lane] = start[field]
        self.write_inputs(inputs + lane, start, 1, 1, n_poles)

    cdef inline void write_inputs(
        self, Writable inputs, Readable carts, Py_ssize_t count, int stride, int n_poles
    ) noexcept nogil:
        """Write the scaled state of `carts` to inputs[n_inputs][LANES]."""
        cdef Py_ssize_t lane
        cdef int i
        cdef Readable scales = self.input_scales
        if self.has_velocities:
            for lane in range(count):
                for i in range(2 + 2 * n_poles):
                    inputs[i * LANES + lane] = carts[i * stride + lane] * scales[i]
        else:
            for lane in range(count):
                for i in range(1 + n_poles):
                    inputs[i * LANES + lane] = carts[2 * i * stride + lane] * scales[i]

    cdef inline void apply_outputs(
        self, Writable carts, Py_ssize_t count, int stride, Readable outputs, Writable inputs,
        const Constants* c, Specialization spec,
    ) noexcept nogil:
        """Step `carts` in place under outputs[count], and write inputs[n_inputs][LANES] and `self.ended`."""
        cdef Py_ssize_t lane
        cdef double force
        for lane in range(count):
            force = multiply_add(outputs[lane], c.force_scale, c.force_offset)
            if spec.is_wide:
                force = clamp(force, c.max_force, stride > 1)
            carts[FORCE * stride + lane] = scale_force(force, c)
        step_carts(carts, count, stride, c, spec)
        self.write_inputs(inputs, carts, count, stride, spec.n_poles)
        for lane in range(count):
            self.ended[lane] = has_fallen(carts + lane, stride, c, spec.n_poles)

    cdef inline void step_specialized(
        self, Py_ssize_t lane_count, const double* outputs, double* inputs, Specialization spec
    ) noexcept nogil:
        cdef double cart[FIELD_COUNT]
        cdef Constants constants
        cdef int field
        if lane_count > 1:
            constants = self.constants  # a copy cannot alias the carts
            self.apply_outputs(self.carts, pad_to_groups(lane_count), LANES, outputs, inputs, &constants, spec)
            return
        for field in range(2 + 2 * spec.n_poles):
            cart[field] = self.carts[field * LANES]
        self.apply_outputs(cart, 1, 1, outputs, inputs, &self.constants, spec)
        for field in range(2 + 2 * spec.n_poles):
            self.carts[field * LANES] = cart[field]

    cdef void step(self, Py_ssize_t lane_count, const double* outputs, double* inputs) noexcept nogil:
        if self.n_poles == 1:
            if self.is_wide:
                self.step_specialized(lane_count, outputs, inputs, Specialization(1, True, True))
            else:
                self.step_specialized(lane_count, outputs, inputs, Specialization(1, False, True))
        elif self.is_wide:
            self.step_specialized(lane_count, outputs, inputs, Specialization(2, True, True))
        elif self.constants.friction_slope:
            self.step_specialized(lane_count, outputs, inputs, Specialization(2, False, True))
        else:
            self.step_specialized(lane_count, outputs, inputs, Specialization(2, False, False))
        if self.is_damped:
            self.swing_index = (self.swing_index + 1) % DAMPING_WINDOW
            measure_swings(self.swings + self.swing_index * LANES, self.carts, lane_count)

    cdef void move_lane(self, Py_ssize_t lane, Py_ssize_t source) noexcept nogil:
        cdef int field
        for field in range(FIELD_COUNT + DAMPING_WINDOW if self.is_damped else 2 * MAX_BODIES):
            self.carts[field * LANES + lane] = self.carts[field * LANES + source]

    cdef double get_score(self, Py_ssize_t lane, int64_t steps, int64_t max_steps) noexcept nogil:
        cdef double swing = 0
        cdef int step
        if not self.is_damped:
            return steps
        for step in range(1, DAMPING_WINDOW + 1 if steps >= DAMPING_WINDOW else 0):  # oldest first
            swing += self.swings[(self.swing_index + step) % DAMPING_WINDOW * LANES + lane]
        return compute_damped_fitness(steps, max_steps, swing, steps >= DAMPING_WINDOW)


cdef inline double compute_damped_fitness(int64_t steps, int64_t max_steps, double swing, bint is_measured) noexcept nogil:
    cdef double survival_term = 0.1 * steps / max_steps
    # A cart that never moves would score infinity, and a diverged one NaN.
    return survival_term + 0.9 * 0.75 / max(swing, 1e-300) if is_measured and swing == swing else survival_term


cdef inline double measure_swing(const double* cart, int stride) noexcept nogil:
    return fabs(cart[0]) + fabs(cart[stride]) + fabs(cart[2 * stride]) + fabs(cart[3 * stride])


cdef inline void measure_swings(Writable swings, Readable carts, Py_ssize_t count) noexcept nogil:
    """Write swings[count], from carts[FIELD_COUNT][LANES]."""
    cdef Py_ssize_t lane
    for lane in range(count):
        swings[lane] = measure_swing(carts + lane, LANES)


SWING_STEPS = DAMPING_WINDOW


def compute_gruau_fitness(int64_t steps, int64_t max_steps, last_states=()):
    """Return the fitness of an episode of `steps`. Its swing counts once its last SWING_STEPS states are given."""
    cdef const double[::1] state
    cdef double swing = 0
    for state in last_states:
        if state.shape[0] < 4:
            raise ValueError(f"a state must have at least 4 values, got {state.shape[0]}")
        swing += measure_swing(&state[0], 1)
    return compute_damped_fitness(steps, max_steps, swing, len(last_states) == DAMPING_WINDOW)
