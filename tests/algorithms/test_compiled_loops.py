"""The algorithms' compiled loops, on irregular shapes, empty arrays, NaN and invalid indices."""

import contextlib

import numpy as np
import pytest

from bluesane.algorithms._loops import (
    archive as _archive,
    genes as _genes,
    genomes as _genomes,
    hierarchy as _hierarchy,
    operators as _operators,
    selection as _selection,
    teams as _teams,
)
from bluesane.algorithms._loops.draws import GeneratorSource
from bluesane.algorithms.neat.genomes import ABSENT, Genomes

MIN_RESULTS = 75  # calls of each loop that do not raise
MIN_ROUNDS, MAX_ROUNDS = 400, 4000
CHOICES = [0, 0.1, 0.5, 0.9, 1, 2.5, 6, -1, 1e300, np.nan, np.inf]


class RandomArguments:
    """Draws arguments that are often consistent with each other, and often not."""

    def __init__(self, rng):
        self.rng = rng
        self.source = GeneratorSource(rng)
        self.common_size = int(rng.integers(1, 7))

    def draw_size(self):
        return self.common_size if self.rng.random() < 0.75 else int(self.rng.integers(8))

    def draw_count(self):
        return self.draw_size() if self.rng.random() < 0.6 else int(self.rng.integers(-2, 4))

    def draw_float(self):
        return self.draw_floats(0).item()

    def draw_floats(self, axes):
        numbers = [0, 0.5, 1, -1, 50, 1e300, np.nan, np.inf, -np.inf]
        return np.asarray(self.rng.choice(numbers, [self.draw_size() for _ in range(axes)]))

    def draw_indices(self, axes):
        low, high = (
            (0, self.common_size) if self.rng.random() < 0.7 else (self.rng.integers(-2, 0), self.draw_count() + 3)
        )
        return self.rng.integers(low, high, [self.draw_size() for _ in range(axes)], np.intp)

    def draw_genomes(self):
        shape = self.draw_size(), self.draw_size()
        links = self.rng.integers(2, size=(*shape, 5))
        links[..., 1:3] = self.rng.integers(-int(self.rng.random() < 0.2), self.common_size + 1, size=(*shape, 2)) // 2
        links[..., 0] = np.where(self.rng.random(shape) < 0.7, self.rng.integers(9, size=shape), ABSENT)
        nodes = self.rng.choice([0, 1, ABSENT], (shape[0], self.draw_size()))
        genomes = Genomes(links, self.rng.choice(CHOICES, shape), nodes)
        return genomes.take(np.arange(shape[0]), 2 * self.draw_size(), self.draw_size())

    def draw_genes(self):
        invalid = [np.nan, np.inf, -1, 1e30] * (self.rng.random() < 0.3)
        return self.rng.choice([*range(self.common_size), *invalid], (self.draw_size(), 2 * self.draw_size())).astype(
            np.float32
        )


def is_within(indices, low, end):
    return bool(((low <= indices) & (indices < end)).all())


def check_sample_teams(arguments):
    neurons = arguments.draw_count()
    return is_within(
        _operators.sample_teams(arguments.rng, neurons, arguments.draw_count(), arguments.draw_count()), 0, neurons
    )


def check_sample_slot_teams(arguments):
    members = arguments.draw_count()
    hidden = arguments.draw_count()
    return (
        _operators.sample_slot_teams(arguments.rng, members, arguments.draw_count(), hidden) // members
        == np.arange(hidden)
    ).all()


def check_credit(arguments):
    teams = arguments.draw_indices(2)
    fitness = arguments.draw_floats(1)
    neurons = arguments.draw_count()
    credits = _operators.compute_credit(teams, fitness, neurons, True)
    return len(credits) == neurons and np.isneginf(np.delete(credits, teams)).all()


def check_top_credit(arguments):
    teams = arguments.draw_indices(2)
    fitness = arguments.draw_floats(1)
    neurons = arguments.draw_count()
    credits = _operators.compute_top_credit(teams, fitness, neurons, arguments.draw_count())
    return len(credits) == neurons and np.isneginf(np.delete(credits, teams[teams >= 0])).all()


def check_breed(arguments):
    ranked = arguments.draw_floats(3)
    parents = arguments.draw_count()
    before = ranked[:, :parents].tobytes()
    _operators.breed_neurons(
        arguments.rng, ranked, parents, arguments.draw_count(), arguments.draw_float(), arguments.draw_float()
    )
    return ranked[:, :parents].tobytes() == before


