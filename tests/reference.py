"""Slow, plain versions of the physics and the networks, written from the published equations."""

import math


def compute_derivative(task, state, force):
    g = task.gravity
    poles = list(zip(task.masses, task.half_lengths, state[2::2], state[3::2], strict=True))
    net_force = force - task.cart_friction * ((state[1] > 0) - (state[1] < 0))
    mass = task.cart_mass
    for m, length, angle, omega in poles:
        hinge = task.hinge_friction * omega / (m * length)
        net_force += m * length * omega**2 * math.sin(angle) + 0.75 * m * math.cos(angle) * (
            hinge + g * math.sin(angle)
        )
        mass += m * (1 - 0.75 * math.cos(angle) ** 2)
    cart = net_force / mass
    rates = [state[1], cart]
    for m, length, angle, omega in poles:
        hinge = task.hinge_friction * omega / (m * length)
        rates += [omega, -0.75 * (cart * math.cos(angle) + g * math.sin(angle) + hinge) / length]
    return rates


def step_cart(task, state, force):
    if abs(force) < task.least_force:
        force = -task.least_force if force < 0 else task.least_force
    h = task.time_step
    state = [float(value) for value in state]
    for _ in range(2):
        k1 = compute_derivative(task, state, force)
        k2 = compute_derivative(task, [s + h / 2 * k for s, k in zip(state, k1, strict=True)], force)
        k3 = compute_derivative(task, [s + h / 2 * k for s, k in zip(state, k2, strict=True)], force)
        k4 = compute_derivative(task, [s + h * k for s, k in zip(state, k3, strict=True)], force)
        state = [s + h / 6 * (a + 2 * b + 2 * c + d) for s, a, b, c, d in zip(state, k1, k2, k3, k4, strict=True)]
    return state


def has_fallen(task, state):
    return abs(state[0]) > task.track_limit or any(abs(angle) > task.angle_limit for angle in state[2::2])


class Network:
    def __init__(self, networks, index):
        network = networks[index]
        self.inputs = network.input_weights[0].tolist()
        self.outputs = network.output_weights[0].T.tolist()
        self.hidden = [0.0] * network.hidden
        self.bias = self.hidden if network.bias is None else network.bias[0].tolist()
        self.recurrent = (
            [self.hidden] * network.hidden if network.recurrent_weights is None else network.recurrent_weights[0]
        )
        self.output_bias = [0.0] * len(self.outputs) if network.output_bias is None else network.output_bias[0].tolist()
        zero_weights = [[0.0] * network.form.n_inputs] * len(self.outputs)
        self.direct = zero_weights if network.direct_weights is None else network.direct_weights[0].T.tolist()
        self.cascade = [self.hidden] * network.hidden if network.cascade_weights is None else network.cascade_weights[0]
        self.is_tanh = network.form.activation == "tanh"

    def activate(self, total):
        return math.tanh(total) if self.is_tanh else 0.5 + 0.5 * math.tanh(total / 2)

    def __call__(self, inputs):
        previous, self.hidden = self.hidden, []
        for weights, bias, recurrent, cascade in zip(self.inputs, self.bias, self.recurrent, self.cascade, strict=True):
            earlier = compute_dot(cascade[: len(self.hidden)], self.hidden)
            self.hidden.append(
                self.activate(compute_dot(weights, inputs) + bias + compute_dot(recurrent, previous) + earlier)
            )
        return [
            self.activate(compute_dot(weights, self.hidden) + compute_dot(direct, inputs) + bias)
            for weights, direct, bias in zip(self.outputs, self.direct, self.output_bias, strict=True)
        ]


def compute_dot(weights, values):
    return math.fsum(w * v for w, v in zip(weights, values, strict=True))


def run_episode(task, networks, index, start, max_steps):
    """Return the states after each step."""
    network = Network(networks, index)
    state = list(start)
    states = []
    while len(states) < max_steps and not (states and has_fallen(task, state)):
        scaled = [value / divisor for value, divisor in zip(state, [4.8, 2, 0.52, 2, 0.52, 2], strict=False)]
        (output,) = network(scaled if task.velocities else scaled[::2])
        state = step_cart(task, state, task.max_force * (output if network.is_tanh else 2 * output - 1))
        states.append(state)
    return states
