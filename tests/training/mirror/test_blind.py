import os
import re
import subprocess
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from command import NLOS
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.recording import Recording
from nlos_perception.mirror.transport import Mirror
from nlos_training.mirror.correlation import compute_aligned_correlation, compute_correlation
from nlos_training.mirror.decomposition import decompose_frames
from nlos_training.mirror.factor import factor_array
from nlos_training.mirror.frame_generator import sharpen_logits
from nlos_training.mirror.frame_store import FrameStore
from nlos_training.mirror.generators import Generator
from nlos_training.mirror.matrices import factorise
from nlos_training.mirror.priors import GRID_SIZE, Priors
from nlos_training.mirror.simulation import write_bag


def test_factor_recovers_the_video_despite_glare_and_ambient_light(scene, run, tmp_path):
    black = np.linspace(0, 3000, 64).astype(np.uint16)[:, None] + np.zeros_like(scene.frames[0])
    frames = scene.frames + black
    frames[::2, 5:9, 5:9] = 65535
    write_bag(tmp_path / "bag", frames)
    cv2.imwrite(str(tmp_path / "black.png"), black)
    out = tmp_path / "out"
    options = ("--black", tmp_path / "black.png", "--steps", 120)
    assert "held-out frames: 0.9" in run("mirror", "factor", tmp_path / "bag", *options, "--out", out)
    hidden = np.load(out / "hidden.npy")
    assert compute_aligned_correlation(scene.hidden, hidden) > 0.7
    np.testing.assert_allclose(
        Mirror(out).recover_view(CameraImage(frames[40], 65535)), hidden[40], atol=1e-3
    )
    assert {"hidden.mp4", "transport.png"} < {path.name for path in out.iterdir()}
    assert not (tmp_path / "out.unfinished").exists()

    # The stored transport, applied to the hidden video, gives back the recording.
    stored = np.load(out / "transport.npz")
    weights = np.einsum("ckij,cij->ck", stored["mix"], hidden[41].transpose(2, 0, 1) - stored["typical"])
    change = (frames[41] / 65535).transpose(2, 0, 1) - np.load(out / "projection.npz")["origin"]
    error = np.einsum("ckhw,ck->chw", stored["basis"], weights) - change
    assert error[:, 12:].std() < 0.3 * change[:, 12:].std()


def test_temporally_uncorrelated_artifacts_rank_below_shadows(scene, tmp_path):
    rng = np.random.default_rng(0)
    artifacts = np.array([cv2.resize(rng.normal(size=(12, 16)), (64, 48)) for _ in range(60)])
    noise = np.tensordot(rng.normal(size=(len(scene.frames), 60)) / np.arange(3, 63) ** 0.5, artifacts, 1)
    write_bag(tmp_path / "bag", np.uint16(scene.frames[..., 1] * (1 + 0.04 * noise)))
    coefficients = decompose_frames(FrameStore(Recording(tmp_path / "bag"))).coefficients[:, 0, :8]
    # Ranked by variance alone, one of these components would have no autocorrelation.
    assert (coefficients[1:] * coefficients[:-1]).mean(0).min() > 0.3


def test_the_channels_share_one_transport_under_coloured_room_light(scene, tmp_path):
    # A grey video must give the same coefficients in every channel, but for a factor.
    lamp = np.zeros((16, 16, 3))
    lamp[:4, :, 0] = 0.3
    grey = scene.hidden.max(3, keepdims=True)
    write_bag(tmp_path / "bag", (scene.clutter.render_frame(0.7 * image + lamp) for image in grey))
    red, green, _ = (
        decompose_frames(FrameStore(Recording(tmp_path / "bag"))).coefficients[..., :30].swapaxes(0, 1)
    )
    assert compute_correlation(red, green) > 0.98


