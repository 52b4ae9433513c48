"""A cart-pole episode as time series of its states, and as an animation."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bluesane._util.atomic_io import write_atomically
from bluesane.plots.animation import FRAME_SECONDS, encode_gif, make_frame_renderer
from bluesane.plots.style import BLACK, BLUE, GRAY, ORANGE, SMALL_SIZE, add_legend, create_figure, set_labels
from bluesane.studies.trajectory import Trajectory
from bluesane.tasks.cartpole.task import CartPole, Episode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FRAMES = 250
MIN_FRAMES = 25  # a shorter episode is shown in slow motion


def make_cart_episode(task: CartPole, trajectory: Trajectory) -> Episode:
    """Return the states of `trajectory`, including the last, and its forces."""
    states = np.vstack([np.asarray(trajectory.states), np.asarray(trajectory.final_state)])
    return Episode(task, states, trajectory.actions[:, 0], trajectory.terminated)


def draw_states(episode: Episode) -> Figure:
    """Draw positions on the left, velocities on the right, and the force below."""
    figure, grid = create_figure(3, 2, height=5.0, sharex=True)
    position, velocity, angle, angular_velocity, force, unused = grid
    unused.remove()
    force.set_subplotspec(force.get_gridspec()[2, :])  # type: ignore[index]
    times, states = episode.times, episode.states
    position.plot(times, states[:, 0], color=BLACK, linewidth=1)
    velocity.plot(times, states[:, 1], color=BLACK, linewidth=1)
    for pole, (half_length, color) in enumerate(zip(episode.task.half_lengths, (BLUE, ORANGE), strict=False)):
        name = f"pole {pole + 1}, {2 * half_length:g} m long"
        for axes, column in ((angle, 2 + 2 * pole), (angular_velocity, 3 + 2 * pole)):
            axes.plot(times, np.degrees(states[:, column]), color=color, linewidth=1, label=name, zorder=3 - pole)
    force.plot(times, np.append(episode.forces, episode.forces[-1]), color=GRAY, linewidth=0.8, drawstyle="steps-post")
    set_labels(position, y="cart position (m)")
    set_labels(velocity, y="cart velocity (m/s)")
    set_labels(angle, y="pole angle (°)")
    set_labels(angular_velocity, y="angular velocity (°/s)")
    set_labels(force, "time (s)", "force (N)")
    for axes in (angle, angular_velocity):
        axes.tick_params(labelbottom=True)
    force.set_xlim(0, times[-1])
    figure.align_ylabels()
    add_legend(figure, angle)
    return figure


def save_animation(episode: Episode, path: Path) -> Path:
    """Write a GIF of the first ten seconds of `episode` to `path`, to scale and in real time."""
    from matplotlib.patches import Rectangle
    from PIL import Image

    task = episode.task
    times = episode.times
    stride = max(1, min(round(FRAME_SECONDS / times[1]), len(times) // MIN_FRAMES))
    frame_steps = sorted({*range(0, len(times), stride), len(times) - 1})[:MAX_FRAMES]
    lengths = 2 * np.array(task.half_lengths)
    unit = float(lengths.max())
    extent = max(float(np.abs(episode.states[frame_steps, 0]).max()) + 0.7 * unit, 1.6 * unit)
    figure, (axes,) = create_figure(width=6.4, height=min(max(6.2 * 1.45 * unit / (2 * extent), 0.8), 2.8) + 0.6)
    axes.set(xlim=(-extent, extent), ylim=(-0.2 * unit, 1.25 * unit), aspect="equal", yticks=[])
    axes.spines["left"].set_visible(False)
    set_labels(axes, "position (m)")
    axes.vlines([-task.track_limit, task.track_limit], -0.2 * unit, 0.1 * unit, color=GRAY, linewidth=2)
    cart = axes.add_patch(Rectangle((0, -0.17 * unit), 0.44 * unit, 0.16 * unit, color="#444444"))
    poles = [
        axes.plot([], color=color, linewidth=4, solid_capstyle="butt")[0] for color in (BLUE, ORANGE)[: len(lengths)]
    ]
    time_label = axes.text(0.01, 0.98, "", transform=axes.transAxes, va="top", size=SMALL_SIZE + 1)
    render_frame = make_frame_renderer(figure, [*poles, cart, time_label])
    frames: list[Image.Image] = []
    for step in frame_steps:
        x, angles = episode.states[step, 0], episode.states[step, 2::2]
        cart.set(x=x - 0.22 * unit)
        for pole, length, angle in zip(poles, lengths, angles, strict=True):
            pole.set_data([x, x + length * math.sin(angle)], [0, length * math.cos(angle)])
        time_label.set_text(f"{times[step]:.2f} s" + ", failed" * (episode.failed and step == len(times) - 1))
        image = Image.fromarray(render_frame()).convert("RGB")
        if not frames:  # one palette for all frames keeps the file small, and free of flicker
            palette = image.quantize(64)
            # Pillow matches colors coarsely, and would use an off-white for the background.
            palette.putpalette([255 if level > 247 else level for level in palette.getpalette() or ()])
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    write_atomically(path, encode_gif(frames, FRAME_SECONDS))
    return path
