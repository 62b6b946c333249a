"""The stages, composed and separate, as real processes on real topics."""

import csv

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from nlos_msgs.msg import CellObservations, Classification, Evidence, Status
from rcl_interfaces.srv import DescribeParameters, ListParameters
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from command import nlos
from feeding import CameraFeed, find_message
from nlos_perception.corner.stages import EvidenceDetector
from nlos_perception.inputs.messages import build_camera_info_fields, to_nanoseconds
from nlos_perception.inputs.recording import Recording
from nlos_perception.modes.setup import Setup
from nlos_perception.nodes.observation_messages import parse_observations_message
from nlos_perception.trained.model import Model


def test_pipeline_matches_nlos_detect_and_so_do_its_recorded_observations(ros, hallway, model, bag, tmp_path):
    nlos("detect", bag, "--model", model, "--csv", tmp_path / "offline.csv")
    rows = list(csv.DictReader((tmp_path / "offline.csv").read_text().splitlines()))
    pipeline = ros.start_node("pipeline", model=model)
    poses = ros.subscribe(PoseWithCovarianceStamped, "nlos/pose", depth=999)
    classes = ros.subscribe(Classification, "nlos/class", depth=999)
    observations = ros.subscribe(CellObservations, "nlos/observation", depth=999)
    feed = CameraFeed(ros, hallway)
    ros.wait_until(lambda: observations, lambda: feed.send_image(np.zeros((480, 640), np.uint16)))
    statuses = []
    for frame in Recording(bag):
        statuses.append(feed.send_image(frame.image.pixels, frame.stamp).status)
        ros.wait_until(lambda: find_message(observations, feed.stamp))
    assert statuses == [row["status"] for row in rows]
    detector = EvidenceDetector([Model.load(model)], Setup())
    replayed = [detector.detect(parse_observations_message(message))[0].status for message in observations]
    assert replayed[-len(rows) :] == statuses

    located_rows = [row for row in rows if row["x"]]
    ros.wait_until(lambda: len(poses) == len(classes) == len(located_rows) > 0)
    for row, pose, classification in zip(located_rows, poses, classes, strict=True):
        position = pose.pose.pose.position
        assert (position.x, position.y) == pytest.approx((float(row["x"]), float(row["y"])), abs=2e-4)
        assert to_nanoseconds(pose.header.stamp) == int(row["stamp"].replace(".", ""))
        assert (pose.header.frame_id, classification.label) == ("corner", row["class"])
        assert np.linalg.eigvalsh(pose.pose.covariance.reshape(6, 6)).min() > 0
    assert pipeline.stop() == 0 and "Traceback" not in pipeline.output


def test_separate_nodes_in_a_namespace_survive_a_killed_rectifier(ros, hallway, model, tmp_path):
    options = {"namespace": "robot", "model": model, "reference": tmp_path / "empty.npz"}
    names = "rectify", "detector", "localizer", "classifier", "view", "monitor"
    rectify, *_ = [ros.start_node(name, **options) for name in names]
    poses = ros.subscribe(PoseWithCovarianceStamped, "/robot/nlos/pose")
    clouds = ros.subscribe(PointCloud2, "/robot/nlos/obstacles")
    classes = ros.subscribe(Classification, "/robot/nlos/class")
    images = [ros.subscribe(Image, f"/robot/nlos/{name}") for name in ("view", "view_drawn")]
    feed, tower = CameraFeed(ros, hallway, "/robot"), hallway.place_object("tower", (0.3, 0.3))
    # The reference file is named but absent, so the first second must not replace it.
    assert feed.send_frames(36).status == "blind"
    assert not ros.call_service(Trigger, "/robot/nlos/save_reference").success
    ros.wait_until(
        lambda: feed.send_frames(1) and ros.call_service(Trigger, "/robot/nlos/retake_reference").success
    )
    ros.wait_until(lambda: feed.send_frames(1).status == "clear")
    assert feed.send_frames(1).reference == "request" and not poses
    ros.wait_until(lambda: any(cloud.width == 0 for cloud in clouds), lambda: feed.send_frames(1))
    ros.wait_until(
        lambda: feed.send_frames(1) and ros.call_service(Trigger, "/robot/nlos/save_reference").success
    )

    rectify.kill()
    ros.wait_until(lambda: feed.statuses[-1].reason.startswith("stale") and clouds[-1].width >= 4)
    ros.start_node("rectify", **options)
    feed.connect()
    status = feed.send_frames(6, tower)
    assert (status.status, status.reference) == ("object", "saved")
    ros.wait_until(
        lambda: (
            classes
            and poses
            and all(find_message(each, to_nanoseconds(classes[-1].header.stamp)) for each in images)
        ),
        lambda: feed.send_frames(1, tower),
    )
    position = poses[-1].pose.pose.position
    assert np.hypot(position.x - 0.3, position.y - 0.3) < 0.05