def test_sharpening_removes_ringing_and_keeps_the_coarse_modes():
    coarse, square = Priors().coarse_modes, torch.zeros(GRID_SIZE, GRID_SIZE)
    square[4:9, 8:13] = 20
    linear = square.flatten() @ coarse @ coarse.T
    clipped, sharp = (torch.nn.functional.softplus(sharpen_logits(linear, coarse, s)) for s in (0, 1))
    assert (sharp - square.flatten()).norm() < 0.9 * (clipped - square.flatten()).norm()
    assert ((sharp - linear) @ coarse).norm() < 0.5 * ((clipped - linear) @ coarse).norm()


def test_a_killed_run_resumes_to_the_same_result(scene, run, tmp_path):
    write_bag(tmp_path / "bag", scene.frames[:60])
    arguments = [
        "mirror",
        "factor",
        str(tmp_path / "bag"),
        "--steps",
        "24",
        "--size",
        "12",
        "--grey",
        "--out",
    ]
    # It starts on two threads, and resumes on one.
    two_threads = os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.Popen([NLOS, *arguments, tmp_path / "killed"], env=two_threads)
    while not (tmp_path / "killed.unfinished/preview.png").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    run(*arguments, tmp_path / "killed", "--seed", 1, error="other options")
    run(*arguments, tmp_path / "killed")
    run(*arguments, tmp_path / "whole")
    resumed, whole = (np.load(tmp_path / name / "hidden.npy") for name in ("killed", "whole"))
    assert resumed.shape == (60, 12, 12, 1)
    np.testing.assert_allclose(resumed, whole, atol=0.02)


@pytest.mark.parametrize("recipe", ["paper", "published"])
def test_a_deep_prior_recipe_gives_a_video_and_a_live_view(scene, run, tmp_path, recipe):
    write_bag(tmp_path / "bag", scene.frames[:45])
    run(
        "mirror",
        "factor",
        tmp_path / "bag",
        "--recipe",
        recipe,
        "--steps",
        3,
        "--size",
        10,
        "--out",
        tmp_path / "o",
    )
    hidden = np.load(tmp_path / "o/hidden.npy")
    assert hidden.shape == (45, 10, 10, 3) and hidden.min() > 0
    np.testing.assert_allclose(
        Mirror(tmp_path / "o").recover_view(CameraImage(scene.frames[20], 65535)), hidden[20], atol=0.2
    )


def test_a_short_deep_prior_run_follows_the_coarse_motion_in_an_array(scene):
    result = factor_array(scene.frames[:160], recipe="paper", steps=100)
    assert compute_aligned_correlation(scene.hidden[:160], result.hidden) > 0.3


def test_a_window_of_the_video_generator_equals_that_part_of_the_whole_video():
    generator = Generator((4, 2, 2), (4, 4, 4, 1), (1, 3), temporal=(1, 2, 4), frame_count=45)
    assert generator(0, 45).shape == (45, 1, 8, 8)
    torch.testing.assert_close(generator(13, 30), generator(0, 45)[13:30])


@pytest.mark.parametrize(
    "video", [np.zeros((40, 32)), np.zeros((40, 32, 32, 4)), np.zeros((40, 32, 32), np.uint8)]
)
def test_an_array_of_the_wrong_shape_or_type_is_rejected(video):
    with pytest.raises(NlosError, match="expected frames × height × width"):
        factor_array(video)


def test_the_python_example_of_the_manual_runs():
    page = (Path(__file__).parents[3] / "docs/mirrors.md").read_text()
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert compute_aligned_correlation(namespace["hidden"], namespace["result"].hidden) > 0.7
    assert (namespace["left"].shape, namespace["right"].shape) == ((128, 32), (32, 128))


def render_static_frames(scene, gains):
    return [scene.clutter.render_frame(gain * scene.hidden[0], ambient=gain * 0.02) for gain in gains]


def rotate_frames(frames, degrees):
    matrix = cv2.getRotationMatrix2D((32, 24), degrees, 1)
    return [cv2.warpAffine(frame, matrix, (64, 48), borderMode=cv2.BORDER_REFLECT) for frame in frames]


