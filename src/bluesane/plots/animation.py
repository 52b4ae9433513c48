"""GIF animations of bounded size, and recording them from a Gymnasium environment without a display."""

import inspect
import io
import math
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bluesane._util.atomic_io import write_atomically
from bluesane.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure
    from PIL.Image import Image

    from bluesane.tasks.gym.task import GymTask

FRAME_SECONDS = 0.04
MAX_FRAME_SECONDS = 0.1  # frames that are further apart are sped up
LAST_FRAME_SECONDS = 1.0
MAX_FRAMES = 300
MAX_PIXELS = 250_000  # of a frame
MAX_BYTES = 8_000_000
RENDER_MODE = "rgb_array"
# MuJoCo aborts if OpenGL fails, and a process can load only one backend, so each is probed in a subprocess.
GL_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
"""
GL_PROBE_TIMEOUT = 60
NO_GL_MESSAGE = (
    "MuJoCo found no OpenGL that works without a display; install EGL or OSMesa "
    "(on Debian or Ubuntu: `apt install libegl1 libgl1-mesa-dri`, or `apt install libosmesa6`)"
)


class Animation:
    """Holds evenly spaced frames of an episode. At `MAX_FRAMES`, every second frame is dropped.

    Args:
        step_seconds: The duration of one step of the episode.
    """

    def __init__(self, step_seconds: float) -> None:
        self.step_seconds = step_seconds
        self.stride = max(1, round(FRAME_SECONDS / step_seconds))
        self.frames: list[Image] = []

    def needs_frame(self, step: int) -> bool:
        """Return whether the state after `step` steps belongs in the animation."""
        return step % self.stride == 0

    def add_frame(self, pixels: Any, *, is_last: bool = False) -> None:
        """Add `pixels`, as [height, width, channel]. The last frame may come at any step."""
        from PIL import Image

        image = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
        scale = min(1.0, math.sqrt(MAX_PIXELS / (image.width * image.height)))
        self.frames.append(_resize_frame(image, self.frames[0].size if self.frames else _scale_size(image, scale)))
        if len(self.frames) >= MAX_FRAMES and not is_last:
            self.frames, self.stride = self.frames[::2], 2 * self.stride

    def save(self, path: Path) -> Path:
        """Write a GIF to `path`, with smaller frames if it would be too large."""
        max_seconds = max(MAX_FRAME_SECONDS, self.step_seconds)
        seconds = min(self.stride * self.step_seconds, max_seconds)
        scale = 1.0
        data = encode_gif(self.frames, seconds)
        while len(data) > MAX_BYTES:
            scale *= 0.9 * math.sqrt(MAX_BYTES / len(data))
            frames = [_resize_frame(frame.convert("RGB"), _scale_size(frame, scale)) for frame in self.frames]
            data = encode_gif(frames, seconds)
        write_atomically(path, data)
        return path


def make_frame_renderer(figure: Figure, moving: Sequence[Artist]) -> Callable[[], Any]:
    """Return a function that renders `figure` to pixels. Only the `moving` artists are redrawn on each call."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    for artist in moving:
        artist.set_animated(True)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def render_frame() -> Any:
        canvas.restore_region(background)
        for artist in moving:
            figure.draw_artist(artist)
        return np.asarray(canvas.buffer_rgba())

    return render_frame


def encode_gif(frames: Sequence[Image], frame_seconds: float) -> bytes:
    """Encode `frames` as a looping GIF that pauses on the last frame."""
    seconds = [frame_seconds] * (len(frames) - 1) + [LAST_FRAME_SECONDS]
    durations = [10 * min(round(100 * value), 1000) for value in seconds]  # a GIF counts in hundredths of a second
    data = io.BytesIO()
    frames[0].save(data, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return data.getvalue()


def _scale_size(image: Image, factor: float) -> tuple[int, int]:
    return max(1, int(image.width * factor)), max(1, int(image.height * factor))


def _resize_frame(image: Image, size: tuple[int, int]) -> Image:
    """Resize `image`, and quantize it to a palette of its own, since new colors may appear in any frame."""
    from PIL import Image

    return image.resize(size, Image.Resampling.BOX).quantize(128)


def disable_display() -> None:
    """Prevent pygame from opening a window or an audio device, and from printing its banner."""
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", PYGAME_HIDE_SUPPORT_PROMPT="1")


def make_renderable_env(task: GymTask) -> Any:
    """Create the environment of `task`, in `RENDER_MODE` if it and its factory support that."""
    env = task.make_environment()
    takes_mode = isinstance(task.env, str) or (
        callable(task.env) and "render_mode" in inspect.signature(task.env).parameters
    )
    if not (takes_mode and _can_render(env)):
        return env
    env.close()
    return task.make_environment(render_mode=RENDER_MODE)


def _can_render(env: Any) -> bool:
    return RENDER_MODE in (env.render_mode, *env.metadata.get("render_modes", ()))


class EnvFrameRecorder:
    """Records an `animation`. If the environment cannot render, `error` says why, and the episode continues.

    Args:
        env: The environment.
    """

    def __init__(self, env: Any) -> None:
        frame_rate = env.metadata.get("render_fps") or 0
        self.env = env
        self.animation = Animation(1 / frame_rate if frame_rate > 0 else FRAME_SECONDS)
        self.error: str | None = None
        if not _can_render(env):
            self.error = f"the environment has no {RENDER_MODE!r} among its render modes"
            return
        if env.render_mode != RENDER_MODE:  # an environment instance may have been created without it
            env.unwrapped.render_mode = RENDER_MODE
        if hasattr(env.unwrapped, "mujoco_renderer") and sys.platform == "linux":
            self.error = _select_gl_backend()

    def capture_frame(self, step: int, is_last: bool) -> None:
        """Render the state after `step`, if the animation needs that frame."""
        if self.error or not (is_last or self.animation.needs_frame(step)):
            return
        try:
            pixels = self.env.render()
        except import_extra("gymnasium", "gym").error.DependencyNotInstalled as error:
            self.error = str(error)
            return
        if isinstance(pixels, np.ndarray) and pixels.size and pixels.shape[2:] in ((3,), (4,)):
            self.animation.add_frame(pixels, is_last=is_last)
        else:
            self.error = "the environment's render() did not return an array of shape [height, width, 3]"


def _select_gl_backend() -> str | None:
    """Set MUJOCO_GL to a working OpenGL backend, or return an error message."""
    requested = os.environ.get("MUJOCO_GL")
    has_display = bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    for backend in [requested] if requested else ["egl", "osmesa", *["glfw"] * has_display]:
        if _probe_gl_backend(backend):
            os.environ["MUJOCO_GL"] = backend
            return None
    return f"MuJoCo cannot draw with MUJOCO_GL={requested}; unset it to try the others" if requested else NO_GL_MESSAGE


def _probe_gl_backend(backend: str) -> bool:
    command = [sys.executable, "-P", "-c", GL_PROBE]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        return subprocess.run(command, env=environment, capture_output=True, timeout=GL_PROBE_TIMEOUT).returncode == 0
    except subprocess.TimeoutExpired:
        return False
