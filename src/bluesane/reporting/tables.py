"""Builds a report from a study's summary: conclusions, tables, and notes that explain them."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from bluesane.reporting import ALL, BEST, COSTS, LOW_POWER_MARK
from bluesane.reporting.renderers import Note, Report, Table
from bluesane.settings.parsing import format_value
from bluesane.storage.study_rows import make_varied_columns

MAX_BUDGET_RATIO = 1.1  # budgets further apart than this ratio are pointed out
EXACT_DIGITS, MAX_DIGITS = 6, 12  # significant digits of a value that all runs share, and of any value
MEASURE_NAMES = {"best": "the champion's", "last": "the last generation's best"}
SUBJECTS = {"fitness": "Fitness is", "hidden": "Hidden neurons are", "fitness hidden": "Fitness and hidden neurons are"}
TEST_NAMES = {"rank": "Mann-Whitney"}
LOW_POWER_NOTE = "With so few runs, power is low: a test is more likely to miss a large effect than to detect it."
MARKS = {"better": " +", "worse": " -"}
_SCALAR_KEYS = ("measure", "runs", "solved", "rank", "mean_rank", "ranked_by", "capped")
_ESTIMATES: dict[str, Sequence[str]] = dict.fromkeys(("fitness", "hidden"), ("mean", "median"))
_ESTIMATES |= dict.fromkeys(COSTS, ("mean", "median", "median_to_solve", "restricted_mean"))
_STANDING = {"against": "against", "verdict": "outcome", "tested_on": "measure"}
_STANDING |= {key: key for key in ("test", "effect", "p", "p_holm", "withheld", "low_power")}

Entry = Mapping[str, Any]
Entries = Sequence[Entry]
Interval = Mapping[str, float | None]


def build_report(entries: Entries, *, full: bool, split_labels: bool) -> Report:
    """Build the report. With `split_labels`, each varied setting has a column, which makes a table narrower."""
    by_task: dict[str, list[Entry]] = {}
    for entry in entries:
        by_task.setdefault(entry["task"], []).append(entry)
    conclusions = [_describe_ranking(arms) for arms in by_task.values()]
    tables = []
    if has_many_tasks := len(by_task) > 1:
        lines = [f"{task}: {line}" for task, line in zip(by_task, conclusions, strict=True)]
        conclusions = [*_describe_mean_ranks(entries), *lines]
        tables.append(_build_overview(entries, by_task, split_labels))
    if any(each["verdict"]["low_power"] for entry in entries for each in entry["comparisons"]):
        conclusions.append(LOW_POWER_NOTE)
    for arms in by_task.values() if full or not has_many_tasks else ():
        tables += [_build_ranking(arms, split_labels), *_build_details(arms) * full]
        if any(entry["comparisons"] for entry in arms) and (full or arms[0]["tested"] == ALL):
            tables.append(_build_tests(arms))
    notes = _iter_notes(entries, list(by_task.values()), tables)
    return Report(conclusions, tables, [note for note in notes if note.tables])


def sort_by_rank(entries: Entries) -> list[Entry]:
    """Sort the arms of one task, best first within each group that ran the same problem."""
    return sorted(entries, key=lambda entry: (entry["group"], entry["rank"] or 0))


def get_score_name(entry: Entry) -> str:
    if entry["ranked_by"] in COSTS:
        return f"mean {entry['ranked_by']} to solve"
    return "mean fitness" if entry["measure"] == "best" else "mean fitness of the last generation's best"


def _describe_ranking(entries: Entries) -> str:
    first = sort_by_rank(entries)[0]
    name = first["algorithm"]
    standings = [entry["standing"] for entry in entries if entry["standing"]]
    counts = Counter(each["outcome"] for each in standings)
    references = {each["against"] for each in standings}
    if len(entries) == 1:
        return f"The {get_score_name(first)} of {name} is {_format_score(first)}."
    if len(entries) == 2 and (comparisons := [(entry, each) for entry in entries for each in entry["comparisons"]]):
        return _describe_pair(comparisons[0][0]["algorithm"], comparisons[0][1])
    if first["tested"] == "baseline":
        baseline = next((entry["base"] for entry in entries if entry["algorithm"] in references), "the baseline")
        better, worse = ({0: "none is", 1: "1 is"}.get(n := counts[each], f"{n} are") for each in ("better", "worse"))
        baseline = references.pop() if len(references) == 1 else baseline
        return f"Of the {len(standings)} arms tested against {baseline}, {better} better and {worse} worse."
    if first["rank"] is None or first["ranked_among"] < len(entries):
        return "The arms were not all set the same problem, or measured equally, so there is no one ranking."
    ties = sum(entry["rank"] == first["rank"] for entry in entries) - 1
    prefix = f"By {get_score_name(first)}, {name} ranks first" + f", level with {ties} more" * bool(ties)
    if winners := [entry["algorithm"] for entry in entries if _format_outcome(entry) == "better"]:
        return f"{prefix}, but the runs of {' and '.join(winners)} are shown to be better."
    reliable = max(entries, key=_get_success_rate)
    cost = first["ranked_by"]
    is_beaten = first["capped"] and _get_success_rate(reliable) > _get_success_rate(first)
    if is_beaten and _get_mean_cost(reliable, cost) > MAX_BUDGET_RATIO * _get_mean_cost(first, cost):
        return f"{prefix}, but only up to where it gave up: {reliable['algorithm']} spent more, and solved more often."
    if not counts["worse"]:
        return f"{prefix}, but is not shown to beat any other arm."
    if counts["worse"] == len(standings):
        return f"{prefix}, and is better than every other arm."
    return f"{prefix}, and is better than {counts['worse']} of the {len(standings)} others."


def _get_success_rate(entry: Entry) -> float:
    return float((entry["solved"] or 0) / entry["runs"])


def _get_mean_cost(entry: Entry, cost: str) -> float:
    return float(entry[cost]["mean"]["estimate"])


def _describe_pair(label: str, comparison: Entry) -> str:
    verdict, other = comparison["verdict"], comparison["against"]
    if verdict["withheld"]:
        return f"There is no verdict on {label} and {other}: {verdict['withheld']}."
    quantity = f"{verdict['measure']} to solve" if verdict["measure"] in COSTS else "fitness"
    evidence = f"{quantity} (p = {_format_p(verdict)})"
    if not verdict["significant"]:
        return f"No difference is shown between {label} and {other} in {evidence}."
    return f"{verdict['better']} is better than {other if verdict['better'] == label else label} in {evidence}."


def _describe_mean_ranks(entries: Entries) -> Iterator[str]:
    ranks = {entry["algorithm"]: entry["mean_rank"] for entry in entries if entry["mean_rank"]}
    if len(ranks) > 1:
        leaders = [label for label, rank in ranks.items() if rank == min(ranks.values())]
        yield f"The best mean rank, {min(ranks.values()):.2f}, is that of {' and '.join(leaders)}."


def _build_overview(entries: Entries, by_task: Mapping[str, Entries], split_labels: bool) -> Table:
    arms = sorted({entry["algorithm"]: entry for entry in entries}.values(), key=lambda entry: entry["mean_rank"] or 0)
    header, names = _make_label_columns(arms, split_labels)
    found = {(entry["algorithm"], entry["task"]): entry for entry in entries}
    rows = []
    bold = set()
    scores: dict[str, list[str]] = {}
    for row, (arm, cells) in enumerate(zip(arms, names, strict=True)):
        for task, peers in by_task.items():
            entry = found.get((arm["algorithm"], task))
            if entry and entry["rank"] and len(peers) > 1 and entry["rank"] == sort_by_rank(peers)[0]["rank"]:
                bold.add((row, len(cells)))
            cells.append("" if entry is None else _format_brief(entry))
        rows.append([*cells, f"{arm['mean_rank']:.2f}" if arm["mean_rank"] else "?"])
    for task, peers in by_task.items():
        scores.setdefault(" or ".join(dict.fromkeys(map(get_score_name, peers))), []).append(task)
    shown = "; ".join(name + f" on {', '.join(tasks)}" * (len(scores) > 1) for name, tasks in scores.items())
    title = f"{shown[0].upper()}{shown[1:]}. {_describe_scope(entries, scores)}"
    return Table(title, [*header, *by_task, "mean rank"], rows, range(len(header)), bold)


def _format_brief(entry: Entry) -> str:
    cell = "> " * entry["capped"] + _format_point(entry["score"])
    if entry["solved"] != entry["runs"] if entry["ranked_by"] in COSTS else entry["solved"]:
        cell += f" ({_format_solved(entry)})"
    return str(cell) + MARKS.get(_format_outcome(entry), "")


def _build_ranking(entries: Entries, split_labels: bool) -> Table:
    entries = sort_by_rank(entries)
    scores = {entry["ranked_by"] for entry in entries}
    columns: dict[str, Callable[[Entry], str]] = {}
    if any(entry["solved"] is not None and entry["solvable"] for entry in entries):
        columns["solved"] = _format_solved
    for cost in filter(scores.__contains__, COSTS):
        columns[f"mean {cost}"] = partial(_format_ranked_cost, cost)
    if "fitness" in scores:
        columns["mean fitness"] = lambda entry: _format_estimate(entry, "fitness", "mean")
    elif any(entry["fitness"] and (entry["capped"] or entry["measure"] == "last") for entry in entries):
        columns["mean fitness"] = lambda entry: _format_mean(entry, "fitness")
    if any(arm["hidden"] and arm["hidden"]["mean"]["estimate"] != arm["varied"].get("hidden") for arm in entries):
        columns["mean hidden"] = lambda entry: _format_mean(entry, "hidden")
    if is_tested := entries[0]["tested"] != ALL and any(entry["standing"] for entry in entries):
        references = {entry["standing"]["against"] for entry in entries if entry["standing"]}
        columns["p"] = lambda entry: _format_p(entry["standing"]) if entry["standing"] else ""
        columns["verdict"] = lambda arm: _format_verdict(arm) or arm["tested"] * (arm["algorithm"] in references)
    header, names = _make_label_columns(entries, split_labels)
    rows = [
        [f"{entry['rank']:g}" if entry["rank"] else "", *cells, *(cell(entry) for cell in columns.values())]
        for entry, cells in zip(entries, names, strict=True)
    ]
    left_aligned = {*range(1, len(header) + 1), *[len(header) + len(columns)] * is_tested}
    title = _make_title(entries, _describe_scope(entries, columns))
    return Table(title, ["rank", *header, *columns], rows, left_aligned)


def _build_details(entries: Entries) -> list[Table]:
    entries = sort_by_rank(entries)
    columns = [(name, kind) for name in ("fitness", "hidden") for kind in ("mean", "median")]
    rows = [
        [entry["algorithm"], _format_percent(entry), *(_format_estimate(entry, *each) for each in columns)]
        for entry in entries
    ]
    header = ["arm", "% solved", *(f"{kind} {name}" for name, kind in columns)]
    title = _make_title(entries, f"{SUBJECTS['fitness hidden']} {MEASURE_NAMES[entries[0]['measure']]}.")
    tables = [Table(title, header, rows)]
    for cost in COSTS:
        known = [entry[cost] for entry in entries if entry[cost]]
        kinds = {"mean": "mean", "median": "median"}
        horizon = max((each.get("horizon", 0) for each in known), default=0)
        if horizon and any(entry["solved"] != entry["runs"] for entry in entries):
            restricted = f"restricted mean, to {_format_number(horizon)}"
            kinds = {"mean": "mean spent", "median_to_solve": "median to solve", "restricted_mean": restricted}
        if any(each["mean"]["estimate"] for each in known):
            rows = [[entry["algorithm"], *(_format_cost(entry, cost, kind) for kind in kinds)] for entry in entries]
            tables.append(Table(_make_title(entries, f"The cost in {cost}."), ["arm", *kinds.values()], rows))
    return tables


def _build_tests(entries: Entries) -> Table:
    rows = []
    for entry in entries:
        for comparison in entry["comparisons"]:
            verdict = comparison["verdict"]
            outcome = f"no verdict: {verdict['withheld']}" if verdict["withheld"] else "no difference shown"
            effect = "-" if verdict["effect"] is None else f"{verdict['effect']:.2f}"
            test = TEST_NAMES.get(verdict["test"], verdict["test"] or "-")
            row = [entry["algorithm"], comparison["against"], verdict["measure"] or "-", test, effect]
            outcome = f"{verdict['better']} is better" if verdict["significant"] else outcome
            rows.append([*row, _format_p(verdict), outcome + _mark_low_power(verdict)])
    title = _make_title(entries, "Tests. An effect is the chance that a run of the first arm beats one of the second.")
    return Table(title, ["arm", "against", "on", "test", "effect", "p", "verdict"], rows, (0, 1, 2, 3, 6))


def _iter_notes(entries: Entries, by_task: Sequence[Entries], tables: Sequence[Table]) -> Iterator[Note]:
    def find_tables(pattern: str) -> list[Table]:
        return [table for table in tables if any(re.search(pattern, cell) for cell in table.get_numeric_cells())]

    tested = {entry["tested"] for entry in entries if entry["comparisons"]}
    first = tables[:1]
    yield Note("[ ] is a 95% confidence interval; a mean's is cut to the range of its runs.", find_tables(r"\["))
    yield Note("? is unknown from these runs.", find_tables(r"\?"))
    if len(by_task) > 1 and tested:
        reference = "the baseline" if "baseline" in tested else "the first in rank"
        yield Note(f"On its task, an arm with + is better than {reference}, and one with - is worse.", first)
    if len(by_task) > 1:
        yield Note("(n/m) means that n of m runs solved the task.", find_tables(r"\("))
        arm_count = len({entry["algorithm"] for entry in entries})
        excluded = [arm["task"] for arm, *_ in by_task if not arm["rank"] or arm["ranked_among"] < arm_count]
        if excluded and arm_count > 1:
            yield Note(f"Mean ranks leave out {', '.join(excluded)}, where not all arms are ranked together.", first)
    yield Note("> marks a lower bound: an unsolved run counts only as far as its arm went.", find_tables(">"))
    if not all(entry["exact"] for entry in entries):
        yield Note("Some runs were saved without their cost to solve, so all are counted in whole generations.", tables)
    if tested:
        chosen = ", over every pair, since any arm might have been the best" * (BEST in tested)
        with_tests = [table for table in tables if {"verdict", "mean rank"} & set(table.header)] or first
        yield Note(f"Tests have Holm's correction{' within each task' * (len(by_task) > 1)}{chosen}.", with_tests)
    if any(entry["ranked_by"] == "steps" for entry in entries):
        reason = "Not every arm has evaluations, so the cost is in steps"
        yield Note(f"{reason}. Those of a bluesane run count to the end of its last generation, without tests.", first)
    for arms in by_task:
        has_only_steps = any(entry["steps"] and not entry["evaluations"] for entry in arms)
        cost, limit = ("steps", "max_total_steps") if has_only_steps else ("evaluations", "max_evaluations")
        spent = [
            mean for entry in arms if entry[cost] and not entry["solved"] and (mean := _get_mean_cost(entry, cost))
        ]
        if spent and max(spent) > MAX_BUDGET_RATIO * min(spent):
            yield Note(f"The arms spent unequal {cost}. {limit} evens them out, to within a generation.", first)
            break


def _make_label_columns(entries: Entries, split_labels: bool) -> tuple[list[str], list[list[str]]]:
    """Return the headers of the columns that identify an arm, and each arm's cells."""
    keys = list(dict.fromkeys(key for entry in entries for key in entry["varied"])) if split_labels else []
    return ["arm", *keys], [
        [entry["base" if keys else "algorithm"], *(format_value(entry["varied"].get(key, "")) for key in keys)]
        for entry in entries
    ]


