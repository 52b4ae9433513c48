"""A Gymnasium environment. The command is `bluesane run gym:CartPole-v1`."""

import gymnasium

import bluesane as bs

task = bs.GymTask("CartPole-v1")

if __name__ == "__main__":
    result = bs.evolve(task, seed=1)
    print(f"solved: {result.solved}, with a mean return of {result.fitness} over 100 fresh episodes")

    env = gymnasium.make("CartPole-v1")
    policy = result.policy
    observation, _ = env.reset(seed=0)
    policy.reset()
    total, ended = 0.0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total += reward
        ended = terminated or truncated
    print(f"one more episode: {total}")
