"""A classifier on raw measurements. Validation data chooses the champion, and shows the blueprints any overfitting."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import bluesane as bs

features, labels = load_wine(return_X_y=True)
train, rest = train_test_split(np.arange(len(labels)), train_size=0.5, stratify=labels, random_state=0)
validate, test = train_test_split(rest, train_size=0.5, stratify=labels[rest], random_state=0)
mean, deviation = features[train].mean(axis=0), features[train].std(axis=0)


def make_fitness(rows):
    inputs, targets = features[rows], 2 * np.eye(3)[labels[rows]] - 1
    return lambda network: -np.mean((network(inputs) - targets) ** 2)


task = bs.FunctionTask(
    make_fitness(train),
    13,
    3,
    validation=make_fitness(validate),
    input_scale=1 / deviation,
    input_offset=-mean / deviation,
)

if __name__ == "__main__":
    result = bs.evolve(task, seed=1, max_evaluations=3000)
    print(f"hidden neurons: {result.hidden}")
    for name, rows in [("training", train), ("validation", validate), ("test", test)]:
        print(f"{name} accuracy: {np.mean(result.policy(features[rows]).argmax(axis=1) == labels[rows]):.0%}")
