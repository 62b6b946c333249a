import shutil

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from mirror_scene import SHOWN
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.recording import Recording
from nlos_perception.mirror.kernel_decoder import KernelDecoder
from nlos_perception.mirror.paired import PairedView
from nlos_perception.mirror.transport import Mirror, encode_srgb8
from nlos_perception.nodes.messages import build_image_message
from nlos_training.mirror.correlation import compute_correlation
from nlos_training.mirror.simulation import draw_drifting_shapes, write_bag
from ros import create_header


def test_learn_finds_the_delay_though_patterns_are_held_for_two_frames(scene):
    assert "lags the screen by 0.100 s" in scene.learn_output
    assert "held-out frames: 1.000" in scene.learn_output


def test_view_recovers_the_hidden_video(scene, run, tmp_path):
    arguments = ("mirror", "view", scene.bag, "--transport", scene.transport, "--out", tmp_path / "out")
    run(*arguments)
    assert compute_correlation(scene.hidden, np.load(tmp_path / "out/hidden.npy")) > 0.93
    assert np.abs(np.load(tmp_path / "out/hidden.npy") - scene.hidden).mean() < 0.03
    assert Recording(tmp_path / "out/hidden.mp4").frame_count == len(scene.hidden)
    run(*arguments, error="--overwrite")


def test_unreadable_frames_keep_their_indices_even_at_the_end(scene, run, tmp_path):
    for index, frame in enumerate(scene.frames[:6]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), frame[..., ::-1])
    for index in (2, 5):
        (tmp_path / f"{index}.png").write_bytes(b"cut off")
    run("mirror", "view", tmp_path, "--transport", scene.transport, "--out", tmp_path / "out")
    hidden = np.load(tmp_path / "out/hidden.npy")
    np.testing.assert_array_equal(hidden, hidden[[0, 1, 1, 3, 4, 4]])


def test_a_uniform_screen_is_recovered_as_uniform(scene):
    mirror, grey = Mirror(scene.transport), np.full((16, 16, 3), 0.5)
    assert (
        np.abs(mirror.recover_view(CameraImage(scene.clutter.render_frame(grey), 65535)) - grey).max() < 0.03
    )


def test_an_image_directory_recorded_from_the_pattern_video_gives_a_grey_transport(scene, run, tmp_path):
    run("mirror", "patterns", "--size", 16, "--hold", 1 / 15, "--out", tmp_path / "patterns.mp4")
    shown = [frame.image.to_linear((16, 16), colour=True) for frame in Recording(tmp_path / "patterns.mp4")]
    (tmp_path / "film").mkdir()
    for index, image in enumerate(np.repeat(shown[:1] * 10 + shown, 2, 0)):
        cv2.imwrite(str(tmp_path / f"film/{index}.png"), scene.clutter.render_frame(image)[..., 1])
    learn = ("mirror", "learn", tmp_path / "film", "--shown", tmp_path / "patterns.mp4", "--size", 16)
    assert "0.667 s" in run(*learn, "--out", tmp_path / "t")
    mirror = Mirror(tmp_path / "t")
    views = np.array([mirror.recover_view(CameraImage(frame[..., 1], 65535)) for frame in scene.frames[::5]])
    assert compute_correlation(scene.hidden[::5, :, :, 1:2], views) > 0.9


def test_a_few_frames_of_an_ordinary_video_are_enough(scene, run, tmp_path):
    write_bag(tmp_path / "bag", scene.frames[:240], encode_srgb8(scene.hidden[:240]))
    run("mirror", "learn", tmp_path / "bag", *SHOWN, "--out", tmp_path / "t")
    mirror = Mirror(tmp_path / "t")
    views = np.array([mirror.recover_view(CameraImage(frame, 65535)) for frame in scene.frames[240:]])
    assert compute_correlation(scene.hidden[240:], views) > 0.7


def test_a_damaged_decoder_is_named(scene, run, tmp_path):
    write_bag(tmp_path / "bag", scene.frames[:60, ..., 1], encode_srgb8(scene.hidden[:60, ..., 1]))
    run("mirror", "learn", tmp_path / "bag", *SHOWN, "--out", tmp_path / "t")
    decoder = KernelDecoder.load(tmp_path / "t", (1, 59))
    decoder._replace(centres=decoder.centres[:, 1:]).save(tmp_path)
    with pytest.raises(NlosError, match=r"decoder\.npz is damaged"):
        KernelDecoder.load(tmp_path, (1, 59))


def test_simulated_bags_of_one_seed_share_a_transport(run, tmp_path):
    for video in ("patterns", "shapes", "shapes"):
        run(
            "mirror",
            "simulate",
            "--video",
            video,
            "--size",
            8,
            "--frames",
            40,
            "--out",
            tmp_path / video,
            "--overwrite",
        )
    run("mirror", "learn", tmp_path / "patterns", *SHOWN, "--out", tmp_path / "t")
    run("mirror", "view", tmp_path / "shapes", "--transport", tmp_path / "t", "--out", tmp_path / "view")
    assert (
        compute_correlation(np.load(tmp_path / "shapes/truth.npy"), np.load(tmp_path / "view/hidden.npy"))
        > 0.9
    )


