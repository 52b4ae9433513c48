"""Rezaee's other controller: the network outputs the gains of a PID controller, which computes the force."""

import numpy as np

import bluesane as bs

pole = bs.get_task("random-start-pole")
STEPS = 300
PERIOD = 2 * pole.time_step
# A PID loop on the cart's position and one on the pole's angle. Each gain lies within plus or minus its limit.
GAIN_LIMITS = np.array([[40.0, 100.0], [10.0, 10.0], [20.0, 20.0]])  # proportional, integral, derivative


def compute_gains(network, state):
    return network(state * pole.input_scales).reshape(GAIN_LIMITS.shape) * GAIN_LIMITS


def compute_return(network, seed):
    """Each step with the pole up is worth 1 at the middle of the track, and 0 at its ends."""
    state = pole.start_states(seed)[0]
    integrals = np.zeros(2)
    total = 0.0
    for _ in range(STEPS):
        errors, rates = state[::2], state[1::2]
        integrals += errors * PERIOD
        state, failed = pole.step(state, np.vdot(compute_gains(network, state), (errors, integrals, rates)))
        if failed:
            break
        total += 1 - abs(state[0]) / pole.track_limit
    return total


task = bs.FunctionTask(compute_return, 4, GAIN_LIMITS.size, goal=0.93 * STEPS, noisy=True, episodes=2, test_episodes=25)
result = bs.evolve(task, bs.ESSANE(teams=30), seed=1, generations=30)

print(f"solved: {result.solved}, after {result.evaluations:,} episodes")
print(f"mean reward from fresh starts: {result.fitness:.0f} of {STEPS}; hidden neurons: {result.hidden}")
for name, (cart, angle) in zip("PID", compute_gains(result.policy, np.zeros(4)), strict=True):
    print(f"{name} gains at rest: {cart:7.2f} on the cart, {angle:7.2f} on the pole")