@pytest.mark.parametrize(
    ("frames", "error"),
    [
        (lambda scene: scene.frames[:10], "too few frames: 10"),
        (lambda scene: render_static_frames(scene, np.ones(40)), "nothing changes"),
        (lambda scene: render_static_frames(scene, np.linspace(0.7, 1, 40)), "nothing changes"),
        (lambda scene: scene.frames[[0] * 40], "nothing changes"),
        (lambda scene: 0 * scene.frames[:40], "nothing changes"),
        (lambda scene: [*scene.frames[:50], *np.roll(scene.frames[50:80], 1, 1)], "camera moved"),
        (lambda scene: [*scene.frames[:50], *np.roll(scene.frames[50:80], 20, 2)], "camera moved"),
        (lambda scene: [*scene.frames[:50], *rotate_frames(scene.frames[50:80], 4)], "camera moved"),
        (lambda scene: [*scene.frames[:50], *scene.frames[50:80, ::-1]], "camera moved"),
        (lambda scene: [np.roll(f, i // 2, 1) for i, f in enumerate(scene.frames[:40])], "camera moved"),
        (
            lambda scene: [rotate_frames([f], 3 * np.sin(i))[0] for i, f in enumerate(scene.frames[:40])],
            "camera moved",
        ),
        (lambda scene: np.full_like(scene.frames[:40], 65535), "over-exposed"),
        (lambda scene: [*scene.frames[:40], scene.frames[0, :20]], "changes size"),
    ],
)
def test_unusable_recordings_are_rejected_with_the_reason(scene, run, tmp_path, frames, error):
    write_bag(tmp_path / "bag", frames(scene))
    run("mirror", "factor", tmp_path / "bag", "--out", tmp_path / "out", error=error)
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def test_a_video_that_does_not_predict_the_frames_is_refused(scene, run, tmp_path):
    # Parts of the view flicker, each on its own, as no hidden scene makes them.
    flicker = np.random.default_rng(0).uniform(0.2, 1, (100, 12, 16)).repeat(4, 1).repeat(4, 2)
    frames = scene.frames[:100, ..., 1] + 15_000 * flicker * scene.frames[..., 1].mean(0) / scene.frames.max()
    write_bag(tmp_path / "bag", np.uint16(frames))
    run("mirror", "factor", tmp_path / "bag", "--steps", 8, "--out", tmp_path / "out", error="held-out")
    assert not (tmp_path / "out").exists()


def test_matrix_factors_a_product_with_each_method(run, tmp_path):
    line = np.linspace(0, 1, 24)
    left = np.exp(-((line[:, None] - line) ** 2) / 0.02) + 0.1
    right = np.exp(-((line[:, None] - 0.5 - 0.3 * np.sin(6 * line)) ** 2) / 0.02) + 0.1
    np.save(tmp_path / "left.npy", left)
    cv2.imwrite(str(tmp_path / "right.png"), np.uint8(200 * right))
    run(
        "mirror",
        "matrix",
        tmp_path / "left.npy",
        tmp_path / "right.png",
        "--steps",
        500,
        "--out",
        tmp_path / "o",
    )
    product = left @ right * 200 / 255
    for method in ("marginal", "prior", "nmf", "direct"):
        coefficients = np.load(tmp_path / f"o/{method}.npz")
        assert min(coefficients["left"].min(), coefficients["right"].min()) >= 0
        assert np.abs(coefficients["left"] @ coefficients["right"] - product).mean() < 0.2 * product.std()
    np.save(tmp_path / "negative.npy", -left)
    run("mirror", "matrix", tmp_path / "negative.npy", "--out", tmp_path / "n", error="non-negative")


def test_factorise_takes_any_inner_dimension():
    left, right = factorise(np.arange(35.0).reshape(5, 7), inner=3, steps=2)
    assert (left.shape, right.shape) == ((5, 3), (3, 7))