def test_unrelated_streams_are_refused(scene, run, tmp_path):
    write_bag(
        tmp_path / "bag", scene.frames, np.random.default_rng(0).integers(0, 256, (300, 8, 8), np.uint8)
    )
    run("mirror", "learn", tmp_path / "bag", *SHOWN, "--out", tmp_path / "t", error="does not follow")
    run(
        "mirror",
        "learn",
        scene.bag,
        "--shown",
        "/camera/image_raw",
        "--out",
        tmp_path / "t",
        error="own topic",
    )
    assert not (tmp_path / "t").exists()


@pytest.mark.parametrize(
    ("transform", "error"),
    [
        (lambda frames: np.roll(frames, 2, 2), "camera has moved"),
        (lambda frames: np.r_[frames[:30], frames[30:] + 600], "from frame 30, the room light"),
        (lambda frames: frames[:, :, :48], "48×48, but this was made for 64×48"),
        (lambda frames: frames[..., 0], "frames are grey"),
    ],
)
def test_view_refuses_another_camera_or_light(scene, run, tmp_path, transform, error):
    write_bag(tmp_path / "bag", transform(scene.frames[:40]))
    run(
        "mirror",
        "view",
        tmp_path / "bag",
        "--transport",
        scene.transport,
        "--out",
        tmp_path / "out",
        error=error,
    )


@pytest.mark.parametrize("name", ["projection.npz", "transport.npz"])
@pytest.mark.parametrize("transform", [lambda a: a * np.nan, lambda a: a[:, 1:], lambda a: a[0]])
def test_a_damaged_transport_is_named(scene, tmp_path, name, transform):
    directory = shutil.copytree(scene.transport, tmp_path / "t")
    np.savez(directory / name, **{key: transform(array) for key, array in np.load(directory / name).items()})
    with pytest.raises(NlosError, match="damaged"):
        Mirror(directory)


def test_the_node_publishes_the_rotated_view_of_larger_frames_until_the_camera_moves(scene, ros):
    node = ros.start_node("mirror", namespace="robot", transport=scene.transport, flip=True, rotation=90)
    views = ros.subscribe(Image, "/robot/nlos/mirror")
    camera = ros.create_publisher(Image, "/robot/camera/image_raw")
    message = build_image_message(scene.frames[50].repeat(2, 0).repeat(2, 1), create_header(123))
    view = ros.wait_until(lambda: views, repeat=lambda: camera.publish(message))[0]
    assert (view.encoding, view.header.stamp.nanosec) == ("rgb8", 123)
    expected = np.rot90(
        encode_srgb8(Mirror(scene.transport).recover_view(CameraImage(scene.frames[50], 65535)))[:, ::-1]
    )
    np.testing.assert_allclose(np.reshape(view.data, (16, 16, 3)), expected, atol=1)

    reports = ros.subscribe(DiagnosticArray, "/diagnostics")
    shifted_message = build_image_message(np.roll(scene.frames[50], 1, 0), create_header(456))
    ros.wait_until(
        lambda: any("camera has moved" in report.status[0].message for report in reports),
        repeat=lambda: camera.publish(shifted_message),
    )
    restored_message = build_image_message(scene.frames[50], create_header(789))
    ros.wait_until(
        lambda: views[-1].header.stamp.nanosec == 789, repeat=lambda: camera.publish(restored_message)
    )
    assert {view.header.stamp.nanosec for view in views} == {123, 789}
    assert node.stop() == 0
    assert "camera has moved" in node.output


def test_the_paired_vae_generalizes_to_new_frames(scene, run, tmp_path):
    hidden = draw_drifting_shapes(1, 600, count=1)
    frames = [scene.clutter.render_frame(image) for image in hidden]
    write_bag(tmp_path / "bag", frames[:500], encode_srgb8(hidden[:500]))
    assert "held-out" in run("train", "--paired", tmp_path / "bag", *SHOWN, "--out", tmp_path / "model")
    model = PairedView(tmp_path / "model")
    views, uncertainties = map(
        np.array, zip(*(model.predict_view(CameraImage(f, 65535)) for f in frames[500:]), strict=True)
    )
    assert compute_correlation(encode_srgb8(hidden[500:]), views) > 0.7
    assert uncertainties.shape == (100, 16, 16)
    assert uncertainties[hidden[500:].any(3)].mean() > 2 * uncertainties[~hidden[500:].any(3)].mean()


def test_a_short_paired_recording_is_enough_unless_its_held_out_end_fails(scene, run, tmp_path):
    screens = np.random.default_rng(0).random((60, 4, 4, 3))
    frames = [scene.clutter.render_frame(screen.repeat(4, 0).repeat(4, 1)) for screen in screens]
    write_bag(tmp_path / "good", frames, encode_srgb8(screens))
    run("train", "--paired", tmp_path / "good", *SHOWN, "--out", tmp_path / "model")
    assert PairedView(tmp_path / "model").manifest.held_out_correlation > 0.6
    screens[54:] = 1 - screens[54:]
    write_bag(tmp_path / "bag", frames, encode_srgb8(screens))
    run("train", "--paired", tmp_path / "bag", *SHOWN, "--out", tmp_path / "m", error="fails on held-out")
    assert not (tmp_path / "m").exists()
