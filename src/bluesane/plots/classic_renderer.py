"""Animations of the classic and planar tasks. Points are complex numbers, so that multiplication rotates them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.plots.animation import Animation, make_frame_renderer
from bluesane.plots.style import BLACK, BLUE, GRAY, GREEN, ORANGE, SMALL_SIZE, create_figure
from bluesane.tasks.classic.acrobot import Acrobot
from bluesane.tasks.classic.cartpole import ClassicCartPole
from bluesane.tasks.classic.environment import ClassicEnvironment
from bluesane.tasks.classic.mountain_car import LEFT, RIGHT, MountainCar
from bluesane.tasks.classic.pendulum import Pendulum
from bluesane.tasks.planar.base import PlanarTask
from bluesane.tasks.planar.model import Robot, compute_poses

MIN_SIDE, MAX_SIDE = 2.0, 5.6  # inches
MAX_AREA = 16  # square inches
MAX_TRACK_LENGTHS = 10  # pole lengths to either side
DARK_GRAY, LIGHT_GRAY = "#444444", "#DDDDDD"
MARK_SPACING = 0.5  # m, between the marks on the ground that show a robot's motion


class Stroke(NamedTuple):
    points: Any
    color: str
    width: float


class Scene(NamedTuple):
    corners: tuple[complex, complex]  # the lower left and the upper right
    step_seconds: float
    static_strokes: list[Stroke]
    make_strokes: Callable[[FloatArray], list[Stroke]]
    has_metric_widths: bool = False  # otherwise a stroke's width is in points
    shows_distance: bool = False  # in the caption, in place of the action


def _make_dot(point: complex, color: str = BLACK, width: float = 5) -> Stroke:
    return Stroke([point, point + 1e-9], color, width)


def _build_cart_pole_scene(task: ClassicCartPole) -> Scene:
    length = 2 * task.half_length
    extent = min(task.track_limit, MAX_TRACK_LENGTHS * length) + 0.4 * length
    ends = np.array([-1, 1]) * task.track_limit
    stops = [Stroke(end + np.array([-0.15j, 0.15j]) * length, GRAY, 2) for end in ends]

    def make_strokes(state: FloatArray) -> list[Stroke]:
        x, _, angle, _ = state
        cart = Stroke(x + np.array([-0.18, 0.18]) * length, DARK_GRAY, 13)
        return [cart, Stroke([x, x + 1j * length * np.exp(-1j * angle)], BLUE, 5), _make_dot(x, "white", 3)]

    corners = -extent - 0.4j * length, extent + 1.4j * length
    return Scene(corners, task.time_step, [Stroke(ends, GRAY, 1), *stops], make_strokes)


def _build_acrobot_scene(task: Acrobot) -> Scene:
    def make_strokes(state: FloatArray) -> list[Stroke]:
        elbow, tip = np.cumsum(-1j * np.exp(1j * np.cumsum(state[:2])))
        return [Stroke([0, elbow], BLUE, 9), Stroke([elbow, tip], ORANGE, 9), _make_dot(0), _make_dot(elbow)]

    goal_line = Stroke(np.array([-2.2, 2.2]) + 1j * task.goal_height, GREEN, 1.5)
    return Scene((-2.2 - 2.2j, 2.2 + 2.3j), 1 / 15, [goal_line], make_strokes)  # Gymnasium's rate, 3 times real time


def _build_mountain_car_scene(task: MountainCar) -> Scene:
    def to_road_point(x: Any) -> Any:
        return x + 0.45j * np.sin(3 * x)

    def make_strokes(state: FloatArray) -> list[Stroke]:
        slope = np.exp(1j * np.arctan(1.35 * np.cos(3 * state[0])))
        offsets = np.array([-0.04 + 0.02j, 0.04 + 0.02j, -0.05 + 0.06j, 0.05 + 0.06j])
        back, front, *body = to_road_point(state[0]) + slope * offsets
        return [Stroke(body, BLUE, 10), _make_dot(back, width=6.5), _make_dot(front, width=6.5)]

    flag = Stroke(to_road_point(task.goal_position) + np.array([0, 0.18j, 0.07 + 0.15j, 0.12j]), GREEN, 2)
    static_strokes = [Stroke(to_road_point(np.linspace(LEFT, RIGHT, 200)), GRAY, 1.5), flag]
    return Scene((LEFT - 0.1 - 0.52j, RIGHT + 0.1 + 0.7j), 1 / 30, static_strokes, make_strokes)


def _build_pendulum_scene(task: Pendulum) -> Scene:
    def make_strokes(state: FloatArray) -> list[Stroke]:
        return [Stroke([0, 1j * np.exp(1j * state[0])], BLUE, 12), _make_dot(0)]

    circle = Stroke(np.exp(2j * np.pi * np.linspace(0, 1, 200)), LIGHT_GRAY, 1)
    return Scene((-1.2 - 1.2j, 1.2 + 1.3j), task.time_step, [circle, _make_dot(1.1j, GREEN)], make_strokes)


def _make_robot_strokes(robot: Robot, state: FloatArray, camera: complex) -> list[Stroke]:
    """Return the capsules to scale, each with a dot at its hinge. Those of a second leg are behind the others."""
    (base, _), *poses = compute_poses(robot, state)
    strokes = [
        Stroke(base - camera + np.array([start, end]), DARK_GRAY, 2 * radius)
        for start, end, radius, _ in robot.base_capsules
    ]
    limb_roots = [index for index, link in enumerate(robot.links) if link.parent == 1]
    for index in reversed(range(len(robot.links))):
        hinge, rotation = poses[index]
        color = BLUE if index == 0 else GREEN if len(limb_roots) > 1 and index >= limb_roots[1] else ORANGE
        for start, end, radius, _ in robot.links[index].capsules:
            strokes.append(Stroke(hinge - camera + rotation * np.array([start, end]), color, 2 * radius))
    joints = [hinge for link, (hinge, _) in zip(robot.links, poses, strict=True) if link.parent or robot.base_capsules]
    return strokes + [_make_dot(hinge - camera, BLACK, 0.035) for hinge in joints]


def _build_planar_scene(task: PlanarTask) -> Scene:
    robot = task.robot
    step_seconds = robot.time_step * robot.frame_skip
    if limits := robot.slides[0].limits:  # a cart on a rail, before a fixed camera
        height = 0.6 * len(robot.links)
        ends = np.array(limits) * 1.2  # where the cart's ends reach at its limits
        rail = [Stroke(ends, GRAY, 0.02), *(Stroke(end + np.array([-0.1j, 0.1j]), GRAY, 0.02) for end in ends)]
        corners = -1.7 - 0.25j, 1.7 + (height + 0.3) * 1j
        return Scene(corners, step_seconds, rail, lambda state: _make_robot_strokes(robot, state, 0), True)
    offsets = MARK_SPACING * np.arange(-8, 9)
    # Each mark is a short segment, and a NaN separates it from the next.
    marks = offsets if robot.has_floor else np.add.outer(offsets, 1j * offsets).ravel()
    segments = np.add.outer(marks, [-0.02j, -0.06 - 0.1j, np.nan] if robot.has_floor else [0, 1e-9, np.nan]).ravel()

    def make_strokes(state: FloatArray) -> list[Stroke]:
        camera = state[0] if robot.has_floor else np.mean([hinge for hinge, _ in compute_poses(robot, state)[2:]])
        shift = complex(camera.real % MARK_SPACING, camera.imag % MARK_SPACING)
        return [
            Stroke(segments - shift, GRAY, 0.015 if robot.has_floor else 0.04),
            *_make_robot_strokes(robot, state, camera),
        ]

    if robot.has_floor:
        return Scene(
            (-1.6 - 0.15j, 1.6 + 2.15j),
            step_seconds,
            [Stroke([-2 - 0.01j, 2 - 0.01j], GRAY, 0.02)],
            make_strokes,
            True,
            True,
        )
    return Scene((-2.4 - 1.8j, 2.4 + 1.8j), step_seconds, [], make_strokes, True, True)


SCENE_BUILDERS: dict[type, Callable[[Any], Scene]] = {
    ClassicCartPole: _build_cart_pole_scene,
    Acrobot: _build_acrobot_scene,
    MountainCar: _build_mountain_car_scene,
    Pendulum: _build_pendulum_scene,
    PlanarTask: _build_planar_scene,
}


class ClassicFrameRecorder:
    """Records an `animation` of a classic task, with the interface of `EnvFrameRecorder`.

    Args:
        env: The environment in which the episode runs.
    """

    error = None

    def __init__(self, env: ClassicEnvironment) -> None:
        scene = next(make(env.task) for task_type, make in SCENE_BUILDERS.items() if isinstance(env.task, task_type))
        self.env = env
        self.scene = scene
        self.animation = Animation(scene.step_seconds)
        low, high = scene.corners
        aspect = (high - low).real / (high - low).imag
        width = min(max((MAX_AREA * aspect) ** 0.5, MIN_SIDE), MAX_SIDE)
        figure, (axes,) = create_figure(width=width, height=max(width / aspect, MIN_SIDE))
        axes.set(xlim=(low.real, high.real), ylim=(low.imag, high.imag), aspect="equal")
        axes.set_axis_off()
        unit = 1.0  # of a stroke's width, in points
        if scene.has_metric_widths:
            figure.draw_without_rendering()
            unit = 72 / figure.dpi * axes.get_window_extent().width / (high - low).real
        lines = [
            axes.plot(np.real(points), np.imag(points), color=color, linewidth=unit * width, solid_capstyle="round")[0]
            for points, color, width in (*scene.static_strokes, *scene.make_strokes(env.state))
        ]
        for line in lines:
            line.set_snap(False)  # or a dot would shrink to nothing
        self.moving_lines = lines[len(scene.static_strokes) :]
        self.caption = figure.text(0.02, 0.98, "", va="top", size=SMALL_SIZE + 1)
        self.render = make_frame_renderer(figure, [*self.moving_lines, self.caption])

    def capture_frame(self, step: int, is_last: bool) -> None:
        """Draw the state after `step`, if the animation needs that frame."""
        if not (is_last or self.animation.needs_frame(step)):
            return
        for line, stroke in zip(self.moving_lines, self.scene.make_strokes(self.env.state), strict=True):
            line.set_data(np.real(stroke.points), np.imag(stroke.points))
        if self.scene.shows_distance:
            detail = f", x = {self.env.state[0]:z.1f} m"
        else:
            detail = "" if self.env.action is None else f", action {round(np.asarray(self.env.action).item(), 2)}"
        self.caption.set_text(f"step {step:,}{detail}")
        self.animation.add_frame(self.render(), is_last=is_last)
