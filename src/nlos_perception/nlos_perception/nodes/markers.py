"""RViz markers for a site, and for the occluded regions around a driving robot."""

from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence
from nlos_perception.geometry.planar import transform_points
from nlos_perception.tracking.locator import MAX_COUNT
from nlos_perception.trained.model import Model
from nlos_perception.visualization.overview import SiteState, get_wall_segments
from nlos_perception.visualization.palette import STATUS_COLORS, WALL, Color

NO_POINTS = np.zeros((0, 2))


def build_site_markers(header: Header, model: Model, state: SiteState) -> MarkerArray:
    site, color = model.site, STATUS_COLORS[state.status]
    line_m, cell_m = 0.015 * site.corner.width, float(model.coverage.origin[2])
    covered_points = model.coverage.centres[state.covered_mask]
    trail = np.array(state.trail) if len(state.trail) > 1 else NO_POINTS
    markers = [
        _build_marker(
            header, "walls", Marker.LINE_LIST, get_wall_segments(model).reshape(-1, 2), (line_m,), WALL
        ),
        _build_marker(
            header, "covered", Marker.CUBE_LIST, covered_points, (cell_m, cell_m, line_m / 4), color, 0.25
        ),
        _build_marker(header, "trail", Marker.LINE_STRIP, trail, (line_m / 2,), color),
    ]
    size = (
        site.objects[state.class_label].size
        if state.class_label in site.objects
        else (site.corner.width / 5,) * 3
    )
    for index in range(MAX_COUNT):
        track = state.tracks[index] if index < len(state.tracks) else None
        outline = track.compute_ellipse() if track else NO_POINTS
        ellipse = _build_marker(header, "ellipse", Marker.LINE_STRIP, outline, (line_m,), color)
        body = _build_marker(header, "object", Marker.CYLINDER, NO_POINTS, size, color, 0.8)
        if track:
            body.action = Marker.ADD
            body.pose.position = Point(x=float(track.state[0]), y=float(track.state[1]), z=size[2] / 2)
        ellipse.id = body.id = index
        markers += [ellipse, body]
    height_m = site.corner.width / 8
    # RViz uses scale.x as the width of a space, or a metre if it is 0.
    caption = _build_marker(
        header, "status", Marker.TEXT_VIEW_FACING, NO_POINTS, (height_m / 3, height_m, height_m), color
    )
    caption.action, caption.text = Marker.ADD, state.caption
    caption.pose.position.z = site.corner.ceiling_height
    return MarkerArray(markers=[*markers, caption])


def build_region_markers(header: Header, evidence: Sequence[Evidence], correction: Array) -> MarkerArray:
    """`correction` is the odometry frame's planar pose in the frame of `header`."""
    regions = [(entry.hidden, entry.status) for entry in evidence if entry.hidden]
    edges = [(region.spot.edge, status) for region, status in regions]
    tracks = [(region.track.state[:2], status) for region, status in regions if region.track]
    markers = []
    for name, spheres, diameter_m in ("edges", edges, 0.25), ("object", tracks, 0.5):
        points = transform_points(correction, np.reshape([point for point, _ in spheres], (-1, 2)))
        marker = _build_marker(header, name, Marker.SPHERE_LIST, points, (diameter_m,) * 3, WALL)
        marker.colors = [_build_color(STATUS_COLORS[status]) for _, status in spheres]
        marker.pose.position.z = diameter_m / 2
        markers.append(marker)
    return MarkerArray(markers=markers)


def _build_marker(
    header: Header,
    name: str,
    shape: int,
    points: Array,
    scale: Sequence[float],
    color: Color,
    alpha: float = 1.0,
) -> Marker:
    marker = Marker(header=header, ns=name, type=shape, frame_locked=True, color=_build_color(color, alpha))
    marker.action = Marker.ADD if len(points) else Marker.DELETE
    marker.scale = Vector3(**dict(zip("xyz", map(float, scale), strict=False)))
    marker.points = [Point(x=x, y=y) for x, y in points.tolist()]
    return marker


def _build_color(color: Color, alpha: float = 1.0) -> ColorRGBA:
    return ColorRGBA(r=color[0] / 255, g=color[1] / 255, b=color[2] / 255, a=alpha)
