import bluesane as bs


def reset(state, observation, seed):
    state[0] = observation[0] = seed / 2**31 - 1
    return 1


def step(state, action, observation, reward):
    state[0] += 0.1 * action[0]
    observation[0] = state[0]
    reward[0] = -abs(state[0])
    return 1


task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1, max_steps=20, test_episodes=10)
