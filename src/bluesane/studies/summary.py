"""A study's statistics, from its table of runs: each arm's estimates, its rank, and its tests."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.reporting import ALL, BEST, COSTS
from bluesane.studies import statistics
from bluesane.studies.design import (
    ArmResults,
    Design,
    are_rarely_solved,
    find_common_cost,
    find_truncated_arm,
    group_results_by_task,
)
from bluesane.studies.power import has_low_power

MAX_ARMS_FOR_ALL_PAIRS = 5  # with more arms on a task, each is by default tested only against the best
# Costs that are counted by generation tie, and a rank test would let one probe per generation break every tie.
MIN_COST_MARGIN = 0.05  # so the leader must stay ahead when its costs are raised by this fraction

Entry = dict[str, Any]
Comparison = dict[str, Any]


def summarize_runs(runs: Iterable[Mapping[str, Any]], design: Design | None = None) -> list[Entry]:
    """Return an entry for each arm on each task."""
    design = design or Design()
    by_task = [_summarize_task(task, samples, design) for task, samples in group_results_by_task(runs, design).items()]
    entries = list(itertools.chain.from_iterable(by_task))
    # A mean rank is fair only over the tasks that rank every arm against every other.
    count = len({entry["algorithm"] for entry in entries})
    ranks_by_arm = defaultdict(list)
    for entry in entries:
        if entry["rank"] is not None and entry["ranked_among"] == count:
            ranks_by_arm[entry["algorithm"]].append(entry["rank"])
    for entry in entries:
        ranks = ranks_by_arm[entry["algorithm"]]
        entry["mean_rank"] = sum(ranks) / len(ranks) if ranks else None
    return entries


def _summarize_task(task: str, samples: list[ArmResults], design: Design) -> list[Entry]:
    horizons = {cost: _find_horizon([each for each in samples if cost in each.known_costs], cost) for cost in COSTS}
    common: Entry = {"task": task, "measure": design.measure}
    entries = {arm.label: {"algorithm": arm.label, **common, **_describe_arm(arm, horizons)} for arm in samples}
    groups = _group_comparable(samples)
    references: dict[str, ArmResults] = {}
    for group_index, group in enumerate(groups):
        if best := _rank_group(group, entries, group_index):
            references |= {sample.label: best for sample in group}
    baselines = _match_baselines(samples, design.baseline)
    default = ALL if len(samples) <= MAX_ARMS_FOR_ALL_PAIRS else BEST
    tested = "baseline" if baselines else design.baseline if design.baseline in (ALL, BEST) else default
    references = baselines or references
    if tested == ALL:
        pairs = list(itertools.combinations(samples, 2))
    else:
        pairs = [(each, references[each.label]) for each in samples if references.get(each.label, each) is not each]
    # The best arm is chosen from the data, so any pair might have been tested.
    family = sum(math.comb(len(group), 2) for group in groups) if tested == BEST else None
    for entry in entries.values():
        entry |= {"tested": tested, "standing": None, "comparisons": []}
    for (first, second), comparison in zip(pairs, _compare_pairs(pairs, family), strict=True):
        entries[first.label]["comparisons"].append(comparison)
        for one, other in ((first, second), (second, first)):
            if references.get(one.label) is other:
                entries[one.label]["standing"] = _make_standing(comparison, other.label)
    return list(entries.values())


def _find_horizon(samples: Sequence[ArmResults], cost: str) -> float:
    """Return the greatest cost up to which every arm's probability of solving is known."""
    limits = (statistics.find_censoring_limit(sample.values[cost], sample.solved) for sample in samples)
    return float(min([*limits, max((sample.values[cost].max() for sample in samples), default=0)]))


def _describe_arm(sample: ArmResults, horizons: Mapping[str, float]) -> Entry:
    solved = int(sample.solved.sum())
    metadata = sample.metadata
    entry: Entry = {"base": metadata.base or sample.label, "varied": dict(metadata.varied), "runs": sample.run_count}
    entry |= dict.fromkeys(("solved", "success_rate", *COSTS, "fitness", "hidden")) | {"exact": sample.exact}
    entry["solvable"] = metadata.solvable
    if sample.has_goal:
        rate = statistics.Interval(*statistics.compute_proportion_interval(solved, sample.run_count).tolist())
        entry |= {"solved": solved, "success_rate": _to_json(rate)}
    for name, values in sample.values.items():
        entry[name] = {
            "mean": _to_json(statistics.compute_bounded_mean_interval(values)),
            "median": _to_json(statistics.compute_median_interval(values)),
        }
        if name in sample.known_costs and solved:
            entry[name] |= {
                "median_to_solve": _to_json(statistics.compute_median_interval(sample.get_costs_to_solve(name))),
                "restricted_mean": _to_json(statistics.compute_restricted_mean(values, sample.solved, horizons[name])),
                "horizon": horizons[name],
            }
    return entry


