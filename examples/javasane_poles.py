"""ESP-Java's two poles as a JavaSANE domain in plain Python. It evolves exactly as `--domain esp-java` does:

bluesane javasane pop 30 12345 --domain javasane_poles.py --set NUM_INPUTS=7
"""

from math import cos, sin

GRAVITY, CART_MASS, HINGE_FRICTION, TIME_STEP = -9.8, 1.0, 2e-6, 0.01
LONG, SHORT = 0.5, 0.05  # half lengths, m
START = (0.0, 0.0, 0.07, 0.0, 0.0, 0.0)  # x, x', then each pole's angle and angular velocity
DIVISORS = (4.8, 2.0, 0.52, 2.0, 0.52, 2.0)
MAX_STEPS = 1000


def compute_pole_terms(mass, length, angle, spin):
    """Return a pole's force on the cart, its effective mass, and three terms of its own acceleration."""
    sine, cosine, moment = sin(angle), cos(angle), length * mass
    pull, drag = GRAVITY * sine, HINGE_FRICTION * spin / moment
    force = moment * (spin * spin) * sine + 0.75 * mass * cosine * (drag + pull)
    return force, mass * (1 - 0.75 * (cosine * cosine)), cosine, pull, drag


def compute_derivatives(state, force):
    force1, mass1, cosine1, pull1, drag1 = compute_pole_terms(0.1, LONG, state[2], state[3])
    force2, mass2, cosine2, pull2, drag2 = compute_pole_terms(0.01, SHORT, state[4], state[5])
    cart = (force + force1 + force2) / (mass1 + mass2 + CART_MASS)
    turn1, turn2 = -0.75 * (cart * cosine1 + pull1 + drag1) / LONG, -0.75 * (cart * cosine2 + pull2 + drag2) / SHORT
    return state[1], cart, state[3], turn1, state[5], turn2


def add_scaled(a, k, b):
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2], a[3] + k * b[3], a[4] + k * b[4], a[5] + k * b[5]


def advance(state, force):
    """Take two Runge-Kutta steps."""
    for _ in range(2):
        k1 = compute_derivatives(state, force)
        k2 = compute_derivatives(add_scaled(state, TIME_STEP / 2, k1), force)
        k3 = compute_derivatives(add_scaled(state, TIME_STEP / 2, k2), force)
        k4 = compute_derivatives(add_scaled(state, TIME_STEP, k3), force)
        state = add_scaled(state, TIME_STEP / 6, add_scaled(add_scaled(k1, 1, k4), 2, add_scaled(k2, 1, k3)))
    return state


def has_fallen(state):
    return abs(state[0]) > 2.4 or max(abs(state[2]), abs(state[4])) > 0.628329


def evaluate_net(net):
    state = START
    net.input[6] = 0.5
    for step in range(1, MAX_STEPS + 1):
        net.input[:6] = [value / divisor for value, divisor in zip(state, DIVISORS, strict=True)]
        net.activate()
        state = advance(state, (float(net.sigout[0]) - 0.5) * 20)
        if has_fallen(state):
            return step
    return MAX_STEPS + 1


if __name__ == "__main__":
    from bluesane import javasane

    for row in javasane.start(javasane.make_plan(evaluate_net, generations=10, NUM_INPUTS=7), seed=12345):
        print(f"generation {row['generation']}: the best network lasts {row['best']:.0f} steps")
