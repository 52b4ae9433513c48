"""The operators of Moriarty's two-level SANE. The order of their draws is JavaSANE's, which replays depend on."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memmove, memset

from bluesane._util.ranking cimport Ranked, sort_best_first
from bluesane.algorithms._loops.draws cimport RandomSource
from bluesane.algorithms._loops.members cimport check_members

import numpy as np

cdef extern from *:
    """
    #ifdef __GNUC__
    #define BS_PREFETCH(address) __builtin_prefetch(address)
    #else
    #define BS_PREFETCH(address) (void)0
    #endif
    """
    void prefetch "BS_PREFETCH"(const void* address)

cdef enum:
    PREFETCH_DISTANCE = 16  # positions; a large population's order is scattered in memory
    CACHED_GENES = 200000  # this many stay in a level 2 cache anyway
    CREDITED_TEAMS = 5
    SIGN_FLIP_ODDS = 20  # one mutated weight in this many changes its sign instead


def sample_genes(RandomSource source not None, Py_ssize_t neurons, Py_ssize_t connections, Py_ssize_t labels, double scale):
    """Return random neurons as rows of label, weight, label, weight..."""
    result = np.empty((neurons, 2 * connections), np.float32)
    cdef float[:, ::1] genes = result
    cdef Py_ssize_t neuron, connection
    for neuron in range(neurons):
        for connection in range(connections):
            genes[neuron, 2 * connection] = source.draw_below(max(labels, 1))
            genes[neuron, 2 * connection + 1] = <float>(source.draw_normal() * scale)
    return result


def fill_teams(RandomSource source not None, teams, Py_ssize_t neurons, Py_ssize_t hidden):
    """Return `teams`, each extended to `hidden` slots with random neurons that it does not contain yet."""
    cdef Py_ssize_t team, slot, neuron, filled = teams.shape[1]
    if not filled <= hidden <= neurons:
        raise ValueError(f"a team of {hidden} cannot be drawn from {neurons} neurons")
    result = np.zeros((len(teams), hidden), np.intp)
    result[:, :filled] = teams
    cdef Py_ssize_t[:, ::1] members = result
    check_members(members, 0, neurons)
    cdef Py_ssize_t[::1] last_team = np.full(neurons, -1, np.intp)
    for team in range(members.shape[0]):
        for slot in range(hidden):
            neuron = members[team, slot] if slot < filled else source.draw_below(neurons)
            while slot >= filled and last_team[neuron] == team:
                neuron = source.draw_below(neurons)
            members[team, slot], last_team[neuron] = neuron, team
    return result


def decode(
    const float[:, ::1] genes not None, const Py_ssize_t[:, ::1] teams not None, Py_ssize_t labels,
    const double[::1] scales=None,
):
    """Return the neurons in use, as [row, label] weights, and the teams, as [team, slot] indices of those rows.

    Each weight is multiplied by scales[label], if given.
    """
    if scales is not None and scales.shape[0] != labels:
        raise ValueError(f"scales must have {labels} values, one per label, got {scales.shape[0]}")
    if genes.shape[1] < 2 or labels < 1:
        raise ValueError(f"genes need at least 2 columns and 1 label, got {genes.shape[1]} and {labels}")
    cdef Py_ssize_t i, gene, label, used = 0, slots = teams.shape[0] * teams.shape[1]
    indices = np.zeros(2 * genes.shape[0] + slots + 1, np.intp)
    cdef Py_ssize_t[::1] scratch = indices
    cdef Py_ssize_t* renumbered = &scratch[0]
    cdef Py_ssize_t* rows = renumbered + slots
    cdef Py_ssize_t* used_neurons = rows + genes.shape[0]
    cdef const Py_ssize_t* members = &teams[0, 0] if slots else NULL
    cdef Py_ssize_t in_use
    for i in range(slots):
        if <size_t>members[i] >= <size_t>genes.shape[0]:
            raise ValueError(f"there is no neuron {members[i]} among {genes.shape[0]}")
        rows[members[i]] = 1
    for i in range(genes.shape[0]):  # in the order of memory, so that the genes are read in one sweep
        in_use, rows[i], used_neurons[used] = rows[i], used, i
        used += in_use
    for i in range(slots):
        renumbered[i] = rows[members[i]]
    result = np.zeros((used, labels))
    cdef double[:, ::1] weights = result
    cdef const float* neuron
    cdef double* row
    for i in range(used):
        neuron, row = &genes[used_neurons[i], 0], &weights[i, 0]
        for gene in range(genes.shape[1] // 2):
            label = <Py_ssize_t>neuron[2 * gene]
            if <size_t>label >= <size_t>labels:
                raise ValueError(f"the label {neuron[2 * gene]} is not among the {labels} that exist")
            row[label] += neuron[2 * gene + 1]
    for i in range(0 if scales is None else used):
        for label in range(labels):
            weights[i, label] *= scales[label]
    return result, indices[:slots].reshape(teams.shape[0], teams.shape[1])


cdef class Hierarchy:
    """Neurons, and teams of them. It owns copies of its arrays, and exposes them read-only.

    A neuron keeps its row of `genes` for life, and teams refer to it by that row. `order` lists the rows best first; an
    index in it is a "position". `noise` gives weights and random teams, and `choices` every other draw.
    """

    def __cinit__(self, genes, order, teams, Py_ssize_t labels, RandomSource choices not None, RandomSource noise not None):
        self._genes = self.genes = np.array(genes, np.float32, order="C")
        self._order = self.order = np.array(order, np.intp)
        self._teams = self.teams = np.array(teams, np.intp, order="C")
        (self.neurons, self.length), (self.count, self.hidden) = self.genes.shape, self.teams.shape
        self.positions = self.order.argsort()
        if min(self.neurons - 1, self.length, self.count, self.hidden, labels) < 1 or self.length % 2:
            raise ValueError("a hierarchy needs at least 2 neurons, an even number of genes, and 1 team")
        if not np.array_equal(np.sort(self.order), np.arange(self.neurons)):
            raise ValueError("order must contain each neuron index once")
        check_members(self._teams, 0, self.neurons)
        self.labels, self.choices, self.noise = labels, choices, noise
        self.team_buffer = np.empty_like(self.teams)
        self.credit, self.uses = np.zeros(self.neurons), np.zeros(self.neurons, np.intp)
        self.ranked = <Ranked*>PyMem_Malloc(2 * max(self.neurons, self.count) * sizeof(Ranked))
        if self.ranked == NULL:
            raise MemoryError
        for array in (self.genes, self.order, self.teams):
            array.setflags(write=False)

    def __dealloc__(self):
        PyMem_Free(self.ranked)

    def __reduce__(self):
        return type(self), (self.genes, self.order, self.teams, self.labels, self.choices, self.noise)

    def get_top_credits(self, Py_ssize_t count):
        """Return the credit of the `count` best neurons in the latest ranking."""
        return [self.credit[self._order[position]] for position in range(min(count, self.neurons))]

    def refill_teams(self, Py_ssize_t kept):
        """Assign random neurons to all but the first `kept` teams."""
        cdef Py_ssize_t team, slot
        for team in range(max(kept, 0), self.count):
            for slot in range(self.hidden):
                self._teams[team, slot] = self._order[self.noise.draw_below(self.neurons)]

    def rank(self, const double[::1] fitness not None, bint above_worst):
        """Sort the teams by fitness, and the neurons by the sum over their five best teams."""
        if fitness.shape[0] != self.count:
            raise ValueError(f"fitness must have {self.count} values, one per team, got {fitness.shape[0]}")
        cdef Py_ssize_t team, position, row = self.hidden * sizeof(Py_ssize_t)
        for team in range(self.count):
            self.ranked[team].score, self.ranked[team].index = fitness[team], team
        cdef Ranked* ranking = sort_best_first(self.ranked, self.count)
        cdef double base = ranking[self.count - 1].score if above_worst else 0
        memset(&self.credit[0], 0, self.neurons * sizeof(double))
        memset(&self.uses[0], 0, self.neurons * sizeof(Py_ssize_t))
        memcpy(&self.team_buffer[0, 0], &self._teams[0, 0], self.count * row)
        for team in range(self.count):
            memcpy(&self._teams[team, 0], &self.team_buffer[ranking[team].index, 0], row)
            self.accumulate_credit(&self._teams[team, 0], ranking[team].score - base)
        self.rank_neurons()
        for position in range(self.neurons):
            self.positions[self._order[position]] = position

    cdef void accumulate_credit(self, const Py_ssize_t* team, double fitness) noexcept:
        cdef double* credit = &self.credit[0]
        cdef Py_ssize_t* uses = &self.uses[0]
        cdef Py_ssize_t slot, neuron
        cdef bint single_precision = self.single_precision
        cdef double[2] gains = [0, fitness]
        cdef double total
        for slot in range(self.hidden):
            neuron = team[slot]
            total = credit[neuron] + gains[uses[neuron] < CREDITED_TEAMS]
            credit[neuron] = <float>total if single_precision else total
            uses[neuron] += 1

    cdef void rank_neurons(self) noexcept:
        """Sort the neurons stably by credit, with unused ones last."""
        cdef Py_ssize_t position, neuron, in_use, used = 0, unused = 0
        cdef Py_ssize_t* order = &self._order[0]
        for position in range(self.neurons):
            neuron = order[position]
            in_use = self.uses[neuron] > 0
            self.ranked[used].score, self.ranked[used].index = self.credit[neuron], neuron
            order[unused] = neuron
            used, unused = used + in_use, unused + 1 - in_use
        memmove(order + used, order, unused * sizeof(Py_ssize_t))
        cdef Ranked* ranking = sort_best_first(self.ranked, used)
        for position in range(used):
            order[position] = ranking[position].index

    def breed_neurons(self, Py_ssize_t matings, Py_ssize_t elite):
        """Cross each elite neuron with a better one. A child and a copy of the parent replace the worst two."""
        if not (0 <= 2 * matings <= self.neurons and 1 <= elite <= self.neurons):
            raise ValueError(f"{self.neurons} neurons cannot hold an elite of {elite} and {matings} matings")
        cdef Py_ssize_t mating, position, cut, last = self.neurons - 1, length = self.length
        cdef Py_ssize_t is_swapped, crossed
        cdef float* pair[2]
        cdef float* children[2]
        cdef bint is_large = self.neurons * length > CACHED_GENES
        for mating in range(matings):
            if is_large:
                self.prefetch_neuron(mating + PREFETCH_DISTANCE)
                self.prefetch_neuron(last - 2 * mating - PREFETCH_DISTANCE)
                self.prefetch_neuron(last - 2 * mating - PREFETCH_DISTANCE - 1)
            position = mating if mating < elite else mating % elite
            pair[0] = &self._genes[self._order[position], 0]
            pair[1] = &self._genes[self._order[self.choices.draw_below(position if position else elite)], 0]
            cut = self.choices.draw_below(length)
            is_swapped = self.choices.draw_below(2)
            children[0] = &self._genes[self._order[last - 2 * mating - is_swapped], 0]
            children[1] = &self._genes[self._order[last - 2 * mating - 1 + is_swapped], 0]
            crossed = self.choices.draw_below(2)
            if elite + 2 * mating + 2 > self.neurons:  # a child may overwrite a parent, so every write counts
                cross_genes(children[0], pair[0], pair[1], cut, length)
                cross_genes(children[1], pair[1], pair[0], cut, length)
            else:
                cross_genes(children[crossed], pair[crossed], pair[1 - crossed], cut, length)
            memmove(children[1 - crossed], pair[0], length * sizeof(float))

    def mutate_neurons(self, Py_ssize_t elite_count, double label_percent, double weight_percent, double scale):
        """Mutate all but the best `elite_count`."""
        cdef Py_ssize_t end = self.neurons * self.length, index = min(max(elite_count, 0), self.neurons) * self.length
        cdef Py_ssize_t position, choice, fetched = 0 if end > CACHED_GENES else self.neurons + PREFETCH_DISTANCE
        cdef Py_ssize_t[2] limits = [self.labels, SIGN_FLIP_ODDS]  # of the draw for a label, and for a weight
        cdef double inverse_length = 1.0 / self.length  # an integer division takes longer than a mutation
        cdef float* gene
        while True:
            index = self.choices.find_next_mutation(index, end, label_percent, weight_percent, 100)
            if index >= end:
                return
            position = <Py_ssize_t>((index + 0.5) * inverse_length)
            while fetched < position + PREFETCH_DISTANCE:
                fetched = max(fetched, position) + 1
                self.prefetch_neuron(fetched)
            gene = &self._genes[self._order[position], index - position * self.length]
            choice = self.choices.draw_below(limits[index & 1])
            if index & 1 == 0:
                gene[0] = choice
            elif choice == 0:
                gene[0] = -gene[0]
            else:
                gene[0] = <float>(self.noise.draw_normal() * scale + gene[0])
            index += 1

    def breed_teams(self, Py_ssize_t parents, Py_ssize_t kept, Py_ssize_t elite, bint add_random):
        """Cross each of the best teams with a better one. Their two children replace the worst kept teams.

        With `add_random`, each child also gets one random neuron.
        """
        if not (0 <= 2 * parents <= kept <= self.count and 2 * elite <= self.neurons):
            raise ValueError(f"{kept} teams cannot hold {parents} parents and their children")
        cdef Py_ssize_t parent, mate, cut, slot, first, child
        for parent in range(parents):
            mate = self.choices.draw_below(parent if parent else parents)
            cut = self.choices.draw_below(self.hidden)
            first = kept - 1 - 2 * parent
            for slot in range(self.hidden):
                self._teams[first - (slot >= cut), slot] = self.inherit_neuron(self._teams[parent, slot], elite)
                self._teams[first - (slot < cut), slot] = self.inherit_neuron(self._teams[mate, slot], elite)
            for child in range(2 * add_random):
                slot = self.choices.draw_below(self.hidden)
                self._teams[first - child, slot] = self.draw_neuron()

    def mutate_teams(self, Py_ssize_t elite_count, Py_ssize_t kept, double per_mille):
        """Give random neurons to slots of the kept teams, all but the best `elite_count`."""
        cdef Py_ssize_t end = min(max(kept, 0), self.count) * self.hidden, index = max(elite_count, 0) * self.hidden
        while True:
            index = self.choices.find_next_mutation(index, end, per_mille, per_mille, 1000)
            if index >= end:
                return
            self._teams[index // self.hidden, index % self.hidden] = self.draw_neuron()
            index += 1

    cdef inline void prefetch_neuron(self, Py_ssize_t position) noexcept:
        if <size_t>position < <size_t>self.neurons:
            prefetch(&self._genes[self._order[position], 0])
            prefetch(&self._genes[self._order[position], self.length - 1])

    cdef Py_ssize_t draw_neuron(self) noexcept:
        return self._order[self.choices.draw_below(self.neurons)]

    cdef Py_ssize_t inherit_neuron(self, Py_ssize_t neuron, Py_ssize_t elite) noexcept:
        """Return `neuron`, or with probability 1/2 one of its children, if it is in the elite."""
        cdef Py_ssize_t position = self.positions[neuron]
        return self._order[self.choose_replacement(position)] if position < elite and self.choices.draw_below(2) == 0 else neuron

    cdef Py_ssize_t choose_replacement(self, Py_ssize_t position) noexcept:
        """Return the position of one of the two children of the neuron at `position`."""
        return self.neurons - 1 - self.choices.draw_below(2) - 2 * position


cdef inline void cross_genes(float* child, const float* head, const float* tail, int cut, int length) noexcept:
    """Write `child`, which may alias a parent. A blend of fixed length vectorises, and is never mispredicted."""
    cdef uint32_t before, after, from_head
    cdef int gene
    for gene in range(length):
        memcpy(&before, head + gene, sizeof(float))
        memcpy(&after, tail + gene, sizeof(float))
        from_head = -<uint32_t>(gene < cut)
        after ^= (before ^ after) & from_head
        memcpy(child + gene, &after, sizeof(float))
