"""Loading and merging studies, from their directories or from other programs' CSV files."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bluesane._util.atomic_io import PathLike
from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError
from bluesane.storage.layout import contains_run, is_study
from bluesane.storage.migrations import recover_last_columns
from bluesane.storage.plan_serialization import Data
from bluesane.storage.study_rows import TASK_ID, Row
from bluesane.storage.study_store import Manifest, read_manifest
from bluesane.studies.comparability import assign_task_ids, describe_fingerprint_mismatch, describe_plan_difference
from bluesane.studies.design import ArmKey, ArmMetadata, Measure, make_arm_metadata, make_design
from bluesane.studies.histories import SavedHistories
from bluesane.studies.study import Study


class _Source(NamedTuple):
    name: str
    rows: list[Row]
    arms: list[Data]  # as in a manifest; those of a CSV file have no plan
    manifest: Manifest | None = None


def load_study(path: PathLike, *more: PathLike, baseline: str | None = None, measure: Measure | None = None) -> Study:
    """Open the finished runs of one study, or merge those of several, without running any code.

    Args:
        path: A study's directory, or any program's CSV file with a row for each run.
        more: Others to merge with it. Arms with the same task and label must have the same plan, and no seed in common.
        baseline: The arm to test the others against, as in `compare`; by default the saved one.
        measure: "best" or "last", as in `compare`; by default the saved one.

    Returns:
        One study of all their runs.
    """
    return _merge_sources([_read_source(item) for item in (path, *more)], baseline, measure)


def load_from_manifest(manifest: Manifest, baseline: str | None, measure: str | None) -> Study:
    return _merge_sources([_read_saved_source(str(manifest.path.parent), manifest)], baseline, measure)


def is_replication(path: PathLike) -> bool:
    return not _is_table(path) and is_study(path) and "replication" in read_manifest(path).options


def _is_table(path: PathLike) -> bool:
    given = Path(path)
    return not given.is_dir() and (given.suffix.lower() == ".csv" or (given.exists() and ".json" not in given.suffix))


def _read_source(path: PathLike) -> _Source:
    if not _is_table(path):
        if contains_run(Path(path)):
            raise BluesaneError(f"{path} holds one run, not a study; `bluesane compare --out` saves one")
        return _read_saved_source(str(path), read_manifest(path))
    from bluesane.studies.csv_import import read_results  # slow to import, and only a CSV file needs it

    rows = read_results(path)
    arms: dict[ArmKey, Data] = {}
    for row in rows:
        arm = arms.setdefault((row["task"], row["algorithm"]), {"task": row["task"], "label": row["algorithm"]})
        if (cell := row.pop(TASK_ID, None)) is not None and arm.setdefault(TASK_ID, cell) != cell:
            raise BluesaneError(
                f"the runs of {arm['label']} in {path} have the {TASK_ID} {arm[TASK_ID]} and {cell}, "
                "so their tasks differ; give each its own label in the column `task`"
            )
    return _Source(str(path), rows, list(arms.values()))


def _read_saved_source(name: str, manifest: Manifest) -> _Source:
    return _Source(name, list(manifest.iter_rows()), [dict(arm) for arm in manifest.arms], manifest)


def _merge_sources(sources: list[_Source], baseline: str | None, measure: str | None) -> Study:
    manifests = [source.manifest for source in sources if source.manifest]
    if len(sources) > 1:
        _normalize_task_names(sources)
    if len(versions := {str(manifest.environment.get("version")) for manifest in manifests}) > 1:
        warnings.warn(f"these studies were made by different versions: {', '.join(sorted(versions))}", stacklevel=3)
    names = " with ".join(source.name for source in sources[:2]) + " and the rest" * (len(sources) > 2)
    with report_read_errors(names):
        if len(manifests) < len(sources):  # only ids can be compared with a table's
            sources = [item._replace(arms=assign_task_ids(item.arms)) if item.manifest else item for item in sources]
        arms = _collect_arms(sources)
        metadata = dict.fromkeys(arms, ArmMetadata()) | make_arm_metadata(
            [arm for arm in arms.values() if "plan" in arm]
        )
        _add_table_mismatches(metadata, arms)
        _check_seeds(sources, arms)

    def get_common_option(option: str) -> str | None:
        saved = {manifest.options.get(option) for manifest in manifests}
        return saved.pop() if len(saved) == 1 else None

    baseline = get_common_option("baseline") if baseline is None else baseline
    design = make_design(metadata, baseline, measure or get_common_option("measure"))
    if design.measure == "last":
        for source in sources:
            _fill_last_columns(source)
    planned_count = sum(sum(arm["runs"] for arm in item.arms) if item.manifest else len(item.rows) for item in sources)
    rows = sources[0].rows if manifests and len(sources) == 1 else _sort_rows(sources, list(arms))
    histories = SavedHistories([(source.manifest, list(source.rows)) for source in sources if source.manifest])
    return Study(rows, planned_count, design, histories)


def _normalize_task_names(sources: Sequence[_Source]) -> None:
    """Give each task one spelling. A CSV file without a task column is assigned the other sources' only task."""
    names: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: source.manifest is None):
        for arm in source.arms:
            names.setdefault(arm["task"].casefold(), arm["task"])
    # Another program names an environment by its id alone.
    saved = {arm["task"].casefold() for source in sources for arm in source.arms if source.manifest or TASK_ID in arm}
    for name in saved:
        if name.startswith("gym:") and (identifier := name.rpartition(":")[2]) in names.keys() - saved:
            names[identifier] = names[name]
    if "" in names and len(set(names.values())) > 2:
        table = next(source.name for source in sources if not source.arms[0]["task"])
        raise BluesaneError(f"{table} needs a column `task`, since the others have several")
    names[""] = max(names.values())
    for source in sources:
        for item in itertools.chain(source.arms, source.rows):
            item["task"] = names[item["task"].casefold()]


