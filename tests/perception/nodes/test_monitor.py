"""The limit from scans and evidence, and its reaction to late, frozen and missing inputs."""

import numpy as np
import pytest
from nav_msgs.msg import OccupancyGrid
from nlos_msgs import msg
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, PointCloud2

from feeding import ScanFeed, find_message
from nlos_perception.detection.status import Reason
from nlos_perception.inputs.robot_buffer import RobotInputBuffer
from nlos_perception.nodes.evidence_messages import build_evidence_message
from nlos_perception.safety.monitor import SafetyMonitor
from planar_world import START_STAMP, build_corridor, create_evidence
from ros import create_header

CORRIDOR = build_corridor(door_width_m=1.5)
POSITIONS = np.arange(-6, 0, 0.1)


def test_with_no_model_map_or_camera_the_robot_slows_at_a_door(ros):
    ros.start_node("pipeline", use_camera=False, timeout=600)
    clouds, grids = ros.subscribe(PointCloud2, "nlos/obstacles"), ros.subscribe(OccupancyGrid, "nlos/grid")
    overviews = ros.subscribe(Image, "nlos/overview")
    feed = ScanFeed(ros, CORRIDOR, POSITIONS[0])
    limits = np.array([feed.send_scan(x) for x in POSITIONS])
    assert limits[(POSITIONS > -5) & (POSITIONS < -4)].min() == 1 and limits[-1] == 0.3
    status = ros.wait_until(lambda: find_message(feed.statuses, feed.stamp))
    assert (status.status, status.header.frame_id) == ("blind", "odom")
    cloud = ros.wait_until(lambda: find_message(clouds, feed.stamp))
    points = np.frombuffer(cloud.data, np.float32).reshape(-1, 3)
    assert cloud.header.frame_id == "odom" and len(points) and (points[:, 1] > 0.9).all()
    assert {-1, 0} <= set(ros.wait_until(lambda: grids)[-1].data)
    assert np.std(ros.wait_until(lambda: overviews)[-1].data) > 10
    assert not ros.node.count_subscribers("camera/image_raw")


def test_odometry_that_sticks_while_the_robot_drives_to_a_door_gives_min_speed(ros):
    ros.start_node("monitor", use_camera=False, timeout=600)
    feed = ScanFeed(ros, CORRIDOR, -7)
    assert [feed.send_scan(x) for x in np.arange(-7, -5, 0.1)][-1] == 1
    assert [feed.send_scan(x, odometry_x=-5) for x in np.arange(-5, 0, 0.1)][-1] == 0.3
    assert ros.wait_until(lambda: find_message(feed.statuses, feed.stamp)).status == "blind"


def test_missing_scans_are_logged_and_scans_that_stop_give_min_speed(ros):
    monitor = ros.start_node("monitor", use_camera=False)
    ros.wait_until(lambda: Reason.NO_RANGE_DATA in monitor.output)
    feed = ScanFeed(ros, build_corridor(), 0)
    ros.wait_until(
        lambda: feed.limits[-1].limit == 0.3 and feed.statuses and feed.statuses[-1].status == "blind"
    )


def test_a_second_cameras_evidence_raises_the_limit_until_it_expires(ros):
    ros.start_node("monitor", evidence_topics=["front/nlos/evidence", "rear/nlos/evidence"], timeout=600)
    publisher, feed = ros.create_publisher(msg.Evidence, "rear/nlos/evidence"), ScanFeed(ros, CORRIDOR, -6)
    buffer, camera_geometry = RobotInputBuffer(), SafetyMonitor()

    def step(x, has_evidence):
        limit = feed.send_scan(x)
        buffer.add_transforms(feed.transforms, is_static=False)
        buffer.add_range_message("scan", feed.scan)
        geometry = camera_geometry.update_geometry(buffer.pop_inputs(feed.stamp), feed.stamp)
        if has_evidence:
            evidence = create_evidence(geometry, feed.stamp)
            publisher.publish(build_evidence_message(create_header(feed.stamp, "odom"), evidence))
            ros.wait_until(lambda: find_message(feed.statuses, feed.stamp))
        return limit

    with_evidence = [step(x, True) for x in np.arange(-6, -1.5, 0.1)][-1]
    assert feed.statuses[-1].status == "clear"
    expired = [step(-1.5, False) for _ in range(8)][-1]
    assert with_evidence > expired + 0.1


@pytest.mark.parametrize("fault", ["late", "frozen"])
def test_late_or_frozen_evidence_is_judged_against_the_nodes_clock(ros, model, fault):
    ros.start_node("monitor", model=model, use_sim_time=True, timeout=0.5)
    statuses, limits = (
        ros.subscribe(msg.Status, "nlos/status"),
        ros.subscribe(msg.SpeedLimit, "nlos/speed_limit"),
    )
    clock_publisher, publisher = (
        ros.create_publisher(Clock, "/clock"),
        ros.create_publisher(msg.Evidence, "nlos/evidence"),
    )
    now = START_STAMP

    def publish(get_stamp):
        nonlocal now
        now += 10**7
        clock_publisher.publish(Clock(clock=create_header(now).stamp))
        publisher.publish(
            msg.Evidence(status=msg.Status(header=create_header(get_stamp()), status="inactive"))
        )

    ros.wait_until(
        lambda: statuses and statuses[-1].status == "inactive" and limits[-1].limit > 0.3,
        lambda: publish(lambda: now),
    )
    frozen_stamp, now = now, now + 4 * 10**9
    get_stamp = (lambda: now - 2 * 10**9) if fault == "late" else (lambda: frozen_stamp)
    ros.wait_until(
        lambda: statuses[-1].reason.startswith("stale") and limits[-1].limit == 0.3,
        lambda: publish(get_stamp),
    )
    statuses.clear()
    ros.wait_until(lambda: len(statuses) > 3, lambda: publish(get_stamp))
    assert {status.status for status in statuses} == {"blind"} and limits[-1].limit == 0.3