def _make_title(entries: Entries, text: str) -> str:
    return f"{entries[0]['task']}: {text}" if entries[0]["task"] else text


def _describe_scope(entries: Entries, columns: Collection[str]) -> str:
    min_runs, max_runs = (bound(entry["runs"] for entry in entries) for bound in (min, max))
    runs = f"{min_runs:,}{f' to {max_runs:,}' * (max_runs > min_runs)} run{'s' * (max_runs > 1)} an arm."
    shown = [name for name in ("fitness", "hidden") if any(name in column for column in columns)]
    if not (shown and any(entry["fitness"] for entry in entries)):
        return runs
    return f"{runs} {SUBJECTS[' '.join(shown)]} {MEASURE_NAMES[entries[0]['measure']]}."


def _format_outcome(entry: Entry) -> str:
    standing = entry["standing"] or {"outcome": "", "withheld": None}
    return str(standing["outcome"]) + (f": {standing['withheld']}" if standing["withheld"] else "")


def _format_verdict(entry: Entry) -> str:
    outcome = _format_outcome(entry)
    return outcome + _mark_low_power(entry["standing"]) if outcome else ""


def _mark_low_power(test: Entry) -> str:
    return LOW_POWER_MARK * (test["low_power"] and not test["withheld"])


def _format_solved(entry: Entry) -> str:
    if not entry["solvable"]:
        return "no goal"
    return "?" if entry["solved"] is None else f"{entry['solved']}/{entry['runs']}"