def _group_comparable(samples: Sequence[ArmResults]) -> list[list[ArmResults]]:
    """Partition the arms into groups that ran the same problem."""
    groups: list[list[ArmResults]] = []
    quantity = _choose_quantity(samples)
    for sample in samples:
        matches = [group for group in groups if not any(sample.find_mismatch(arm, quantity) for arm in group)]
        matches[0].append(sample) if matches else groups.append([sample])
    return groups


def _rank_group(group: Sequence[ArmResults], entries: Mapping[str, Entry], group_index: int) -> ArmResults | None:
    """Write each arm's score and rank to `entries`, and return the best arm. Tied arms get their mean rank.

    Costs are compared pair by pair, so that an arm which stopped early does not affect the order of the others.
    """
    quantity = _choose_quantity(group)
    has_fitness = all("fitness" in sample.values for sample in group)
    fitness = {arm: statistics.compute_bounded_mean_interval(arm.values.get("fitness", [-math.inf])) for arm in group}

    @cache
    def compute_mean_cost(sample: ArmResults, cost: str, horizon: float) -> statistics.Interval:
        return statistics.compute_restricted_mean(sample.values[cost], sample.solved, horizon)

    def get_sort_key(sample: ArmResults, other: ArmResults) -> list[float]:
        if quantity is None or quantity == "fitness":
            return [-fitness[sample].estimate]
        cost = compute_mean_cost(sample, quantity, _find_horizon([sample, other], quantity)).estimate
        return [float(f"{cost:.12g}"), -np.mean(sample.solved), *[-fitness[sample].estimate] * has_fitness]

    ranks = dict.fromkeys(group, 1.0)
    for one, other in itertools.combinations(group, 2):
        key, other_key = get_sort_key(one, other), get_sort_key(other, one)
        loss = 0.5 if key == other_key else key > other_key
        ranks[one], ranks[other] = ranks[one] + loss, ranks[other] + 1 - loss
    is_ranked = quantity is not None and (len(group) > 1 or len(entries) == 1)
    for sample in group:
        ranked_by = quantity or _choose_quantity([sample])
        score, is_capped = fitness[sample], False
        if ranked_by is not None and ranked_by in COSTS:
            score = compute_mean_cost(sample, ranked_by, _find_horizon([sample], ranked_by))
            is_capped = not sample.solved.all()
        entries[sample.label] |= {"ranked_by": ranked_by, "score": _to_json(score), "capped": is_capped}
        rank = ranks[sample] if is_ranked else None
        entries[sample.label] |= {"rank": rank, "group": group_index, "ranked_among": len(group)}
    return min(group, key=ranks.__getitem__) if is_ranked else None


def _match_baselines(samples: Sequence[ArmResults], name: str | None) -> dict[str, ArmResults]:
    """Map each arm to its baseline. In a sweep, an algorithm's `name` selects its arm with the same varied values."""
    for baseline in samples:
        if baseline.label == name:
            return {sample.label: baseline for sample in samples}
    return {
        sample.label: baseline
        for baseline in samples
        if baseline.metadata.base == name
        for sample in samples
        if sample.metadata.varied == baseline.metadata.varied
    }


def _make_standing(comparison: Comparison, reference: str) -> Entry:
    """Restate a verdict from the side of the arm that is not the `reference`."""
    verdict = comparison["verdict"]
    outcome = "no verdict" if verdict["withheld"] else "no difference shown"
    if verdict["significant"]:
        outcome = "worse" if verdict["better"] == reference else "better"
    effect = verdict["effect"] if comparison["against"] == reference else 1 - (verdict["effect"] or 0)
    test = {key: verdict[key] for key in ("measure", "test", "p", "p_holm", "withheld", "low_power")}
    return {"against": reference, "outcome": outcome, "effect": None if verdict["p"] is None else effect} | test


def _to_json(interval: statistics.Interval) -> dict[str, float | None]:
    """Replace infinite values with None, since JSON has no infinity."""
    return {name: value if math.isfinite(value) else None for name, value in interval._asdict().items()}


def _choose_quantity(samples: Sequence[ArmResults]) -> str | None:
    """Choose a cost or fitness, if all arms have it. Choosing from the pooled runs preserves a test's level."""
    cost = find_common_cost(samples)
    if not all("fitness" in sample.values for sample in samples):
        return cost
    if not cost or (are_rarely_solved(samples) and not find_truncated_arm(samples)):
        return "fitness"
    # Arms that all continue after solving are compared on fitness, unless every run ties.
    all_tie = len({value for sample in samples for value in sample.values["fitness"]}) == 1
    return cost if all_tie or any(sample.metadata.stops_when_solved for sample in samples) else "fitness"


