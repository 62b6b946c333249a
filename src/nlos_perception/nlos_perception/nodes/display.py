"""The monitor's spatial outputs: obstacles, grids, tracks, markers and the overview, each built on demand."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence, Signal
from nlos_perception.detection.status import Reason, Status
from nlos_perception.geometry.planar import compose_poses, transform_points
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.maps import FREE, UNKNOWN
from nlos_perception.inputs.transforms import TF_TYPE
from nlos_perception.nodes.markers import build_region_markers, build_site_markers
from nlos_perception.nodes.messages import (
    build_cloud_message,
    build_grid_message,
    build_image_message,
    build_transform_message,
)
from nlos_perception.nodes.robot_state import RobotState
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import LATCHED, import_message_type, publish_on_demand
from nlos_perception.nodes.track_messages import TrackPublisher, build_track_message
from nlos_perception.safety.grid_window import RESOLUTION_M
from nlos_perception.safety.obstacles import (
    FALLBACK_POINTS,
    build_hidden_occupancy,
    extrude_columns,
    select_obstacle_points,
)
from nlos_perception.safety.site_grid import build_site_grid, find_unsafe_points
from nlos_perception.tracking.frames import transform_track
from nlos_perception.tracking.tracker import Track
from nlos_perception.visualization.overview import TRAIL_LENGTH, SiteOverview, SiteState
from nlos_perception.visualization.robot_view import draw_robot_view
from nlos_perception.visualization.timeline import TimelineView

# A smaller coverage is published at once. A larger one waits this long, since noise changes it every frame.
COVERAGE_GROWTH_DELAY_S = 1.0
NODE_FAULTS = (Reason.OFF, Reason.NO_MODEL, Reason.STALE_POSE)


@dataclass
class DisplayState:
    signal: Signal = field(default_factory=Signal)  # of the image that caused this update, if one did
    tracks: Sequence[Track] = ()  # a site's
    label: str = ""
    evidence: Sequence[Evidence] = ()  # the most urgent first
    limit: float = 0.0
    now: int = 0


class _Display:
    """Nav2 stops the robot while it cannot transform a cloud, so clouds are only in frames that it has."""

    def __init__(self, node: StageNode) -> None:
        self._node, self._base_frame = node, node.base_frame or "base_link"
        self._cloud_publisher = node.create_publisher(PointCloud2, "nlos/obstacles", 10)
        self._grid_publisher = node.create_publisher(OccupancyGrid, "nlos/grid", 1)
        self._marker_publisher = node.create_publisher(MarkerArray, "nlos/markers", 1)
        self._overview_publisher = node.create_publisher(Image, "nlos/overview", 1)

    def _publish_obstacles(self, header: Header, frame_id: str, points: Array) -> None:
        header = Header(stamp=header.stamp, frame_id=frame_id)
        self._cloud_publisher.publish(build_cloud_message(extrude_columns(points), header))


class RobotDisplay(_Display):
    """With no site: in the map's frame if TF has it, or else in the odometry frame."""

    def __init__(self, node: StageNode, robot: RobotState) -> None:
        super().__init__(node)
        self._robot, self._safety, self._track_publisher = robot, robot.safety, TrackPublisher(node)
        self._timeline = TimelineView(node.setup.watch, node.setup.ignore)

    def get_frame(self, _: Evidence) -> str:
        if (pose := self._robot.robot_pose) is None:
            return self._node.setup.map_frame if self._node.models else ""
        return pose.odometry_frame if pose.map_from_odometry is None else self._node.setup.map_frame

    def publish_state(self, header: Header, state: DisplayState) -> None:
        first, robot_pose = state.evidence[0], self._robot.robot_pose
        has_correction = robot_pose and robot_pose.map_from_odometry is not None
        correction = (
            np.asarray(robot_pose.map_from_odometry) if robot_pose and has_correction else np.zeros(3)
        )
        regions = [entry.hidden for entry in state.evidence if entry.hidden and entry.status == Status.OBJECT]
        tracks = [
            build_track_message(
                header, transform_track(correction, region.track), region.spot.name, region.due
            )
            for region in regions
            if region.track
        ]
        self._track_publisher.publish_tracks(tracks)
        publish_on_demand(
            self._marker_publisher, lambda: build_region_markers(header, state.evidence, correction)
        )
        if self._cloud_publisher.get_subscription_count() or self._grid_publisher.get_subscription_count():
            self._publish_hidden_grid(header, state, correction)
        if not self._robot.has_geometry_source:
            self._timeline.add_status(state.now / 1e9, first.status)
        publish_on_demand(
            self._overview_publisher, lambda: build_image_message(self._draw_overview(state), header)
        )

    def _publish_hidden_grid(self, header: Header, state: DisplayState, correction: Array) -> None:
        first, robot_pose = state.evidence[0], self._robot.robot_pose
        mapper = self._safety.mapper
        # A map alone counts only while an image confirms it.
        is_confirmed = mapper.has_range_sensor or first.hidden or first.status != Status.BLIND
        if first.reason in NODE_FAULTS or mapper.find_fault(state.now) or not is_confirmed:
            points = FALLBACK_POINTS[:0] if first.status == Status.CLEAR else FALLBACK_POINTS
            self._publish_obstacles(
                header, (robot_pose and robot_pose.base_frame) or self._base_frame, points
            )
            return
        hazards = mapper.hazards
        cells = build_hidden_occupancy(hazards, state.evidence)
        points = select_obstacle_points(hazards, cells, self._safety.dynamics.required_distance_m)
        self._publish_obstacles(header, header.frame_id, transform_points(correction, points))
        origin = compose_poses(correction, np.append(hazards.window.origin, 0))
        publish_on_demand(
            self._grid_publisher, lambda: build_grid_message(cells, origin, RESOLUTION_M, header)
        )

    def _draw_overview(self, state: DisplayState) -> Array:
        signal = state.signal
        if not self._robot.has_geometry_source:
            return self._timeline.draw_frame(
                signal.grey, signal.change, signal.where, state.evidence[0].explanation
            )
        geometry = self._safety.update_geometry(None, state.now)
        return draw_robot_view(signal.grey, geometry, state.evidence, state.limit, change=signal.change)


