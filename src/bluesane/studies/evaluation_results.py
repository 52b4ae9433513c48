"""What `evaluate` returns, and its table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError
from bluesane.reporting.renderers import Note, Report, Table, render_report
from bluesane.settings.parsing import format_value
from bluesane.studies.statistics import compute_mean_interval
from bluesane.tasks.base import Task

WORST_EPISODE_COUNT = 5


class EpisodeReturn(NamedTuple):
    seed: int
    total_reward: float


class PairedDifference(NamedTuple):
    """A controller's return minus a baseline's, on the same episodes.

    Args:
        mean: The mean difference, which is positive if the controller is better.
        low: The lower end of Student's paired 95% interval, which is infinite if the episodes cannot give it.
        high: The upper end of the interval.
        win_count: The number of episodes in which the controller's return is higher.
        loss_count: The number in which it is lower.
    """

    mean: float
    low: float
    high: float
    win_count: int
    loss_count: int


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns: a controller's mean return, with its 95% interval.

    Args:
        mean: The mean of the `returns`.
        low: The lower end of Student's interval, which is infinite if the episodes cannot give it.
        high: The upper end of the interval.
        episodes: The episodes that were run: just one on a cart-pole that has a single start.
        cut_episodes: The number of episodes that were truncated because they did not terminate.
        standard_starts: On a cart-pole, of the 625 standard starts those from which a policy lasts 1,000 steps.
        returns: The return of each episode.
        seeds: The seed of each episode, with which `record_episode` repeats it.
        difference: The `PairedDifference` from the first controller, if this one followed it in a call.
    """

    mean: float
    low: float
    high: float
    episodes: int
    cut_episodes: int
    standard_starts: int | None
    returns: FloatArray = field(repr=False)
    seeds: tuple[int, ...] = field(default=(), repr=False)
    difference: PairedDifference | None = None

    @property
    def worst_episodes(self) -> list[EpisodeReturn]:
        """The `seed` and the `total_reward` of the five episodes with the lowest returns, lowest first."""
        indices = np.argsort(self.returns, kind="stable")[:WORST_EPISODE_COUNT].tolist()
        return [EpisodeReturn(self.seeds[index], float(self.returns[index])) for index in indices]

    def compare_with(self, baseline: Evaluation) -> PairedDifference:
        """Return this evaluation's returns minus those of `baseline`, which must have the same seeds."""
        if not isinstance(baseline, Evaluation):
            raise BluesaneError(f"baseline must be an Evaluation, got {baseline!r}")
        is_exact = [score.episodes == 1 and score.low == score.high for score in (self, baseline)]
        if self.seeds != baseline.seeds and not any(is_exact):  # a deterministic return holds for every seed
            raise BluesaneError("a paired difference needs the same episodes; evaluate both with one seed and episodes")
        with np.errstate(invalid="ignore"):  # a failure scores minus infinity, and two of them are a tie
            differences = np.where(self.returns == baseline.returns, 0, self.returns - baseline.returns)
            mean = float(differences.mean())
        low, high = (mean, mean) if all(is_exact) else compute_mean_interval(differences)[1:]
        return PairedDifference(mean, low, high, int((differences > 0).sum()), int((differences < 0).sum()))


class EvaluationRow(NamedTuple):
    variant: Mapping[str, Any]  # the values of --vary
    controller: str
    score: Evaluation


class Evaluations[Key](dict[Key, Evaluation]):
    """Evaluations by controller, which print as a table."""

    task_name = ""

    def __str__(self) -> str:
        return self._render("text").lstrip()

    def _repr_html_(self) -> str:
        return self._render("html")

    def _render(self, format: str) -> str:
        rows: list[EvaluationRow] = []
        for name, score in self.items():
            difference = None
            with suppress(BluesaneError):  # the caller may have removed the baseline, or added other episodes
                difference = score.compare_with(rows[0].score) if rows else None
            rows.append(EvaluationRow({}, str(name), replace(score, difference=difference)))
        return render_report(build_evaluation_report(self.task_name, rows), format) if rows else "{}"


def get_task_name(task: Task) -> str:
    return task.loaded_from or type(task).__name__


def build_evaluation_report(task_name: str, rows: Sequence[EvaluationRow]) -> Report:
    cells = [_format_cells(row) for row in rows]
    header = [name for name in cells[0] if any(row[name] for row in cells)]
    episode_count = max(row.score.episodes for row in rows)
    title = f"{task_name}, {episode_count:,} episode{'s' * (episode_count > 1)}"
    label_indices = range(len(rows[0].variant) + 1)
    table = Table(title, header, [[row[name] for name in header] for row in cells], label_indices)
    notes = ["Brackets hold 95% intervals."] * any("[" in row["mean"] for row in cells)
    if "difference" in header:
        notes.append(f"Differences, wins and losses are against {rows[0].controller}, episode by episode.")
    notes += ["`bluesane play` repeats the worst episode, given its seed."] * ("its seed" in header)
    return Report([], [table], [Note(text, [table]) for text in notes])


def _format_cells(row: EvaluationRow) -> dict[str, str]:
    """Return every column. One that is empty in all rows is not shown."""
    score = row.score
    difference = score.difference
    worst_seed, worst_return = score.worst_episodes[0]
    has_spread = worst_return < score.returns.max()
    return (
        {f"{key} ": format_value(value) for key, value in row.variant.items()}
        | {  # no key hides a column below
            "controller": row.controller,
            "mean": _format_interval(score.mean, score.low, score.high),
            "difference": _format_interval(*difference[:3], sign="+") if difference else "",
            "wins": f"{difference.win_count:,}" if difference else "",
            "losses": f"{difference.loss_count:,}" if difference else "",
            "worst": f"{worst_return:,.5g}" if has_spread else "",
            "its seed": str(worst_seed) if has_spread else "",
            "cut": f"{score.cut_episodes:,}" if score.cut_episodes else "",
            "of 625 starts": "" if score.standard_starts is None else str(score.standard_starts),
        }
    )


def _format_interval(mean: float, low: float, high: float, sign: str = "") -> str:
    digits = 5 if abs(mean) < 1e4 else 7  # a count of steps has no exponent
    mean_text, low_text, high_text = (f"{value:{sign},.{digits}g}" for value in (mean, low, high))
    return mean_text if low_text == high_text else f"{mean_text} [{low_text}, {high_text}]"
