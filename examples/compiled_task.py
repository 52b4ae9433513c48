"""A gantry crane must move a swinging load 2 m, in gusts of wind, without knowing the load's mass."""

import math

import numpy as np

import bluesane as bs

TIME_STEP = 0.05  # s


def compute_derivative(motion, force, wind, load_mass, parameters):
    _, velocity, angle, angular_velocity = motion
    sin, cos = math.sin(angle), math.cos(angle)
    tension = load_mass * (9.81 * cos + parameters.rope_length * angular_velocity**2) + wind * sin
    acceleration = (force + tension * sin) / (parameters.trolley_mass + load_mass * sin**2)
    angular_acceleration = ((wind / load_mass - acceleration) * cos - 9.81 * sin) / parameters.rope_length
    return np.array([velocity, acceleration, angular_velocity, angular_acceleration])


def reset(state, observation, seed, rng, parameters):
    state[0] = -2.0
    state[4] = parameters.mass * rng.uniform(0.5, 1.5)  # the network does not observe it
    observation[:] = state[:4]
    return 1


def step(state, action, observation, reward, rng, parameters):
    motion, load_mass = state[:4], state[4]
    wind = rng.normal(0, parameters.wind)
    slope = compute_derivative(motion, action[0], wind, load_mass, parameters)
    midpoint = motion + TIME_STEP / 2 * slope
    motion += TIME_STEP * compute_derivative(midpoint, action[0], wind, load_mass, parameters)
    observation[:] = motion
    reward[0] = math.exp(-abs(motion[0]) - 5 * abs(motion[2]) - (action[0] / 20) ** 2)
    return 2 if abs(motion[0]) > 3 else 1  # the end of the rail


task = bs.CompiledTask(
    reset,
    step,
    state_size=5,
    n_inputs=4,
    n_outputs=1,
    action_low=-20,
    action_high=20,
    max_steps=200,
    time_step=TIME_STEP,
    parameters={"mass": 2.0, "trolley_mass": 5.0, "rope_length": 1.0, "wind": 0.5},
)


class PID:
    """Controls the trolley's position."""

    def __init__(self, proportional_gain=8.0, integral_gain=0.1, derivative_gain=12.0):
        self.gains = np.array([proportional_gain, integral_gain, derivative_gain])
        self.reset()

    def reset(self):
        self.integral = 0.0

    def __call__(self, observation):
        position, velocity = observation[:2]
        self.integral += position * TIME_STEP
        return -self.gains @ [position, self.integral, velocity]


if __name__ == "__main__":
    result = bs.evolve(task, seed=1, max_evaluations=5000)
    for name, score in bs.evaluate({"PID": PID(), "evolved": result.policy}, task, episodes=10).items():
        print(f"{name}: a mean return of {score.mean:.1f}, of at most {task.max_steps}")
