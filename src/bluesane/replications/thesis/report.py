"""Lowell's thesis: its two experiments under each reading, with controls, and a verdict on its hypotheses."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from bluesane.plots.charts import draw_intervals
from bluesane.replications.replication import Replication
from bluesane.replications.report import LOW_POWER_NOTE, ReportBuilder, format_interval, format_p_value
from bluesane.replications.thesis import evidence, figures
from bluesane.replications.thesis.arms import (
    AS_WRITTEN,
    BASELINE,
    CONTROLS,
    EXPERIMENT_1,
    EXPERIMENT_2,
    EXPERIMENTS,
    FINAL_SIZES,
    FIXED_SIZE_ARMS,
    LARGER,
    ORIGINAL_ARMS,
    OTHER_BASELINES,
    PUBLISHED,
    PUBLISHED_GAINS,
    RANDOM,
    THESIS_RUNS,
    THRESHOLD_ARMS,
    THRESHOLDS,
    VARIANTS,
    Experiments,
    Reading,
    choose_readings,
    get_cart_pole,
)
from bluesane.replications.thesis.evidence import Contrast, Family, compute_contrasts, describe_counts, format_verdict
from bluesane.reporting import LOW_POWER_MARK
from bluesane.studies.statistics import compute_bounded_mean_interval

TITLE = "Lowell (2012): does a functional blueprint improve SANE?"
SIGNALS = ("underfit", "overfit")


def replicate(study: Replication) -> ReportBuilder:
    names = study.request.readings
    results = Experiments(study)
    report = ReportBuilder(TITLE, study.notes)
    if study.request.original:
        readings, _ = choose_readings(names or [AS_WRITTEN.name])
        results.run_original(readings)
        _add_method(report, results, readings)
        gains = compute_contrasts(results, product(readings, EXPERIMENTS), BASELINE)
        _add_experiments(report, results, readings, gains)
        _add_power_note(report, results, gains)
        _add_arm_values(report, gains)
        return report
    selected, main = choose_readings(names)
    # A reading that was chosen to fit is no evidence, so the verdicts use it only if it is requested by name.
    further = [reading for reading in selected if reading.variant and reading not in main]
    readings = [reading for reading in selected if reading not in further]
    results.run_all(readings, main, further)
    gains = compute_contrasts(results, product(readings, EXPERIMENTS), BASELINE)
    over_random = compute_contrasts(results, product(readings, [EXPERIMENT_1]), RANDOM)
    sizes = compute_contrasts(results, product(main, FIXED_SIZE_ARMS), BASELINE)
    # Every reading has a larger fixed size as a control, which is evidence on the second hypothesis too.
    all_sizes = compute_contrasts(results, dict.fromkeys([*sizes, *product(readings, [LARGER])]), BASELINE)
    _add_verdicts(report, results, over_random, all_sizes, gains)
    _add_method(report, results, selected)
    _add_experiments(report, results, main, gains)
    _add_all_readings(report, results, readings, gains)
    if further:
        _add_further_readings(report, results, further)
        _add_baselines(report, results, AS_WRITTEN)
    _add_reading_evidence(report, results, selected)
    _add_gain_probabilities(report, results, readings)
    _add_signal_rates(report, results, readings)
    _add_sweeps(report, results, main, sizes)
    _add_overfitting(report, results, readings)
    _add_arm_values(report, gains)
    return report


def _add_arm_values(report: ReportBuilder, gains: Family) -> None:
    for reading, arm in product(dict.fromkeys(reading for reading, _ in gains), ORIGINAL_ARMS):
        published = PUBLISHED[arm]._asdict() | {"gain": PUBLISHED_GAINS.get(arm)}
        values = {f"published_{name}": value for name, value in published.items()}
        if contrast := gains.get((reading, arm)):
            bounds = (value if math.isfinite(value) else None for value in contrast.gain)
            values |= dict(zip(("gain", "gain_low", "gain_high"), bounds, strict=True))
            values |= {"replication_test": "Wilcoxon", "replication_p": contrast.p}
        report.add_arm_values((reading.name, arm), **values)


def _add_verdicts(
    report: ReportBuilder, results: Experiments, over_random: Family, sizes: Family, gains: Family
) -> None:
    hidden = results.get_plan(next(iter(gains))[0]).algorithm.hidden
    final_sizes = [results.get_values(reading, EXPERIMENT_1, "last_hidden") for reading, _ in over_random]
    resized_count = sum(bool((values != hidden).any()) for values in final_sizes)
    estimates = [contrast.gain.estimate for contrast in gains.values()]
    verdicts = [
        format_verdict(family) + LOW_POWER_MARK * results.study.has_low_power(len(family))
        for family in (over_random, sizes, gains)
    ]
    report.add_heading("Verdicts")
    report.add_paragraph(
        f"**Hypothesis 1, that a blueprint can guide evolution: {verdicts[0]}.** It changes the hidden "
        f"size under {resized_count} of {len(over_random)} readings, which is all that the thesis asks. To count as "
        f"guidance its signals must beat resizing at random, equally often: they are {describe_counts(over_random)}."
    )
    report.add_paragraph(
        f"**Hypothesis 2, that SANE suffers from its untuned size: {verdicts[1]}.** Against {hidden} "
        f"neurons, other fixed sizes are {describe_counts(sizes)}. A worse one shows that size matters; only a better "
        f"one would show that {hidden} left something to gain."
    )
    report.add_paragraph(
        f"**Hypothesis 3, that BlueSANE outperforms SANE: {verdicts[2]}.** It is {describe_counts(gains)}. "
        f"Its gains run from {min(estimates):+.1f}% to {max(estimates):+.1f}%; the thesis reports "
        f"{PUBLISHED_GAINS[EXPERIMENT_1]:+.1f}% and {PUBLISHED_GAINS[EXPERIMENT_2]:+.1f}%."
    )
    _add_power_note(report, results, over_random, sizes, gains)


def _add_power_note(report: ReportBuilder, results: Experiments, *families: Family) -> None:
    if results.study.has_low_power(max(map(len, families))):
        report.add_paragraph(LOW_POWER_NOTE.format(results.run_count))


def _add_method(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    plan = results.get_plan(readings[0])
    report.add_heading("Method")
    report.add_paragraph(
        f"Fitness is the steps lasted by the best network of generation {plan.generations}. Networks are feed-forward "
        f"and logistic, with a bias, {plan.algorithm.hidden} hidden neurons at the start and summed credit. Episodes "
        f"end at {get_cart_pole(plan).max_steps:,} steps, and a run that gets there stops with that score. Each arm's "
        f"seeds count up from {results.study.request.seed}. Intervals are 95%. *Better* and *worse* mean p < 0.05 in "
        "Wilcoxon's test, paired by seed, after Holm's correction."
    )
    report.add_paragraph(
        "A reading names the engine (the thesis's `figure1`, or `javasane`, which it extended), the inputs (with "
        "`velocity`, or `blind` to it) and what its 0.07 and 0.05 are: `half` lengths, `full` lengths, or the `stock` "
        "simulator's start angle and short pole."
    )
    if not results.exact and any(reading.engine == "javasane" for reading in readings):
        report.add_paragraph(
            "`javasane` breeds as JavaSANE does, but its episodes are played in double precision, so a run with long "
            "episodes can differ from JavaSANE's by rounding. `--set exact=true` keeps its arithmetic."
        )
    if variants := [f"`{reading.name}` {VARIANTS[reading.variant]}." for reading in readings if reading.variant]:
        report.add_paragraph(f"Any other is {AS_WRITTEN.name} with one change. {' '.join(variants)}")


def _format_gain(contrast: Contrast) -> str:
    return f"{contrast.gain.estimate:+.1f}%" + "*" * abs(contrast.sign)


def _add_experiments(report: ReportBuilder, results: Experiments, readings: Sequence[Reading], gains: Family) -> None:
    counts = sorted({min(THESIS_RUNS, results.run_count), results.run_count})
    for reading in readings:
        report.add_heading(f"The two experiments, read as {reading.name}")
        rows = []
        for arm, (low, mean, high, hidden) in PUBLISHED.items():
            gain = f"{PUBLISHED_GAINS[arm]:+.1f}" if arm in EXPERIMENTS else ""
            rows.append([f"{arm}, thesis", str(THESIS_RUNS), f"{mean}", f"{low}", f"{high}", hidden, gain, ""])
            for count in counts:
                best, sizes = (results.get_values(reading, arm, column)[:count] for column in (None, "last_hidden"))
                row = [f"{arm}, ours", str(count), format_interval(compute_bounded_mean_interval(best))]
                row += [f"{best.min():.0f}", f"{best.max():.0f}", f"{sizes[0]:.0f}", "", ""]
                if arm in EXPERIMENTS:
                    interval = evidence.compute_gain_interval(best, results.get_values(reading, BASELINE)[:count])
                    p = format_p_value(gains[reading, arm].p) * (count == counts[-1])
                    row[-3:] = f"{sizes.min():.0f} to {sizes.max():.0f}", format_interval(interval, "+.1f"), p
                rows.append(row)
        caption = (
            f"{reading.name}: final fitness, with 95% intervals, and the gain over SANE. "
            "p is from Wilcoxon's test, paired by seed, after Holm's correction."
        )
        report.add_table(caption, ["", "runs", "mean", "min", "max", "final hidden", "gain, %", "p"], rows)
        for name, caption, draw in (
            ("figures-5-10", "Figures 5 to 10: final fitness.", figures.draw_fitness_bars),
            ("figures-11-12", "Figures 11 and 12: hidden size in experiment 2.", figures.draw_hidden_sizes),
        ):
            report.add_figure(f"{name}-{reading.name}", caption, partial(draw, results, reading, counts))


def _add_all_readings(report: ReportBuilder, results: Experiments, readings: Sequence[Reading], gains: Family) -> None:
    all_gains = gains | compute_contrasts(results, product(readings, CONTROLS), BASELINE)
    arms = (*EXPERIMENTS, *CONTROLS)
    count = min(THESIS_RUNS, results.run_count)
    report.add_heading("Every reading, with controls")
    report.add_paragraph(
        f"SANE's mean fitness, and each arm's gain over it; a star marks a significant difference. `{LARGER}` is SANE "
        f"with a larger hidden layer. `{RANDOM}` adds and removes neurons by chance, as often as {EXPERIMENT_1} does. "
        f"The last column has the means of {', '.join(ORIGINAL_ARMS)} over the first {count} runs."
    )
    rows = [["thesis", f"{THESIS_RUNS}", f"{PUBLISHED[BASELINE].mean}"]]
    rows[0] += [*(f"{gain:+.1f}%" for gain in PUBLISHED_GAINS.values()), "", "", ""]
    rows[0].append(" / ".join(f"{published.mean}" for published in PUBLISHED.values()))
    for reading in readings:
        baseline = results.get_values(reading, BASELINE)
        solved = " / ".join(f"{results.get_values(reading, arm, 'solved').sum():.0f}" for arm in ORIGINAL_ARMS)
        first_means = " / ".join(f"{results.get_values(reading, arm)[:count].mean():.1f}" for arm in ORIGINAL_ARMS)
        changes = [_format_gain(all_gains[reading, arm]) for arm in arms]
        rows.append([reading.name, f"{len(baseline)}", f"{baseline.mean():.1f}", *changes, solved, first_means])
    max_steps = get_cart_pole(results.get_plan(readings[0])).max_steps
    caption = "Every reading: SANE's mean fitness, and each arm's gain. A star marks a significant difference."
    report.add_table(caption, ["reading", "runs", BASELINE, *arms, f"reach {max_steps:,}", f"at {count} runs"], rows)
    series = {arm: [all_gains[reading, arm].gain for reading in readings] for arm in arms}
    marks = {f"thesis, {arm}": gain for arm, gain in PUBLISHED_GAINS.items()}
    names = [reading.name for reading in readings]
    draw = partial(draw_intervals, names, series, "gain in mean fitness over SANE (%)", marks)
    report.add_figure("gains", "The gain over SANE under each reading, with 95% intervals.", draw)


def _add_gain_probabilities(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    report.add_heading("The thesis's gains by chance")
    report.add_paragraph(
        f"How often the mean of {THESIS_RUNS} runs beats that of {THESIS_RUNS} SANE runs by the published gain or "
        "more, when both are drawn from ours. SANE against itself is pure chance."
    )
    cases = [(source, PUBLISHED_GAINS[arm]) for arm in EXPERIMENTS for source in (BASELINE, arm)]
    rows = [[reading.name] for reading in readings]
    for (row, reading), (arm, gain) in product(zip(rows, readings, strict=True), cases):
        samples = results.get_values(reading, arm), results.get_values(reading, BASELINE)
        row.append(f"{evidence.estimate_gain_probability(*samples, gain, THESIS_RUNS):.2%}")
    caption = "The probability of each published gain, in samples of our runs."
    report.add_table(caption, ["reading", *(f"{gain:.1f}% from {arm}" for arm, gain in cases)], rows)


def _add_signal_rates(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    report.add_heading("How often each signal fires")
    report.add_paragraph(
        "The share of generations in which a fall in fitness (add) or a twice-widened gap (remove) sets the stress, "
        "and the mean final hidden size."
    )
    rows = [[reading.name] for reading in readings]
    for (row, reading), arm in product(zip(rows, readings, strict=True), EXPERIMENTS):
        row += [f"{results.compute_signal_rate(reading, arm, signal):.1%}" for signal in SIGNALS]
        row.append(f"{results.get_mean(reading, arm, 'last_hidden'):.1f}")
    header = ["reading", *(f"{name}, {number}" for number in (1, 2) for name in ("add", "remove", "size"))]
    report.add_table("Signal rates and the mean final hidden size, in experiments 1 and 2.", header, rows)


def _add_further_readings(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    gains = compute_contrasts(results, product(readings, EXPERIMENTS), BASELINE)
    report.add_heading("Further readings")
    report.add_paragraph(f"These have no part in the verdicts. Under them BlueSANE is {describe_counts(gains)}.")
    rows = []
    for reading in readings:
        means = (f"{results.get_mean(reading, arm):.1f}" for arm in ORIGINAL_ARMS)
        rows.append([reading.name, *means, *(_format_gain(gains[reading, arm]) for arm in EXPERIMENTS)])
    caption = "Further readings: mean fitness, and the gain over SANE."
    report.add_table(caption, ["reading", *ORIGINAL_ARMS, *(f"gain, {arm}" for arm in EXPERIMENTS)], rows)


def _add_reading_evidence(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    report.add_heading("Which reading is the thesis's program?")
    report.add_paragraph(
        f"In {EXPERIMENT_2}, the thesis's runs all ended with {PUBLISHED[EXPERIMENT_2].hidden} neurons, and all both "
        "added and removed some. It describes a run whose fitness moved only once; `changes` is the median number of "
        "times that SANE's does here. The last two columns are an unfair comparison, of BlueSANE's best so far with "
        "SANE's last generation, which shows the gain that such a mix would give."
    )
    rows = []
    for reading in readings:
        columns = ("last_hidden", "added", "removed")
        sizes, added, removed = (results.get_values(reading, EXPERIMENT_2, column) for column in columns)
        matches = (sizes == sizes.clip(*FINAL_SIZES), (added > 0) & (removed > 0))
        baseline = results.get_mean(reading, BASELINE, "last_best")
        changes = np.median(results.get_values(reading, BASELINE, f"{reading.column}_changes"))
        mixed = (f"{results.get_mean(reading, arm, 'fitness') / baseline - 1:+.1%}" for arm in EXPERIMENTS)
        rows.append([reading.name, *(f"{match.mean():.0%}" for match in matches), f"{changes:.0f}", *mixed])
    header = [f"end at {PUBLISHED[EXPERIMENT_2].hidden}", "add and remove", "changes"]
    caption = "How far each reading matches the thesis's description of its runs."
    report.add_table(caption, ["reading", *header, *(f"mixed, {arm}" for arm in EXPERIMENTS)], rows)


def _add_baselines(report: ReportBuilder, results: Experiments, reading: Reading) -> None:
    report.add_heading("What the baseline rests on")
    report.add_paragraph(
        f"SANE's mean as {reading.name}, with other values of settings that the thesis does not give. Its own is "
        f"{PUBLISHED[BASELINE].mean}."
    )
    arms = {"ours": BASELINE} | {arm: arm for arm in OTHER_BASELINES}
    rows = [
        [name, format_interval(compute_bounded_mean_interval(results.get_values(reading, arm)))]
        for name, arm in arms.items()
    ]
    report.add_table("SANE's mean fitness with other settings.", ["settings", "mean"], rows)


def _add_sweeps(report: ReportBuilder, results: Experiments, readings: Sequence[Reading], sizes: Family) -> None:
    gains = compute_contrasts(results, product(readings, THRESHOLD_ARMS), BASELINE)
    last_arm = list(THRESHOLD_ARMS)[-1]
    runs = ", ".join(f"{len(results.get_values(item, last_arm))} runs each as {item.name}" for item in readings)
    report.add_heading("Stress thresholds and fixed sizes")
    report.add_paragraph(
        "The thesis gives no thresholds; a reading has 0 for both, unless it is named for another. Here "
        f"{EXPERIMENT_1} is run with others ({runs}); inf turns a signal off. Against SANE they are "
        f"{describe_counts(gains)}. A cell has the gain, the shares of generations whose stress passes the thresholds "
        "to add and to remove, and the mean final size."
    )
    rows = [[f"{grow:g}, {shrink:g}"] for grow, shrink in THRESHOLD_ARMS.values()]
    for (row, arm), reading in product(zip(rows, THRESHOLD_ARMS, strict=True), readings):
        rates = " / ".join(f"{results.compute_signal_rate(reading, arm, signal):.1%}" for signal in SIGNALS)
        size = results.get_mean(reading, arm, "last_hidden")
        row.append(f"{_format_gain(gains[reading, arm])} / {rates} / {size:.0f}")
    caption = "Stress thresholds: gain / signals to add / signals to remove / mean final size."
    report.add_table(caption, ["add, remove", *(reading.name for reading in readings)], rows)
    grids = {
        reading: np.reshape([*(gains[reading, arm].gain.estimate for arm in THRESHOLD_ARMS), 0], (len(THRESHOLDS), -1))
        for reading in readings
    }
    draw = partial(figures.draw_threshold_gains, grids, PUBLISHED_GAINS[EXPERIMENT_1])
    caption = "The gain over SANE at each pair of thresholds. With both off, BlueSANE is SANE."
    report.add_figure("thresholds", caption, draw)
    report.add_paragraph(f"SANE with other fixed sizes, against {results.get_plan(readings[0]).algorithm.hidden}:")
    rows = [[reading.name, *(_format_gain(sizes[reading, arm]) for arm in FIXED_SIZE_ARMS)] for reading in readings]
    report.add_table("The gain of SANE at other fixed sizes.", ["reading", *FIXED_SIZE_ARMS], rows)


def _add_overfitting(report: ReportBuilder, results: Experiments, readings: Sequence[Reading]) -> None:
    columns = ("fitness", "unseen_lengths", "unseen_starts")
    arms = (*ORIGINAL_ARMS, LARGER)
    lengths, starts = (
        compute_contrasts(results, product(readings, EXPERIMENTS), BASELINE, name) for name in columns[1:]
    )
    report.add_heading("Overfitting")
    report.add_paragraph(
        "Mean steps of each run's best network: as trained / on 8 unseen pairs of lengths, each within 10% / from 12 "
        f"unseen starts. Against SANE's, BlueSANE's champions are {describe_counts(lengths)} on unseen lengths, and "
        f"{describe_counts(starts)} from unseen starts."
    )
    rows = []
    for reading in readings:
        cells = (" / ".join(f"{results.get_mean(reading, arm, column):.1f}" for column in columns) for arm in arms)
        rows.append([reading.name, *cells])
    report.add_table(
        "Overfitting: mean steps as trained / on unseen lengths / from unseen starts.", ["reading", *arms], rows
    )
