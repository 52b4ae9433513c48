"""Evolution in one call, and resuming from a checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from bluesane._util.atomic_io import PathLike
from bluesane.algorithms.base import Algorithm
from bluesane.blueprints.base import Blueprint
from bluesane.errors import BluesaneError, attach_to_error
from bluesane.evolution.progress import report_progress
from bluesane.evolution.result import Generation, Result
from bluesane.evolution.run import Run
from bluesane.networks.policy import Policy
from bluesane.registry.presets import make_plan
from bluesane.tasks.base import Task

CHECKPOINT_SECONDS = 1.0

Callback = Callable[[Generation], object]


def evolve(
    task: Task | str,
    algorithm: Algorithm | str | None = None,
    *,
    blueprints: Iterable[Blueprint] | None = None,
    settings: Mapping[str, Any] | None = None,
    start: Policy | PathLike | None = None,
    seed: int | None = None,
    max_evaluations: int | None = None,
    generations: int | None = None,
    max_total_steps: int | None = None,
    max_seconds: float | None = None,
    stop_when_solved: bool = True,
    threads: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result:
    """Evolve networks until one solves the task or a limit is reached.

    Ctrl-C returns the best so far, marked `interrupted`. Any other exception carries it as its `result`.

    Args:
        task: A task, its name, or a Gymnasium environment or its factory.
        algorithm: An algorithm, a name from `bluesane list`, or `FILE.py:attribute`. By default `bluesane` on a
            cart-pole that shows its velocities, and `blue-cma` on any other task.
        blueprints: The blueprints to use, instead of those that come with the algorithm's name.
        settings: Changes to any component, such as `{"hidden": 8, "task.max_steps": 1000}`.
        start: A policy, its file or a run's directory. It is scored first, and the search starts around it.
        seed: Determines all the run's randomness. By default a random one, which the result reports.
        max_evaluations: The maximum episodes or calls that may influence the run. With no limit, the task's default.
        generations: The maximum number of generations.
        max_total_steps: The maximum simulator steps, champions' tests included. It holds to within an episode.
        max_seconds: The maximum time, which also holds to within an episode.
        stop_when_solved: False continues to a limit.
        threads: The number of cores to use; by default all.
        scheduler: The address of a Dask scheduler, whose workers then evaluate each generation.
        out: A new directory for the policy, the history and checkpoints, from which `resume` continues.
        overwrite: Whether to replace the results that `out` holds.
        checkpoint_seconds: The minimum time between checkpoints.
        progress: Whether to show the run's progress, on stderr.
        callback: A function that is called after each generation with a copy of its row of the history. If it returns
            a true value, the run ends as it would at a limit on generations, and `resume` can continue it.

    Returns:
        The best policy that was found, with its fitness and what the run cost.

    Example:
        >>> result = bs.evolve("single-pole", "esp", settings={"hidden": 3}, seed=1)
        >>> result.solved, result.fitness
        (True, 100000.0)
        >>> force = result.policy([0.0, 0.0, 0.07, 0.0])
    """
    _validate_callback(callback)
    if start is not None:
        from bluesane.storage.run_store import find_policy

        start = find_policy(start)
    plan = make_plan(
        task,
        algorithm,
        blueprints=blueprints,
        settings=settings,
        start=start,
        max_evaluations=max_evaluations,
        generations=generations,
        max_total_steps=max_total_steps,
        max_seconds=max_seconds,
        stop_when_solved=stop_when_solved,
    )
    run = Run(plan, seed, threads, scheduler=scheduler)
    if out is None:
        return _run_to_end(run, run, progress, callback)
    from bluesane.storage.checkpoints import open_checkpoint_writer

    with open_checkpoint_writer(run, out, overwrite=overwrite, every=checkpoint_seconds) as writer:
        return _run_to_end(run, writer, progress, callback, writer.save_champion)


def resume(
    folder: PathLike,
    *,
    generations: int | None = None,
    max_evaluations: int | None = None,
    max_total_steps: int | None = None,
    max_seconds: float | None = None,
    task: Task | str | None = None,
    algorithm: Algorithm | str | None = None,
    blueprints: Iterable[Blueprint] | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    trust: bool = False,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result:
    """Resume a saved run. It ends exactly as an uninterrupted run would.

    A checkpoint holds no code, so pass again a task, an algorithm or blueprints of your own. A new limit is a total,
    which counts what the run has already spent. By default the run keeps its limits.

    Args:
        folder: The directory that `evolve` had as `out`.
        generations: A new limit on generations.
        max_evaluations: A new limit on evaluations.
        max_total_steps: A new limit on simulator steps.
        max_seconds: A new limit on time.
        task: The run's task, or where its code now is.
        algorithm: The run's algorithm, or where its code now is.
        blueprints: The run's blueprints.
        threads: The number of cores to use; by default all.
        scheduler: The address of a Dask scheduler, whose workers then evaluate each generation.
        checkpoint_seconds: The minimum time between checkpoints.
        trust: Whether to load the `FILE.py` or `module:attribute` that a directory from elsewhere names.
        progress: Whether to show the run's progress, on stderr.
        callback: A function that is called after each further generation, as in `evolve`. It is not saved with a run.

    Returns:
        The result of the complete run, from its first generation.

    Example:
        >>> first = bs.evolve("thesis", "sane", seed=1, generations=5, out="run")
        >>> bs.resume("run", generations=8).generations
        8
    """
    from bluesane.storage.checkpoints import resume_checkpoint_writer

    _validate_callback(callback)
    with resume_checkpoint_writer(
        folder,
        generations=generations,
        max_evaluations=max_evaluations,
        max_total_steps=max_total_steps,
        max_seconds=max_seconds,
        threads=threads,
        scheduler=scheduler,
        every=checkpoint_seconds,
        trust=trust,
        task=task,
        algorithm=algorithm,
        blueprints=blueprints,
    ) as writer:
        return _run_to_end(writer.run, writer, progress, callback, writer.save_champion)


def _validate_callback(callback: Callback | None) -> None:
    if callback is not None and not callable(callback):
        raise BluesaneError(f"callback must be a function that takes a row of the history, got {callback!r}")


def _iter_with_callback(run: Run, generations: Iterable[Generation], callback: Callback) -> Iterator[Generation]:
    for row in generations:
        if callback(dict(row)) and not run.finished:
            # A limit, unlike a break, leads to the final test and the last checkpoint. The saved plan is unchanged.
            run.plan = run.plan.replace(generations=len(run.history))
        yield row


def _run_to_end(
    run: Run,
    generations: Iterable[Generation],
    progress: bool,
    callback: Callback | None,
    save_champion: Callable[[], None] = lambda: None,
) -> Result:
    """Exhaust an iterator that advances the run, and keep the best so far whatever happens."""
    if callback is not None:
        generations = _iter_with_callback(run, generations, callback)
    try:
        for _ in report_progress(generations) if progress else generations:
            pass
    except BaseException as error:
        run.recover_partial_result(error)
        if run.champion is None:
            raise
        save_champion()
        if isinstance(error, KeyboardInterrupt):
            return run.result(interrupted=True)
        attach_to_error(error, result=run.result(interrupted=True))
        error.add_note(f"The best network so far, of fitness {run.fitness:g}, is in this exception's `result`.")
        raise
    return run.result()
