"""`learn` finds the true delay, or fails, for random clutter, pattern orders and delays."""

import re
import subprocess
import sys

import numpy as np
import pytest

from nlos_perception.inputs.images import CameraImage, srgb_to_linear
from nlos_perception.mirror.inverse import build_dct_matrix
from nlos_perception.mirror.transport import Mirror, encode_srgb8
from nlos_training.mirror.correlation import compute_correlation
from nlos_training.mirror.simulation import Clutter, delay_video, draw_drifting_shapes, write_bag

SCREEN_SIZE = 8
ORDERS = {
    "rows": lambda patterns, rng: patterns,
    "columns": lambda patterns, rng: patterns.swapaxes(1, 2),
    "backwards": lambda patterns, rng: patterns[::-1],
    "shuffled": lambda patterns, rng: rng.permutation(patterns),
    "masks": lambda patterns, rng: rng.integers(0, 2, (2 * len(patterns), SCREEN_SIZE, SCREEN_SIZE)),
}


def build_sequence(order, hold, rng, size=SCREEN_SIZE):
    """Return black, grey, the patterns and black again, as 8-bit sRGB."""
    lines = build_dct_matrix(size) / np.abs(build_dct_matrix(size)).max(1, keepdims=True)
    patterns = 0.5 + 0.5 * np.einsum("ay,bx->abyx", lines, lines).reshape(-1, size, size)
    black = np.zeros((1, size, size))
    return encode_srgb8(np.r_[black, black + 0.5, ORDERS[order](patterns, rng), black, black]).repeat(hold, 0)


def render_grey_frames(clutter, light):
    return [clutter.render_frame(image[..., None].repeat(3, 2))[..., 1] for image in light]


@pytest.fixture
def learn(run, tmp_path):
    def learn(frames, shown, error=None):
        write_bag(tmp_path / "bag", frames, shown)
        arguments = (tmp_path / "bag", "--shown", "/hidden/image_raw", "--out", tmp_path / "t")
        output = run("mirror", "learn", *arguments, error=error)
        assert (tmp_path / "t").exists() != bool(error)
        return output

    return learn


@pytest.mark.parametrize("seed", range(20))
def test_the_delay_is_found_for_any_clutter_and_order(learn, tmp_path, seed):
    rng = np.random.default_rng(seed)
    clutter = Clutter(seed, (32, 24), SCREEN_SIZE, object_count=rng.integers(8, 20))
    hold, delay = 1 + seed % 3, rng.integers(0, 60) / 4
    shown = build_sequence(list(ORDERS)[seed % 5], hold, rng)
    shown = np.pad(shown, ((0, int(delay)), (0, 0), (0, 0)))
    output = learn(render_grey_frames(clutter, delay_video(srgb_to_linear(shown / 255), delay)), shown)
    assert float(re.search(r"by (\S+) s", output)[1]) == pytest.approx(delay / 30, abs=0.001)
    hidden, mirror = draw_drifting_shapes(seed, 200, SCREEN_SIZE)[::10, ..., 1], Mirror(tmp_path / "t")
    views = np.array(
        [
            mirror.recover_view(CameraImage(frame, 65535))[..., 0]
            for frame in render_grey_frames(clutter, hidden)
        ]
    )
    # Patterns that last one frame blur into each other, and leave no repeats to measure the noise by.
    assert compute_correlation(hidden, views) > (0.9 if hold > 1 else 0.8)


