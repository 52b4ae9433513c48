"""The `bluesane play` command."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bluesane.cli.figures import add_figure_options, can_draw, prepare_output_paths
from bluesane.cli.options import parse_count
from bluesane.cli.policy_arguments import Selection, add_controller_arguments, load_selection
from bluesane.errors import BluesaneError, mark_user_errors
from bluesane.networks.policy import Policy
from bluesane.plots.animation import EnvFrameRecorder, disable_display, make_renderable_env
from bluesane.plots.classic_renderer import ClassicFrameRecorder
from bluesane.plots.episode import draw_states, make_cart_episode, save_animation
from bluesane.plots.style import save_figure
from bluesane.plots.trajectory import plot_trajectory
from bluesane.settings.validation import validate_value
from bluesane.storage.csv_export import write_csv
from bluesane.studies.recording import TrajectoryRecorder, make_controller_actor, validate_time_step
from bluesane.studies.trajectory import Trajectory, iter_rows
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.task import CartPole
from bluesane.tasks.classic.base import ClassicTask
from bluesane.tasks.gym.task import GymTask
from bluesane.tasks.scaling import convert_policy
from bluesane.tasks.stepping import Stepper, check_steppable, open_stepper

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FrameRecorder = EnvFrameRecorder | ClassicFrameRecorder

DEFAULT_CART_STEPS = 500
MAX_STEPS = 1_000_000
MAX_CELLS = 2_000_000  # of a controller's table, after which no row is added


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_arguments(parser)
    parser.add_argument(
        "--steps",
        type=parse_count,
        metavar="N",
        help=f"maximum steps (default: {DEFAULT_CART_STEPS} on a cart-pole, and otherwise a complete episode)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the episode's seed, as `evaluate` lists them")
    parser.add_argument("--time-step", type=float, metavar="S", help="seconds in a step (default: the task's, if any)")
    parser.add_argument(
        "--column", action="append", metavar="NAME[=LABEL]", help="a column to plot, such as state.0; repeat for more"
    )
    add_figure_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    validate_value("steps", arguments.steps, int | None, 1, MAX_STEPS)
    validate_value("seed", arguments.seed, int, 0)
    validate_time_step(arguments.time_step)
    disable_display()
    selection = load_selection(arguments)
    task = selection.task
    check_steppable(task)
    for controller in selection.controllers.values():
        if isinstance(controller, Policy):
            _check_policy(controller, task)
    arguments.steps = arguments.steps or (DEFAULT_CART_STEPS if isinstance(task, CartPole) else MAX_STEPS)
    if len(selection.controllers) > 1:
        _write_comparison_files(arguments, selection)
    elif isinstance(task, CartPole):  # its states may be followed beyond its max_steps
        _write_cart_pole_files(arguments, selection, task.replace(max_steps=arguments.steps))
    else:
        _write_episode_files(arguments, selection)
    return 0


def _check_policy(policy: Policy, task: Task) -> None:
    if policy.network.form[:2] != (task.n_inputs, task.n_outputs):
        raise BluesaneError(
            f"the policy has {policy.network.form.n_inputs} inputs and {policy.network.form.n_outputs} outputs, "
            f"but the task has {task.n_inputs} and {task.n_outputs}"
        )
    convert_policy(task, policy)  # rejects spaces of other types


def _write_cart_pole_files(arguments: argparse.Namespace, selection: Selection, task: CartPole) -> None:
    if arguments.time_step is not None:
        raise BluesaneError(
            "--time-step does not apply to a cart-pole's states; change its step with --set time_step=S"
        )
    (controller,) = selection.controllers.values()
    names = ["states.csv", f"states.{arguments.format}", "cart.gif"]
    with prepare_output_paths(arguments, names if can_draw() else names[:1], selection.directory) as paths:
        trajectory, _ = _record(arguments, controller, task)
        episode = make_cart_episode(task, trajectory)
        outcome = "failed at step" if episode.failed else "still balancing at step"
        print(f"{outcome} {trajectory.step_count:,}, after {episode.times[-1]:,.2f} s")
        columns = ("time", *trajectory.state_names, "force")
        rows = zip(episode.times.tolist(), *episode.states.T.tolist(), [*episode.forces.tolist(), None], strict=True)
        write_csv(paths[0], (dict(zip(columns, row, strict=True)) for row in rows))
        print(paths[0])
        if paths[1:]:
            print(save_figure(_plot(arguments, trajectory) if arguments.column else draw_states(episode), paths[1]))
            print(save_animation(episode, paths[2]))


def _write_episode_files(arguments: argparse.Namespace, selection: Selection) -> None:
    (controller,) = selection.controllers.values()
    should_draw = can_draw()
    should_render = should_draw and isinstance(selection.task, ClassicTask | GymTask)
    names = ["steps.csv", *[f"steps.{arguments.format}"] * should_draw, *["film.gif"] * should_render]
    with prepare_output_paths(arguments, names, selection.directory) as paths:
        trajectory, renderer = _record(arguments, controller, selection.task, should_render, MAX_CELLS)
        figure = _plot(arguments, trajectory) if should_draw else None
        print(_describe_outcome(trajectory))
        trajectory.save_csv(paths[0])
        _print_table_path(paths[0], [trajectory])
        if figure:
            print(save_figure(figure, paths[1]))
        if renderer and renderer.error:
            print(f"bluesane: no animation was made; {renderer.error}", file=sys.stderr)
        elif renderer:
            print(renderer.animation.save(paths[2]))


def _write_comparison_files(arguments: argparse.Namespace, selection: Selection) -> None:
    names = ["comparison.csv", *[f"comparison.{arguments.format}"] * can_draw()]
    with prepare_output_paths(arguments, names, selection.directory) as paths:
        trajectories = {}
        for name, controller in selection.controllers.items():
            try:
                trajectories[name], _ = _record(arguments, controller, selection.task, max_cells=MAX_CELLS)
            except BluesaneError as error:
                raise BluesaneError(f"{name}: {error}") from None
        figure = _plot(arguments, trajectories) if paths[1:] else None
        for name, trajectory in trajectories.items():
            print(f"{name}: {_describe_outcome(trajectory)}")
        write_csv(
            paths[0], ({"controller": name} | row for name, each in trajectories.items() for row in iter_rows(each))
        )
        _print_table_path(paths[0], list(trajectories.values()))
        if figure:
            print(save_figure(figure, paths[1]))


def _record(
    arguments: argparse.Namespace,
    controller: Callable[..., Any],
    task: Task,
    should_render: bool = False,
    max_cells: float = math.inf,
) -> tuple[Trajectory, FrameRecorder | None]:
    with _open_renderer(task, should_render) as (stepper, renderer):
        on_state = renderer.capture_frame if renderer else None
        recorder = TrajectoryRecorder(stepper, arguments.time_step, max_cells, on_state)
        actor = make_controller_actor(controller, task, stepper)
        return recorder.record(actor, arguments.seed, arguments.steps), renderer


@contextmanager
def _open_renderer(task: Task, should_render: bool) -> Iterator[tuple[Stepper, FrameRecorder | None]]:
    """Yield a stepper for `task`, and its frame recorder if `should_render`."""
    with ExitStack() as stack:
        if should_render and isinstance(task, GymTask):
            stack.enter_context(mark_user_errors())
            env = stack.enter_context(closing(make_renderable_env(task)))
            yield stack.enter_context(open_stepper(task, env)), EnvFrameRecorder(env)
        else:
            stepper = stack.enter_context(open_stepper(task))
            yield stepper, ClassicFrameRecorder(stepper.env) if should_render else None


def _plot(arguments: argparse.Namespace, trajectories: Trajectory | dict[str, Trajectory]) -> Figure:
    parts = (text.partition("=") for text in arguments.column or ())
    return plot_trajectory(trajectories, {key.strip(): label or key for key, _, label in parts} or None)


def _describe_outcome(trajectory: Trajectory) -> str:
    end_reason = "the environment ended the episode" if trajectory.terminated else "time ran out"
    return f"return {trajectory.total_reward:,.6g} in {trajectory.step_count:,} steps; {end_reason}"


def _print_table_path(path: Path, trajectories: list[Trajectory]) -> None:
    row_counts = [len(each.rewards) for each in trajectories if len(each.rewards) < each.step_count]
    print(f"{path} (the first {min(row_counts):,} steps)" if row_counts else path)