class SiteDisplay(_Display):
    """Attaches each corner's frame to the map on /tf_static.

    With no `corner_pose`, it attaches them to the robot, as if that stood where the site file has the camera.
    """

    def __init__(self, node: StageNode) -> None:
        super().__init__(node)
        self._overviews = [SiteOverview(model) for model in node.sites]
        self._coverage_publisher = node.create_publisher(OccupancyGrid, "nlos/coverage", LATCHED)
        self._trail: deque[Array] = deque(maxlen=TRAIL_LENGTH)
        self._last_coverage: tuple[int, Array, float] | None = None  # corner index, mask and time
        setup = node.setup
        self._parent_frame = setup.map_frame if setup.corner_pose else self._base_frame
        self._corner_poses = [
            setup.get_corner_pose(index) if setup.corner_pose else np.append(-model.camera.position[:2], 0)
            for index, model in enumerate(node.sites)
        ]
        if tf_type := import_message_type(TF_TYPE):
            matrices = (
                build_pose(np.array([0, 0, yaw]), np.array([x, y, 0])) for x, y, yaw in self._corner_poses
            )
            transforms = [
                build_transform_message(0, self._parent_frame, node.get_corner_frame(index), matrix)
                for index, matrix in enumerate(matrices)
            ]
            node.create_publisher(tf_type, "/tf_static", LATCHED).publish(tf_type(transforms=transforms))

    def get_frame(self, evidence: Evidence) -> str:
        return self._node.get_corner_frame(evidence.corner_index)

    def publish_state(self, header: Header, state: DisplayState) -> None:
        first = state.evidence[0]
        model, tracks = (
            self._node.sites[first.corner_index],
            state.tracks if first.status == Status.OBJECT else (),
        )
        origin, resolution_m = model.coverage.origin[:2], model.coverage.origin[2]
        if self._cloud_publisher.get_subscription_count():
            self._publish_obstacles(
                header, self._parent_frame, self._collect_unsafe_points(state.evidence, tracks)
            )
        is_covered = model.coverage.get_covered_mask(first.signal.lighting, first.signal.sensitivity)
        if self._update_coverage(first.corner_index, is_covered):
            cells = np.where(is_covered, FREE, UNKNOWN)
            self._coverage_publisher.publish(build_grid_message(cells, origin, resolution_m, header))
        publish_on_demand(
            self._grid_publisher,
            lambda: build_grid_message(build_site_grid(model, first, tracks), origin, resolution_m, header),
        )
        if tracks:
            self._trail.append(tracks[0].state[:2].copy())
        else:
            self._trail.clear()
        site_state = SiteState(first.status, first.explanation, is_covered, tracks, state.label, self._trail)
        publish_on_demand(self._marker_publisher, lambda: build_site_markers(header, model, site_state))
        if self._overview_publisher.get_subscription_count():
            image = self._overviews[first.corner_index].draw_frame(
                site_state, first.signal.grey, first.signal.change
            )
            self._overview_publisher.publish(build_image_message(image, header))

    def _collect_unsafe_points(self, evidence: Sequence[Evidence], tracks: Sequence[Track]) -> Array:
        by_corner = {entry.corner_index: entry for entry in reversed(evidence)}
        points = [np.zeros((0, 2))]
        for index, model in enumerate(self._node.sites):
            # A fault that names no corner, such as a silent camera, applies to all of them.
            entry = by_corner.get(
                index, evidence[0] if len(evidence) == 1 and evidence[0].status == Status.BLIND else None
            )
            if entry and entry.status != Status.INACTIVE:
                grid = build_site_grid(model, entry, tracks if entry is evidence[0] else ())
                points.append(transform_points(self._corner_poses[index], find_unsafe_points(model, grid)))
        return np.vstack(points)

    def _update_coverage(self, corner_index: int, is_covered: Array) -> bool:
        """Returns whether it must be published."""
        now_s = time.monotonic()
        if self._last_coverage and self._last_coverage[0] == corner_index:
            _, previous, published_at_s = self._last_coverage
            may_grow = now_s - published_at_s > COVERAGE_GROWTH_DELAY_S or not previous.any()
            if not np.count_nonzero(is_covered != previous if may_grow else is_covered < previous):
                return False
        self._last_coverage = corner_index, is_covered, now_s
        return True