def test_upright_posts_do_not_shift_the_delay_by_a_row_of_patterns(learn):
    """Their shadows respond to high frequencies as strongly as to low ones."""
    rng, screen = np.random.default_rng(4), np.linspace(-1, 1, 32)
    down, across = np.mgrid[-1:1:18j, -1:1:24j].reshape(2, -1, 1, 1)
    transport = np.exp(-0.1 * ((down - screen[:, None]) ** 2 + (across - screen) ** 2))
    for depth, position, width, top in rng.uniform((0.3, -0.7, 0.04, -1.2), (0.7, 0.7, 0.12, 0), (3, 4)):
        x, y = depth * across + (1 - depth) * screen, depth * down + (1 - depth) * screen[:, None]
        transport *= (np.abs(x - position) > width) | (y < top)
    shown = build_sequence("rows", 2, rng, 32)
    light = np.tensordot(delay_video(srgb_to_linear(shown / 255), 3) + 0.02, transport.transpose(1, 2, 0))
    assert "by 0.100 s" in learn(
        np.uint16(rng.normal(50_000 * light / light.max(), 30)).reshape(-1, 18, 24), shown
    )


@pytest.mark.parametrize(("order", "delay"), [("shuffled", 0), ("backwards", 0), ("rows", 66)])
def test_other_patterns_and_delays_out_of_range_are_refused(learn, order, delay):
    rng, clutter = np.random.default_rng(0), Clutter(0, (32, 24), SCREEN_SIZE)
    light = srgb_to_linear(build_sequence(order, 2, rng) / 255)
    learn(
        render_grey_frames(clutter, delay_video(light, delay)),
        build_sequence("rows", 2, rng),
        error="does not follow",
    )


def test_patterns_that_show_in_few_frames_are_not_taken_for_noise(learn):
    # The even sample of 200 frames holds none but the grey ones.
    shown = np.full((598, SCREEN_SIZE, SCREEN_SIZE), encode_srgb8(np.array(0.5)))
    shown[1:205:3] = build_sequence("rows", 1, None)
    assert "by 0.000 s" in learn(
        render_grey_frames(Clutter(0, (32, 24), SCREEN_SIZE), srgb_to_linear(shown / 255)), shown
    )


def test_a_camera_that_stops_before_the_coarse_patterns_is_refused(run, tmp_path):
    shown = build_sequence("backwards", 2, None)
    write_bag(tmp_path / "screen", shown)
    write_bag(
        tmp_path / "film",
        render_grey_frames(Clutter(0, (32, 24), SCREEN_SIZE), srgb_to_linear(shown[:-10] / 255)),
    )
    arguments = (tmp_path / "film", "--shown", tmp_path / "screen", "--out", tmp_path / "t")
    run("mirror", "learn", *arguments, error="missed the coarsest")


@pytest.mark.parametrize(("texture_std", "noise"), [(0, 0), (0, 3e-3), (0.003, 2e-4), (0.03, 2e-4)])
@pytest.mark.parametrize("hidden", ["patterns", "lamp"])
def test_shadows_on_a_smooth_wall_are_not_taken_for_a_moving_camera(learn, hidden, texture_std, noise):
    rng = np.random.default_rng(0)
    shown = build_sequence("rows", 2, rng)
    if hidden == "lamp":
        # One bright pixel, whose sharp shadow is static in most frames and then moves randomly.
        positions = np.r_[np.full(100, 27), rng.integers(0, SCREEN_SIZE**2, 60)]
        shown = np.uint8(255 * np.eye(SCREEN_SIZE**2)[positions]).reshape(-1, SCREEN_SIZE, SCREEN_SIZE)
    screen, wall = np.linspace(-1, 1, SCREEN_SIZE)[:, None], np.linspace(-1, 1, 48)
    falloff = np.exp(-0.1 * (screen - wall) ** 2)
    shadow, light = falloff * (np.abs(screen + wall) < 0.3), srgb_to_linear(shown / 255)
    frames = falloff.T @ light @ falloff - shadow.T @ light @ shadow
    frames = (0.02 + 0.7 * frames / frames.max()) * rng.normal(1, texture_std, frames.shape[1:])
    assert "by 0.000 s" in learn(np.uint16(65535 * rng.normal(frames, noise)), shown)


def test_the_commands_for_a_known_transport_need_no_torch():
    modules = "nlos_training.cli.main, " + ", ".join(
        f"nlos_training.mirror.{m}" for m in ("learn", "view", "patterns")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True
    )
