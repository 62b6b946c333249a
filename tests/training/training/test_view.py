import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nlos_msgs import msg
from sensor_msgs.msg import Image

from command import nlos
from nlos_perception.floor_plan.site import read_site
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter
from nlos_perception.mirror.paired import PairedView
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.track_messages import MEASUREMENT_TOPIC, build_measurement_message
from nlos_perception.trained.model import Model
from nlos_perception.visualization.viewer import Viewer
from nlos_perception.visualization.virtual_camera import DRAWING_SIZE, VirtualCamera, downsample_drawing
from nlos_training.evaluation.detections import Replay, detect_frames
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.training.view import draw_target, score_images
from ros import create_header


def get_pixels(message):
    return np.array(message.data).reshape(message.height, message.width, -1).squeeze()


@pytest.fixture(scope="module")
def views(bag, model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("views") / "out"
    nlos("reconstruct", bag, "--model", model, "--out", directory)
    return directory, np.array(json.loads((directory / "manifest.json").read_text())["statuses"])


@given(name=st.sampled_from(["hallway", "office"]), across=st.floats(0, 1), along=st.floats(0.2, 1))
def test_an_object_is_drawn_where_a_pinhole_would_see_it(site_file, name, across, along):
    site = read_site(site_file.with_stem(name))
    corner, camera, (near, far) = site.corner, VirtualCamera(site), sorted(np.abs(site.search_area.y))
    x, depth = np.interp(across, [0, 1], site.search_area.x), near + along * (far - near)
    size = corner.width * np.array([0.05, 0.05, 0.3])
    rows, columns = np.nonzero(
        camera.draw_mesh(load_unit_mesh("box").triangles * size + [x, corner.side * depth, 0]) > 128
    )
    focal = DRAWING_SIZE * (near + corner.approach_width) / max(corner.hidden_width, corner.ceiling_height)
    # Looking along +y, x grows to the right; looking along -y, to the left.
    offsets = np.array([corner.side * (x - corner.hidden_width / 2), (corner.ceiling_height - size[2]) / 2])
    expected = DRAWING_SIZE / 2 + focal * offsets / (depth + corner.approach_width)
    np.testing.assert_allclose([columns.mean(), rows.mean()], expected, atol=3)


def test_a_dense_mesh_is_drawn_like_the_same_shape_with_few_faces(site_file, tmp_path):
    site = read_site(site_file)
    load_unit_mesh("box").subdivide(iterations=5).export(tmp_path / "dense.stl")
    camera, plain = VirtualCamera(site), build_nominal_placement(site, 1, [0.3, 0.3])
    dense = replace(plain, shape="mesh", file=str(tmp_path / "dense.stl"))
    images = np.array([draw_target(camera, placement) for placement in (plain, dense)]) / 255
    assert score_images(camera, images[:1], images[1:])["view_iou"] > 0.95


def test_the_vae_shows_the_object_and_predicts_a_large_std_for_wrong_pixels(bag, model, views):
    directory, statuses = views
    site = Model.load(model).site
    truth = list(csv.DictReader((bag / "truth.csv").open()))
    hidden, pixel_std = np.load(directory / "hidden.npy"), np.load(directory / "uncertainty.npy")
    assert (hidden.shape, pixel_std.shape) == ((len(truth), 64, 64, 1), (len(truth), 64, 64))
    assert cv2.VideoCapture(str(directory / "hidden.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == len(truth)

    frames = [i for i, row in enumerate(truth) if row["status"] == statuses[i] == "object"]
    camera, images = VirtualCamera(site), hidden[frames, ..., 0]
    placements = [
        build_nominal_placement(site, site.classes.index(truth[i]["class"]), [truth[i]["x"], truth[i]["y"]])
        for i in frames
    ]
    targets = np.array([draw_target(camera, placement) for placement in placements]) / 255
    scores = score_images(camera, images, targets)
    assert scores["view_iou"] > 0.55 and scores["view_error_ratio"] < 0.6
    is_wrong = np.abs(images - targets) > 0.2
    assert pixel_std[frames][is_wrong].mean() > 4 * pixel_std[frames][~is_wrong].mean()


def test_clear_shows_the_background_and_blind_does_not(model, views):
    directory, statuses = views
    hidden, pixel_std = np.load(directory / "hidden.npy")[..., 0], np.load(directory / "uncertainty.npy")
    background = downsample_drawing(VirtualCamera(Model.load(model).site).background) / 255
    assert np.abs(hidden[statuses == "clear"] - background).max() < 0.01
    assert np.abs(hidden[statuses == "blind"] - background).mean((1, 2)).min() > 0.2
    assert pixel_std[statuses == "blind"].min() == 0.5


def test_the_node_publishes_the_viewers_images_for_each_status(ros, bag, model):
    detection = next(each for _, each in detect_frames(*Replay(bag, model).open()) if each.track)
    viewer, features = Viewer(Model.load(model)), detection.evidence.signal.features
    measurement, state = detection.measurement, np.array([0.2, 0.4, 0, 0])
    ros.start_node("view", model=model)
    topics = [ros.subscribe(Image, f"nlos/{name}") for name in ("view", "view_uncertainty", "view_drawn")]
    evidence = ros.create_publisher(msg.Evidence, "nlos/evidence")
    measurements = ros.create_publisher(msg.PositionMeasurement, MEASUREMENT_TOPIC)
    tracks = ros.create_publisher(msg.Tracks, "nlos/tracks")
    classes = ros.create_publisher(msg.Classification, "nlos/class")

    def request_images(stamp, status):
        def publish_inputs():
            header = create_header(stamp)
            evidence.publish(msg.Evidence(status=msg.Status(header=header, status=status)))
            if status == "object":
                measurements.publish(build_measurement_message(header, 0, features, measurement))
                tracks.publish(msg.Tracks(header=header, tracks=[msg.Track(header=header, state=state)]))
                classes.publish(msg.Classification(header=header, label="cube"))

        ros.wait_until(
            lambda: all(m and to_nanoseconds(m[-1].header.stamp) == stamp for m in topics), publish_inputs
        )
        return [get_pixels(messages[-1]) / 255 for messages in topics]

    for stamp, status in enumerate(["blind", "clear", "object", "inactive"], 1):
        (image, std), drawing = viewer.get_placeholder_view(status), viewer.get_placeholder_drawing(status)
        if status == "object":
            (image, std), drawing = (
                viewer.predict_view(features, measurement),
                viewer.draw_object("cube", state[:2]),
            )
        for expected, published in zip((image, 2 * std, drawing), request_images(stamp, status), strict=True):
            np.testing.assert_allclose(published, expected, atol=0.003)


def test_a_paired_model_goes_through_the_same_command_and_node(ros, tmp_path):
    rng = np.random.default_rng(0)
    screens = rng.uniform(0, 1, (40, 1, 2, 3)).repeat(16, 1).repeat(8, 2)
    frames = np.uint16(20_000 * (screens + rng.uniform(0.5, 1, (16, 16, 1))))
    with BagWriter(tmp_path / "bag") as writer:
        for index, (frame, screen) in enumerate(zip(frames, screens, strict=True)):
            writer.write_image("/camera/image_raw", 10**9 + index * 10**8, frame)
            writer.write_image("/hidden/image_raw", 10**9 + index * 10**8, np.uint16(65_535 * screen))
    nlos("train", "--paired", tmp_path / "bag", "--shown", "/hidden/image_raw", "--out", tmp_path / "model")
    nlos("reconstruct", tmp_path / "bag", "--model", tmp_path / "model", "--out", tmp_path / "out")
    hidden = np.load(tmp_path / "out/hidden.npy")
    view = PairedView(tmp_path / "model")
    np.testing.assert_allclose(
        hidden, [view.predict_view(frame.image)[0] for frame in Recording(tmp_path / "bag")], atol=1e-5
    )
    assert np.corrcoef(hidden.ravel(), screens.ravel())[0, 1] > 0.4

    ros.start_node("view", model=tmp_path / "model")
    views, camera = ros.subscribe(Image, "nlos/view"), ros.create_publisher(Image, "camera/image_raw")
    ros.wait_until(lambda: views, lambda: camera.publish(build_image_message(frames[5], create_header(1))))
    np.testing.assert_allclose(get_pixels(views[0]) / 255, hidden[5], atol=0.003)
