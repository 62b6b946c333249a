"""A mirror rejects frames after a camera move or an illumination change, and accepts all others."""

import cv2
import numpy as np
import pytest

from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.mirror.transport import Mirror, encode_srgb8
from nlos_training.mirror.simulation import draw_drifting_shapes, write_bag

Y, X = np.mgrid[:48, :64, :1][:2] / 64


@pytest.fixture(scope="module", params=["patterns", "video", "blind"])
def mirror(request, scene, run, tmp_path_factory):
    if request.param == "patterns":
        return Mirror(scene.transport)
    directory = tmp_path_factory.mktemp(request.param)
    write_bag(directory / "bag", scene.frames[:200:2], encode_srgb8(scene.hidden[:200:2]))
    command = (
        ("learn", "--shown", "/hidden/image_raw") if request.param == "video" else ("factor", "--steps", 8)
    )
    run("mirror", *command, directory / "bag", "--out", directory / "t")
    return Mirror(directory / "t")


def warp_frame(frame, shift=0, degrees=0, zoom=1):
    matrix = cv2.getRotationMatrix2D((32, 24), degrees, zoom) + np.array([0, 0, shift])
    return cv2.warpAffine(frame, matrix, (64, 48), borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize(
    ("transform", "error"),
    [
        (lambda frame: warp_frame(frame, shift=0.3), "camera has moved"),
        (lambda frame: warp_frame(frame, shift=9), "camera has moved"),
        (lambda frame: warp_frame(frame, degrees=1), "camera has moved"),
        (lambda frame: warp_frame(frame, zoom=1.03), "camera has moved"),
        (lambda frame: frame[::-1, ::-1], "camera has moved"),
        (lambda frame: frame + 0.5 * frame.mean(), "room light"),
        (lambda frame: frame * (1 + 2 * np.exp(-20 * (Y**2 + X**2))), "room light"),
        (lambda frame: frame * np.where(Y + X > 1, 0.5, 1), "room light"),
    ],
)
def test_a_change_is_named(scene, mirror, transform, error):
    for frame in scene.frames[::60]:
        with pytest.raises(NlosError, match=error):
            mirror.recover_view(CameraImage(np.uint16(transform(frame)), 65535))


@pytest.mark.parametrize("full_well", [1e6, 3e3])
def test_new_images_and_noise_are_no_change(scene, mirror, full_well):
    rng, uniform = np.random.default_rng(0), np.ones((16, 16, 3))
    dot = np.pad(uniform[:1, :1], ((3, 12), (3, 12), (0, 0)))
    for image in [
        *draw_drifting_shapes(3, 300)[::10],
        uniform,
        0 * uniform,
        dot,
        rng.integers(0, 2, uniform.shape),
    ]:
        assert np.isfinite(
            mirror.recover_view(CameraImage(scene.clutter.render_frame(image, full_well=full_well), 65535))
        ).all()


def test_view_blanks_a_passing_disturbance_and_says_so(scene, run, tmp_path, caplog):
    frames = scene.frames[:100].copy()
    frames[40, 10:30, 10:30] //= 2
    write_bag(tmp_path / "bag", frames)
    run("mirror", "view", tmp_path / "bag", "--transport", scene.transport, "--out", tmp_path / "out")
    assert np.flatnonzero(~np.load(tmp_path / "out/hidden.npy").any((1, 2, 3))).tolist() == [40]
    assert "from frame 40" in caplog.text
