"""What Nav2 and RViz get from a site, and in which frames."""

import numpy as np
import pytest
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from nlos_perception.trained.model import Model


def receive_cloud(ros, topic):
    """With no camera, the status is blind and the cloud fills the search area."""
    clouds = ros.subscribe(PointCloud2, topic)
    cloud = ros.wait_until(lambda: clouds)[0]
    return cloud.header.frame_id, np.frombuffer(cloud.data, np.float32).reshape(-1, 3)[:, :2]


def select_points_in(points, area):
    low, high = np.transpose([area.x, area.y])
    return ((points > low - 0.05) & (points < high + 0.05)).all(1)


def test_corners_with_a_pose_are_on_tf_static_and_their_cloud_is_in_the_map(ros, model):
    markers = ros.subscribe(MarkerArray, "/robot/nlos/markers")
    transforms = ros.subscribe(TFMessage, "/tf_static", latched=True)
    options = {
        "corner_pose": [40.0, 10.0, np.pi / 2, 3.0, 4.0, np.pi],
        "map_frame": "floor",
        "frame_id": "door",
    }
    ros.start_node("monitor", namespace="robot", model=f"{model},{model}", **options)
    frame_id, points = receive_cloud(ros, "/robot/nlos/obstacles")
    area = Model.load(model).site.search_area
    in_first = select_points_in(np.c_[points[:, 1] - 10, 40 - points[:, 0]], area)
    in_second = select_points_in([3, 4] - points, area)
    assert frame_id == "floor" and in_first.sum() == in_second.sum() == len(points) / 2 >= 4
    caption = next(marker for marker in ros.wait_until(lambda: markers)[0].markers if marker.text)
    assert caption.header.frame_id == "door" and 0 < caption.scale.x < caption.scale.z
    first, second = ros.wait_until(lambda: transforms)[0].transforms
    assert (first.header.frame_id, first.child_frame_id, second.child_frame_id) == ("floor", "door", "door_1")
    translation, rotation = second.transform.translation, second.transform.rotation
    assert (translation.x, translation.y, abs(rotation.z)) == pytest.approx((3, 4, 1))


def test_a_corner_with_no_pose_has_its_cloud_ahead_of_the_robot(ros, model):
    ros.start_node("monitor", model=model)
    frame_id, points = receive_cloud(ros, "nlos/obstacles")
    site_model = Model.load(model)
    assert frame_id == "base_link" and len(points) >= 4 and (points[:, 0] > 0).all()
    assert select_points_in(points + site_model.camera.position[:2], site_model.site.search_area).all()