def check_cross_networks(arguments):
    parents = arguments.draw_floats(3)
    children = _operators.cross_networks(arguments.rng, parents, arguments.draw_count())
    return np.isin(children.view(np.int64), parents.view(np.int64)).all()


def check_archive(arguments):
    teams, forced, archived = (arguments.draw_indices(2) for _ in range(3))
    merits = arguments.draw_floats(1)
    candidates = np.concatenate([teams, forced, archived], axis=None)
    _archive.compute_slot_effects(archived, merits, arguments.draw_size())
    slots, draws = arguments.draw_indices(1), arguments.draw_floats(2)
    _archive.sample_linked_members(teams, forced, archived, merits, slots, draws, arguments.draw_float())
    return np.isin(teams, candidates).all()


def check_decode_teams(arguments):
    teams = arguments.draw_indices(2)
    rows, padded, counts = _teams.decode_teams(
        arguments.draw_floats(2), teams, arguments.draw_count(), arguments.draw_float() > 0
    )
    return is_within(padded, 0, len(rows)) and (counts[0] == (teams >= 0).sum(axis=1)).all()


def check_gather_used_rows(arguments):
    team = arguments.draw_indices(1)
    neurons = np.hstack([arguments.draw_floats(2)] * 3)
    rows = _teams.gather_used_rows(neurons, team, arguments.draw_count(), arguments.draw_float() > 0)
    return np.count_nonzero(rows) == np.count_nonzero(neurons[team])


def check_find_best(arguments):
    scores = arguments.draw_floats(1)
    return 0 <= _teams.find_best(scores, arguments.draw_indices(1), arguments.draw_float() > 0) < len(scores)


def check_find_replacements(arguments):
    survivors = arguments.draw_indices(1)
    replacements = _teams.find_replacements(arguments.rng, survivors, arguments.draw_indices(1))
    return is_within(replacements, 0, max(len(survivors), 1))


def check_assemble_teams(arguments):
    draws = arguments.rng.choice(CHOICES, (7 + arguments.draw_size(), arguments.draw_size()))
    indices = [arguments.draw_indices(axes) for axes in (2, 1, 1)]
    rates = [arguments.draw_float() for _ in range(3)]
    sizes = arguments.draw_count(), arguments.draw_count(), 3 * arguments.draw_count()
    teams, _, origins = _teams.assemble_teams(*indices, draws, *rates, *sizes, arguments.draw_float() > 0)
    return is_within(teams, -1, len(origins)) and is_within(origins, 0, len(origins))


def check_cross_and_flip(arguments):
    rows = arguments.draw_floats(2)
    first = arguments.draw_count()
    before = rows[:first].tobytes()
    draws = arguments.rng.choice(CHOICES, (3, max(len(rows) - arguments.draw_count(), 0)))
    _genes.cross_and_flip(rows, first, draws, arguments.draw_float(), arguments.draw_float())
    return rows[:first].tobytes() == before


def check_mask_weights(arguments):
    weights = arguments.draw_floats(2)
    masked = _genes.mask_weights(arguments.rng, weights, arguments.draw_floats(2))
    return np.array_equal(masked[masked != 0], weights[masked != 0], equal_nan=True)


def check_inherit_genes(arguments):
    survivors = arguments.draw_indices(1)
    families = arguments.draw_indices(1)
    _, parentless = _genes.inherit_genes(arguments.draw_floats(3), survivors, families, arguments.draw_floats(2))
    return np.array_equal(parentless, np.flatnonzero(families >= len(survivors)))


def check_self_adaptation(arguments):
    normals = arguments.draw_floats(3)
    noise = _genes.mirror_noise(normals, 1, arguments.draw_floats(2), 2 * arguments.draw_size() - 1)
    values, steps = np.ones((2, *noise.shape[:2], arguments.draw_size()))
    _genes.scale_steps(steps, noise, [0.5] * len(steps), 2)
    _genes.add_mirrored_noise(values, steps, normals, [(0, 1)] * len(steps))
    return not ((values < 0) | (values > 1) | (steps < 0.5) | (steps > 2)).any()