def _compare_pairs(pairs: Sequence[tuple[ArmResults, ArmResults]], family: int | None = None) -> list[Comparison]:
    """Compare each pair, with Holm's correction over these tests or over a larger `family` of tests."""
    comparisons: list[Comparison] = [{"against": other.label} | _compare_pair(one, other) for one, other in pairs]
    for test in ("fitness", "log_rank", *COSTS, "verdict"):
        outcomes = [each[test] for each in comparisons if each[test] and each[test]["p"] is not None]
        p_values = statistics.adjust_holm([outcome["p"] for outcome in outcomes], family)
        for outcome, adjusted in zip(outcomes, p_values, strict=True):
            outcome["p_holm"] = float(adjusted)
    test_count = family or sum(each["verdict"]["p"] is not None for each in comparisons)
    for (first, second), comparison in zip(pairs, comparisons, strict=True):
        verdict = comparison["verdict"]
        verdict["low_power"] = verdict["p"] is not None and has_low_power(first.run_count, second.run_count, test_count)
        if verdict["p"] is not None and verdict["p_holm"] >= statistics.ALPHA:
            verdict |= {"better": None, "withheld": None}
        verdict["significant"] = not verdict["withheld"] and verdict["better"] is not None
        if not verdict["significant"]:
            verdict["better"] = None
    return comparisons


def _compare_pair(first: ArmResults, second: ArmResults) -> Comparison:
    """Run every test, and give a verdict. Its effect is the probability that a `first` run beats a `second` run."""
    tests: Comparison = dict.fromkeys(("fitness", "log_rank", *COSTS))
    quantity = _choose_quantity([first, second])
    mismatch = first.find_mismatch(second, quantity)
    if mismatch or quantity is None:
        empty = dict.fromkeys(("measure", "test", "effect", "p", "p_holm", "better"))
        have_costs = first.known_costs and second.known_costs
        reason = "they have no cost in common" if have_costs else "one has only costs, and one only fitness"
        return tests | {"verdict": empty | {"withheld": mismatch or reason}}
    if "fitness" in first.values and "fitness" in second.values and not first.find_mismatch(second, "fitness"):
        tests["fitness"] = statistics.run_rank_test(
            first.get_censored_fitness(), second.get_censored_fitness()
        )._asdict()
    solved = np.concatenate([first.solved, second.solved])
    costs = [cost for cost in first.known_costs if cost in second.known_costs]
    if (common_cost := find_common_cost([first, second])) and (solved.any() or quantity == common_cost):
        for cost in costs:
            tests[cost] = statistics.run_rank_test(
                first.get_costs_to_solve(cost), second.get_costs_to_solve(cost)
            )._asdict()
        tests["log_rank"] = statistics.run_log_rank_test(
            first.values[common_cost], first.solved, second.values[common_cost], second.solved
        )._asdict()
    effect = tests[quantity]["effect"]
    if quantity in COSTS:
        verdict = _compare_costs(first, second, quantity, tests, censored=not solved.all()) | {"effect": 1 - effect}
    else:
        better = first if effect > 0.5 else second
        verdict = {"test": "rank", **tests["fitness"], "better": better.label, "withheld": None}
    return tests | {"verdict": {"measure": quantity} | verdict}


def _compare_costs(
    first: ArmResults, second: ArmResults, cost: str, tests: Comparison, *, censored: bool
) -> Comparison:
    p = tests["log_rank" if censored else cost]["p"]
    is_first_ahead = tests["log_rank"]["z"] > 0 if censored else tests[cost]["effect"] < 0.5
    leader, other = (first, second) if is_first_ahead else (second, first)

    def is_ahead(costs: FloatArray, other_costs: FloatArray) -> bool:
        if censored:
            return statistics.compute_log_rank_scores(costs, leader.solved, other_costs, other.solved)[1] > 0
        return statistics.compute_effect(costs, other_costs) < 0.5

    def compute_p(costs: FloatArray, other_costs: FloatArray) -> float:
        if censored:
            return statistics.run_log_rank_test(costs, leader.solved, other_costs, other.solved).p
        return statistics.run_rank_test(costs, other_costs).p

    costs = leader.values[cost]
    withheld = None
    if p >= statistics.ALPHA:
        pass  # there is no verdict to withhold
    elif not is_ahead(costs * (1 + MIN_COST_MARGIN), other.values[cost]):
        withheld = f"the costs are within {MIN_COST_MARGIN:.0%}"
    elif (
        cost == "evaluations"
        and not leader.exact
        and (not is_ahead(costs, other.min_evaluations) or compute_p(costs, other.min_evaluations) >= statistics.ALPHA)
    ):
        withheld = "the sizes of the generations could explain the lead"
    return {"test": "log-rank" if censored else "rank", "p": p, "better": leader.label, "withheld": withheld}
