"""What self-adaptation, the complexity term and the age term each contribute to es-sane. Prints Markdown tables."""

import argparse
import math

import numba
import numpy as np

import bluesane as bs

VARIANTS = {
    "all three": {},
    "no self-adaptation": {"self_adaptation": False},
    "no complexity term": {"alpha": 0},
    "no age term": {"beta": 0},
    "none of them": {"self_adaptation": False, "alpha": 0, "beta": 0},
    "all three, comma selection": {"selection": "comma"},
}
GENERATIONS, STARTING_NEURONS, NOISE_INPUTS, POLE_STEPS = 200, 8, 4, 300
RUNNING, ENDED = bs.CompiledTask.RUNNING, bs.CompiledTask.ENDED


@numba.njit
def draw(state):
    """Draw uniformly from -1 .. 1, with the Lehmer generator in the state's last element."""
    state[4] = np.uint64(state[4]) * np.uint64(48271) % np.uint64(2**31 - 1)
    return state[4] / 2**30 - 1


@numba.njit
def observe(state, observation):
    for index in range(4 + NOISE_INPUTS):
        observation[index] = state[index] if index < 4 else draw(state)


@numba.cfunc(bs.CompiledTask.RESET_SIGNATURE)
def reset(state, observation, seed):
    state[4] = 1 + seed % np.uint64(2**31 - 2)
    for index, spread in enumerate((0.2, 0.2, 0.1, 0.2)):
        state[index] = spread * draw(state)
    observe(state, observation)
    return RUNNING


@numba.cfunc(bs.CompiledTask.STEP_SIGNATURE)
def step(state, action, observation, reward):
    """Advance the pole of `random-start-pole`, without friction, by one semi-implicit Euler step of 0.02 s."""
    sine, cosine = math.sin(state[2]), math.cos(state[2])
    cart = (10 * action[0] + 0.05 * state[3] ** 2 * sine - 0.735 * cosine * sine) / (1.1 - 0.075 * cosine**2)
    state[1] += 0.02 * cart
    state[3] += 0.02 * 1.5 * (9.8 * sine - cart * cosine)
    state[0] += 0.02 * state[1]
    state[2] += 0.02 * state[3]
    observe(state, observation)
    reward[0] = 1.0
    return ENDED if abs(state[0]) > 0.5 or abs(state[2]) > math.radians(20) else RUNNING


def make_noisy_pole():
    return bs.CompiledTask(
        reset,
        step,
        state_size=5,
        n_inputs=4 + NOISE_INPUTS,
        n_outputs=1,
        goal=0.95 * POLE_STEPS,
        max_steps=POLE_STEPS,
        symmetric=True,
        input_scale=bs.get_task("random-start-pole").input_scales + (1.0,) * NOISE_INPUTS,
    )


def make_regression_task(inputs, targets, goal=None):
    def compute_fitness(network):
        errors = network(inputs)[:, 0] - targets
        return -(errors @ errors) / len(errors)

    return bs.FunctionTask(compute_fitness, inputs.shape[1], 1, goal)


def print_solving_table(seeds):
    xor = make_regression_task(np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0]), goal=-0.01)
    tasks = [("random-start-pole", 20_000), ("double-pole", 50_000), ("double-pole-no-velocity", 50_000), (xor, 20_000)]
    print("| variant | `random-start-pole` | `double-pole` | `double-pole-no-velocity` | XOR |\n" + "|---" * 5 + "|")
    for name, settings in VARIANTS.items():
        cells = [name]
        for task, budget in tasks:
            runs = [bs.evolve(task, bs.ESSANE(**settings), seed=s, max_evaluations=budget, threads=1) for s in seeds]
            costs = [run.evaluations_to_solve or budget for run in runs]
            cells.append(f"{np.mean(costs):,.0f} ({sum(run.solved for run in runs)} solved)")
        print("|", " | ".join(cells), "|", flush=True)


def print_structure_table(seeds):
    inputs = np.random.default_rng(0).uniform(-1, 1, (32, 2 + NOISE_INPUTS))
    pole, curve = make_noisy_pole(), make_regression_task(inputs, 0.8 * np.tanh(2 * inputs[:, 0] - inputs[:, 1]))
    print(
        "| variant | solved | held-out steps | neurons | connections | of those, from noise | in the last generation "
        "| curve: median error | curve: connections |\n" + "|---" * 9 + "|"
    )
    for name, settings in VARIANTS.items():
        algorithm, metrics, errors = bs.ESSANE(hidden=STARTING_NEURONS, **settings), [], []
        for seed in seeds:
            run, fit = (
                bs.evolve(task, algorithm, seed=seed, generations=GENERATIONS, stop_when_solved=False, threads=1)
                for task in (pole, curve)
            )
            champion = run.policy.network
            held_out_steps = pole.replace(episodes=100).evaluate(champion, threads=1, seed=seed)[0]
            links = [np.count_nonzero(part) for part in (champion.rows, champion.input_weights[..., 4:])]
            last = run.history[-1]["mean_connections"]
            metrics.append(
                [run.solved, held_out_steps, run.hidden, *links, last, np.count_nonzero(fit.policy.network.rows)]
            )
            errors.append(-fit.fitness)
        solved, *means, curve_links = np.mean(metrics, axis=0)
        cells = [name, f"{solved * len(seeds):.0f}", *(f"{mean:.1f}" for mean in means)]
        print("|", " | ".join([*cells, f"{np.median(errors):.1e}", f"{curve_links:.1f}"]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1000, help="of the first run")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    print("Mean evaluations. An unsolved run counts its whole budget.\n")
    print_solving_table(seeds)
    print(f"\nChampions after {GENERATIONS} generations from {STARTING_NEURONS} neurons, with inputs of noise.\n")
    print_structure_table(seeds)