def check_genome_mutations(arguments):
    rng, genomes = arguments.rng, arguments.draw_genomes()
    rows, indices = arguments.draw_indices(1), arguments.draw_indices(1)
    table = arguments.draw_indices(3)
    offsets = arguments.draw_count(), arguments.draw_count()
    for mutate in [
        lambda: _genomes.decode_genomes(genomes, table, arguments.draw_count(), 1),
        lambda: _genomes.cross_links(rng, genomes, arguments.draw_genomes(), arguments.draw_indices(2)[:2], 0.5),
        lambda: _genomes.perturb_weights(rng, genomes, rows, 1, 0.5, 1),
        lambda: _genomes.split_links(genomes, _genomes.choose_splits(rng, genomes, rows, 0, offsets), indices, offsets),
        lambda: _genomes.append_links(
            genomes, *_genomes.choose_links(rng, genomes, rows, table, offsets, 9), np.ones(len(rows))
        ),
        lambda: _genomes.delete_links(genomes, rows, indices),
        lambda: _genomes.delete_nodes(genomes, rows, indices, offsets),
    ]:
        with contextlib.suppress(ValueError):
            mutate()
    representatives = arguments.draw_genomes()
    members = _genomes.assign_species(genomes, representatives, (1, 2, 3), 2, arguments.draw_float())
    return is_within(members, 0, len(genomes) + len(representatives))


def check_species_selection(arguments):
    members = arguments.draw_indices(1)
    labels, rows = _selection.sample_representatives(arguments.rng, members, arguments.draw_count())
    sizes, _, _ = _selection.summarize_species(members, arguments.draw_floats(1), len(labels))
    quotas = [(size, int(arguments.rng.integers(1, size + 2)) - (size > 1), True) for size in sizes]
    parents = _selection.sample_parents(arguments.rng, arguments.draw_indices(1), members, quotas, 0.5, 0.5)
    return members[rows].tolist() == list(range(len(labels))) and is_within(parents[:2], 0, len(members))


def check_sample_rows(arguments):
    is_excluded = arguments.draw_indices(1)
    samples = _selection.sample_rows(arguments.rng, is_excluded, (1, arguments.draw_float()))
    return np.array_equal(samples[0], np.flatnonzero(is_excluded == 0)) and not is_excluded[samples[1]].any()


def check_random_genes(arguments):
    labels = arguments.draw_count()
    genes = _hierarchy.sample_genes(
        arguments.source, arguments.draw_count(), arguments.draw_count(), labels, arguments.draw_float()
    )
    return is_within(genes[:, ::2], 0, max(labels, 1))


def check_fill_teams(arguments):
    neurons = arguments.draw_count()
    return is_within(
        _hierarchy.fill_teams(arguments.source, arguments.draw_indices(2), neurons, arguments.draw_count()), 0, neurons
    )


def check_decode(arguments):
    rows, teams = _hierarchy.decode(arguments.draw_genes(), arguments.draw_indices(2), arguments.draw_count())
    return is_within(teams, 0, len(rows))


def check_hierarchy(arguments):
    genes = arguments.draw_genes()
    order = arguments.rng.permutation(arguments.draw_size())
    hierarchy = _hierarchy.Hierarchy(
        genes, order, arguments.draw_indices(2), arguments.draw_count(), arguments.source, arguments.source
    )
    for method, *method_arguments in [
        (hierarchy.rank, arguments.draw_floats(1), arguments.draw_float() > 0),
        (hierarchy.breed_neurons, arguments.draw_count(), arguments.draw_count()),
        (
            hierarchy.mutate_neurons,
            arguments.draw_count(),
            arguments.draw_float(),
            arguments.draw_float(),
            arguments.draw_float(),
        ),
        (
            hierarchy.breed_teams,
            arguments.draw_count(),
            arguments.draw_count(),
            arguments.draw_count(),
            arguments.draw_float() > 0,
        ),
        (hierarchy.mutate_teams, arguments.draw_count(), arguments.draw_count(), arguments.draw_float()),
        (hierarchy.refill_teams, arguments.draw_count()),
        (hierarchy.get_top_credits, arguments.draw_count()),
    ]:
        with contextlib.suppress(ValueError):
            method(*method_arguments)
    return is_within(hierarchy.teams, 0, len(genes)) and sorted(hierarchy.order) == list(range(len(genes)))


LOOPS = [function for name, function in list(globals().items()) if name.startswith("check_")]


@pytest.mark.parametrize("check_loop", LOOPS)
def test_loop_returns_valid_result_or_raises(check_loop, rng):
    results = []
    for round_index in range(MAX_ROUNDS):
        with contextlib.suppress(ValueError):
            results.append(check_loop(RandomArguments(rng)))
        if round_index >= MIN_ROUNDS and len(results) >= MIN_RESULTS:
            break
    assert all(results)
    assert len(results) >= MIN_RESULTS
