import numpy as np
import pytest

from bluesane.plots import animation

Image = pytest.importorskip("PIL.Image")


def iter_saved_frames(path, steps, step_seconds, draw):
    recorded = animation.Animation(step_seconds)
    for step in range(steps + 1):
        if step == steps or recorded.needs_frame(step):
            recorded.add_frame(draw(step), is_last=step == steps)
        assert len(recorded.frames) <= animation.MAX_FRAMES
    with Image.open(recorded.save(path)) as gif:
        for index in range(gif.n_frames):
            gif.seek(index)
            yield np.asarray(gif.convert("RGB"), int), gif.info["duration"]


@pytest.mark.parametrize(
    ("steps", "step_seconds", "stride", "duration"),
    [(1, 0.02, 2, 40), (501, 0.02, 2, 40), (1000, 0.02, 4, 80), (20_001, 0.008, 80, 100), (9, 0.25, 1, 250)],
)
def test_animation_spaces_frames_evenly(tmp_path, steps, step_seconds, stride, duration):
    def draw(step):
        return np.full((2, 3, 3), (*divmod(step, 256), 0))

    frames, durations = zip(*iter_saved_frames(tmp_path / "animation.gif", steps, step_seconds, draw), strict=True)
    assert [256 * frame[0, 0, 0] + frame[0, 0, 1] for frame in frames] == [*range(0, steps, stride), steps]
    assert durations == (duration,) * (len(frames) - 1) + (1000,)


def test_animation_downscales_large_frames(tmp_path):
    ((frame, _),) = iter_saved_frames(tmp_path / "animation.gif", 0, 0.04, lambda step: np.zeros((1000, 4000, 4)))
    assert frame.shape == (250, 1000, 3)


def test_animation_downscales_to_max_bytes(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(animation, "MAX_BYTES", 20_000)
    frames = list(
        iter_saved_frames(tmp_path / "animation.gif", 9, 0.04, lambda step: rng.integers(256, size=(60, 60, 3)))
    )
    assert len(frames) == 10
    assert 10_000 < (tmp_path / "animation.gif").stat().st_size <= 20_000