def _collect_arms(sources: Sequence[_Source]) -> dict[ArmKey, Data]:
    """Return the distinct arms, grouped by task. An arm's `origin` is the name of its first source."""
    arms: dict[ArmKey, Data] = {}
    for source in sorted(sources, key=lambda source: not source.rows):  # a study with no run has no fingerprints yet
        for arm in source.arms:
            first = arms.setdefault((arm["task"], arm["label"]), arm | {"origin": source.name})
            origins = f"{first['origin']} and {source.name}"
            if ("plan" in first) != ("plan" in arm):
                difference: str | None = "a table has none to check, so give its arm another label"
            else:
                difference = describe_plan_difference(first.get("plan"), arm.get("plan"))
                difference = difference or _compare_requests(sources[0], source)
            if difference:
                raise BluesaneError(f"the plans of {arm['label']} differ in {origins}: {difference}")
            is_pooled = source.rows and first["origin"] != source.name
            if is_pooled and (mismatch := _describe_pooling_mismatch(first, arm)):
                raise BluesaneError(
                    f"the runs of {arm['label']} in {origins} cannot be pooled: the tasks differ ({mismatch})"
                )
            if TASK_ID in arm:
                first.setdefault(TASK_ID, arm[TASK_ID])
    tasks = list(dict.fromkeys(task for task, _ in arms))
    return dict(sorted(arms.items(), key=lambda item: tasks.index(item[0][0])))


def _describe_pooling_mismatch(first: Data, second: Data) -> str | None:
    return describe_fingerprint_mismatch(first, second) if "plan" in first else _describe_id_mismatch(first, second)


def _describe_id_mismatch(first: Data, second: Data) -> str | None:
    """An arm with no id comes from another program, whose user vouches for its task by the task's label."""
    has_ids = TASK_ID in first and TASK_ID in second
    return TASK_ID if has_ids and str(first[TASK_ID]) != str(second[TASK_ID]) else None


def _add_table_mismatches(metadata: dict[ArmKey, ArmMetadata], arms: dict[ArmKey, Data]) -> None:
    """Add the mismatches of the pairs in which an arm comes from a CSV file, and so has no plan."""
    identified = {key: arm for key, arm in arms.items() if TASK_ID in arm}
    for key, arm in identified.items():
        mismatches = {
            other["label"]: mismatch
            for other in identified.values()
            if other["task"] == arm["task"]
            and not ("plan" in arm and "plan" in other)
            and (mismatch := _describe_id_mismatch(arm, other))
        }
        if mismatches:
            metadata[key] = metadata[key]._replace(mismatches={**metadata[key].mismatches, **mismatches})


def _compare_requests(*sources: _Source) -> str | None:
    """Compare the settings of two replications, which may affect components that a saved plan omits."""
    requests = [source.manifest.options.get("replication") for source in sources if source.manifest]
    settings = [request["settings"] for request in requests if request]
    return describe_plan_difference(*settings) if len(settings) == 2 else None


def _check_seeds(sources: Sequence[_Source], arms: dict[ArmKey, Data]) -> None:
    """Reject a run that occurs twice. A control arm that repeats another, such as `sane (2)`, shares its seeds."""
    owners: dict[ArmKey, dict[int, int]] = defaultdict(dict)
    originals = {key: (key[0], re.sub(r" \(\d+\)$", "", key[1])) for key in arms}
    for key, original in originals.items():
        if original not in arms or "plan" not in arms[key] or arms[key]["plan"] != arms[original].get("plan"):
            originals[key] = key
    for index, source in enumerate(sources if len(sources) > 1 else ()):
        for row in source.rows:
            original = originals[row["task"], row["algorithm"]]
            if (owner := owners[original].setdefault(row["seed"], index)) != index:
                raise BluesaneError(
                    f"the seeds overlap: {sources[owner].name} and {source.name} both ran {original[1]} "
                    f"with the seed {row['seed']}; give each shard a --seed of its own"
                )


def _fill_last_columns(source: _Source) -> None:
    if source.manifest:
        recover_last_columns(source.rows, source.manifest.iter_histories(source.rows), source.name)
        return
    for row in source.rows:
        if row.get("last_best") is None:  # an imported arm with only `fitness` is assumed to report its last generation
            row |= {"last_best": row.get("fitness"), "last_hidden": row.get("hidden")}


def _sort_rows(sources: Sequence[_Source], arms: Sequence[ArmKey]) -> list[Row]:
    """Return the rows in the order of a single study, which is by seed."""
    groups: dict[ArmKey, list[Row]] = {key: [] for key in arms}
    for row in itertools.chain.from_iterable(source.rows for source in sources):
        groups[row["task"], row["algorithm"]].append(row)
    ordered = (sorted(rows, key=lambda row: row["seed"]) for rows in groups.values())
    return [row for rows in itertools.zip_longest(*ordered) for row in rows if row is not None]