def _format_percent(entry: Entry) -> str:
    return _format_interval(entry["success_rate"], 100) if entry["solvable"] else _format_solved(entry)


def _format_score(entry: Entry) -> str:
    if entry["capped"] and not entry["solved"]:
        return f"> {_format_number(entry['score']['estimate'])}"
    return "> " * bool(entry["capped"]) + _format_interval(entry["score"])


def _format_ranked_cost(cost: str, entry: Entry) -> str:
    return _format_score(entry) if entry["ranked_by"] == cost else ""


def _format_mean(entry: Entry, name: str) -> str:
    return _format_point(entry[name]["mean"]) if entry[name] else "?"


def _format_estimate(entry: Entry, name: str, kind: str) -> str:
    return _format_interval((entry[name] or {}).get(kind))


def _format_cost(entry: Entry, cost: str, kind: str) -> str:
    figures = entry[cost] or {}
    if kind == "restricted_mean" and kind in figures and figures[kind]["estimate"] == figures["horizon"]:
        return "none solved by then"  # so the mean is only the horizon itself
    return _format_estimate(entry, cost, kind)


def _format_p(test: Entry) -> str:
    return "-" if test["p_holm"] is None else f"{test['p_holm']:.2g}"


def _format_interval(interval: Interval | None, percent: int = 0) -> str:
    if interval is None or interval["estimate"] is None:
        return "?"
    values = [interval[name] for name in ("estimate", "low", "high")]
    if percent:
        return "{} [{}, {}]".format(*(_format_number(value and round(value * percent)) for value in values))
    return "{} [{}, {}]".format(*(_format_number(value, _count_digits(interval)) for value in values))


