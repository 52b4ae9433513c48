"""The output of a run: its history and its champion."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import make_unknown_name_error
from bluesane.networks.policy import Policy

Generation = dict[str, float]

DISPLAYED_ROWS = 5  # from each end of a long history, in a notebook


class History(list[Generation]):
    """A list with one dict of plain numbers for each generation. `pandas.DataFrame` takes it as it is.

    Every row has `generation`; the totals `evaluations`, `steps` and `test_steps`; the champion's `fitness`; this
    generation's `best` and `mean`; and `hidden`. An algorithm or a blueprint may add columns, which its class lists.
    """

    def column(self, name: str) -> FloatArray:
        """Return the value of `name` in each generation, or NaN where a row lacks it."""
        if self and not any(name in generation for generation in self):
            raise make_unknown_name_error("history column", name, self[-1])
        return np.array([generation.get(name, np.nan) for generation in self], np.float64)

    def _repr_html_(self) -> str:
        from bluesane._util.html_tables import format_cell, join_html_blocks, render_html_table

        columns = list(dict.fromkeys(name for generation in self for name in generation))
        is_truncated = len(self) > 4 * DISPLAYED_ROWS
        shown = self[:DISPLAYED_ROWS] + self[-DISPLAYED_ROWS:] if is_truncated else self
        rows = [[format_cell(generation.get(name)) for name in columns] for generation in shown]
        if is_truncated:
            rows.insert(DISPLAYED_ROWS, ["\N{HORIZONTAL ELLIPSIS}"] * len(columns))
        title = f"{len(self):,} generation{'s' * (len(self) != 1)}"
        return join_html_blocks([render_html_table(title, list(map(str, columns)), rows, left_aligned=())])


@dataclass(frozen=True)
class Result:
    """What a run found, and what that cost.

    Args:
        solved: Whether the policy solves the task.
        evaluations: Every episode or fitness call that could influence the run.
        generations: The number of finished generations.
        fitness: The policy's fitness. On a noisy task it is from episodes that had no part in choosing the policy.
        hidden: The number of the policy's hidden neurons.
        steps: The simulator steps in `evaluations`.
        test_evaluations: The evaluations spent separately, on testing champions and checking the task.
        test_steps: The simulator steps in `test_evaluations`.
        seconds: The time that the run took.
        seed: The seed that repeats the run.
        interrupted: Whether Ctrl-C or an exception stopped it.
        policy: The best network, ready to use.
        history: A row for each generation.
        evaluations_to_solve: The evaluations up to the network that solved, or to the end of the generation where a
            champion's test decides. None if nothing solved.
        fitness_error: On a noisy task, the standard error of `fitness`.
        fitness_episodes: On a noisy task, the number of held-out episodes of which `fitness` is the mean.
        cut_episodes: The number of episodes that seemed endless, and were truncated.
    """

    solved: bool
    evaluations: int
    generations: int
    fitness: float
    hidden: int
    steps: int
    test_evaluations: int
    test_steps: int
    seconds: float
    seed: int
    interrupted: bool
    policy: Policy = field(repr=False)
    history: History = field(repr=False)
    evaluations_to_solve: int | None = None
    fitness_error: float | None = None
    fitness_episodes: int | None = None
    cut_episodes: int = 0

    def summary(self) -> dict[str, Any]:
        """Return the numbers and booleans, as `bluesane run --json` prints them."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def _repr_html_(self) -> str:
        from bluesane._util.html_tables import format_cell, join_html_blocks, render_html_table

        values = self.summary() | {"seed": str(self.seed)}  # without separators, so that it can be copied
        rows = [[name, format_cell(value)] for name, value in values.items() if value is not None]
        outcome = "solved" if self.solved else "interrupted" if self.interrupted else "not solved"
        return join_html_blocks([render_html_table(f"Result: {outcome}", (), rows)])