def test_a_users_own_detector_sets_the_status_from_the_observations(ros, hallway):
    ros.start_node("rectify")
    ros.start_node("monitor")
    publisher = ros.create_publisher(Evidence, "nlos/evidence")

    def detect(message):
        observation = parse_observations_message(message)[0]
        reason = observation.fault or f"bright: {len(observation.change)} cells"
        status = Status.BLIND if observation.fault else Status.OBJECT
        publisher.publish(Evidence(status=Status(header=message.header, status=status, reason=reason)))

    ros.node.create_subscription(CellObservations, "nlos/observation", detect, 10)
    status = CameraFeed(ros, hallway).send_frames(40)
    assert status.status == "object" and "bright: " in status.reason and "bright: 0" not in status.reason


def test_invalid_frames_are_logged_and_the_displays_are_published(ros, hallway, model):
    pipeline = ros.start_node("pipeline", model=model)
    overviews, changes = ros.subscribe(Image, "nlos/overview"), ros.subscribe(Image, "nlos/change")
    markers = ros.subscribe(MarkerArray, "nlos/markers")
    coverages = ros.subscribe(OccupancyGrid, "nlos/coverage", latched=True)
    diagnostics = ros.subscribe(DiagnosticArray, "/diagnostics")
    feed, info_publisher = CameraFeed(ros, hallway), ros.create_publisher(CameraInfo, "camera/camera_info")
    assert "640×360" in feed.send_image(hallway.capture_image()[:360]).reason and "640×360" in pipeline.output
    assert feed.send_frames(36).status == "clear"

    coverage = ros.wait_until(lambda: [grid for grid in coverages if 0 in grid.data])[-1]
    index = int(0.3 / coverage.info.resolution)
    assert coverage.data[index * coverage.info.width + index] == 0
    feed.send_frames(8, hallway.place_object("tower", (0.3, 0.3)))
    ros.wait_until(
        lambda: any(each.ns == "ellipse" and each.points for array in markers for each in array.markers)
    )
    overview = ros.wait_until(lambda: find_message(overviews, feed.stamp))
    assert overview.encoding == "rgb8" and np.std(overview.data) > 10
    change = ros.wait_until(lambda: find_message(changes, feed.stamp))
    assert 0.005 < np.frombuffer(change.data, np.float32).max() < 0.5
    entry = ros.wait_until(
        lambda: [d.status[0] for d in diagnostics if d.status[0].message.startswith("stale")]
    )[-1]
    assert entry.level == entry.WARN
    assert {"rate (Hz)", "latency (ms)", "reason"} <= {value.key for value in entry.values}

    info = CameraInfo(**build_camera_info_fields(hallway.camera.intrinsics.model_copy(update={"fx": 900.0})))
    ros.wait_until(lambda: "camera_info" in feed.send_frames(1).reason, lambda: info_publisher.publish(info))
    names = sorted(
        set(ros.call_service(ListParameters, "/pipeline/list_parameters").result.names) - {"use_sim_time"}
    )
    response = ros.call_service(
        DescribeParameters, "/pipeline/describe_parameters", DescribeParameters.Request(names=names)
    )
    assert {"model", "timeout"} < set(names) and all(each.description for each in response.descriptors)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"model": "absent"}, "not a corner model"),
        ({"corner_pose": [1, 2]}, "x, y and yaw"),
        ({"thresholds.patience": 3}, "stop_timeout_s"),
    ],
)
def test_an_invalid_parameter_stops_the_node_with_one_line(ros, model, parameters, expected):
    pipeline = ros.start_node("pipeline", **{"model": model} | parameters)
    ros.wait_until(lambda: pipeline.poll() is not None)
    assert pipeline.returncode == 1 and expected in pipeline.output and "Traceback" not in pipeline.output