def _format_point(interval: Interval) -> str:
    return _format_number(interval["estimate"], _count_digits(interval))


def _count_digits(interval: Interval) -> int:
    """Return enough significant digits to resolve the width of `interval`."""
    estimate, low, high = (interval[name] for name in ("estimate", "low", "high"))
    if not estimate or low is None or high is None:
        return 0
    if low == high:
        return EXACT_DIGITS
    return min(math.floor(math.log10(abs(estimate))) - math.floor(math.log10(high - low)) + 1, MAX_DIGITS)


def _format_number(value: float | None, digits: int = 0) -> str:
    if value is None:
        return "?"
    if 1000 <= abs(value) < 1e12 and digits <= len(f"{abs(value):.0f}"):
        return f"{value:,.0f}"
    return f"{value:,.{max(digits, 4 if abs(value) >= 1 else 3)}g}"


def flatten_summary(entries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    unset = dict.fromkeys(name for entry in entries for name in entry["varied"])
    rows = []
    for entry in entries:
        cells = {key: entry[key] for key in _SCALAR_KEYS} | _flatten_interval("score", entry["score"])
        cells |= {name: (entry["standing"] or {}).get(key) for name, key in _STANDING.items()}
        cells |= _flatten_interval("success_rate", entry["success_rate"])
        for name, kinds in _ESTIMATES.items():
            for kind in kinds:
                cells |= _flatten_interval(f"{name}_{kind}", (entry[name] or {}).get(kind))
            if name in COSTS:
                cells[f"{name}_horizon"] = (entry[name] or {}).get("horizon")
        varied = make_varied_columns(unset | entry["varied"], cells)
        rows.append({"algorithm": entry["algorithm"], "task": entry["task"]} | varied | cells)
    return rows


def _flatten_interval(name: str, interval: Mapping[str, float | None] | None) -> dict[str, float | None]:
    suffixes = {"estimate": "", "low": "_low", "high": "_high"}
    return {name + suffix: (interval or {}).get(key) for key, suffix in suffixes.items()}
