"""For a driving robot: the frame, its amplified change, the surroundings, the status and the speed limit."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M, SceneGeometry
from nlos_perception.geometry.planar import transform_points
from nlos_perception.inputs.maps import FREE, OCCUPIED
from nlos_perception.visualization.overview import BAR_HEIGHT, PANEL_SIZE
from nlos_perception.visualization.palette import (
    BACKGROUND,
    STATUS_COLORS,
    SUBPIXEL_BITS,
    UNIT_SQUARE,
    WALL,
    create_canvas,
    draw_change_image,
    draw_text,
    to_display_image,
    to_fixed_point,
)

PIXELS_PER_M = 26
# The top view is centred this far ahead of the robot.
LOOKAHEAD_M = 2.0
# The change of log intensity that is drawn at full color.
FULL_SCALE = 0.01
FLOOR_COLOR, ROBOT_COLOR, PERSON_COLOR = (58, 62, 70), (90, 160, 255), (255, 255, 255)
HIDDEN_COLOR, MOTIONLESS_COLOR, TRACK_COLOR = (140, 120, 58), (60, 135, 88), STATUS_COLORS[Status.OBJECT]
LEGEND = {"hidden": HIDDEN_COLOR, "no motion": MOTIONLESS_COLOR, "track": TRACK_COLOR}
ROBOT_OUTLINE = np.array([(0.35, 0), (-0.28, 0.21), (-0.28, -0.21)])


def draw_robot_view(
    image: Array | None,
    geometry: SceneGeometry | None,
    evidence: Sequence[Evidence],
    limit: float,
    people: Array | None = None,
    change: Array | None = None,
) -> Array:
    """8-bit RGB. `image` is linear, and `people` has true positions in the odometry frame, if known."""
    first, width = evidence[0], PANEL_SIZE[0]
    top = create_canvas(3 * width, BAR_HEIGHT, STATUS_COLORS[first.status])
    draw_text(top, ": ".join(filter(None, [first.status, first.reason.keyword])), 8, BACKGROUND)
    draw_text(top, f"speed limit {limit:.1f} m/s", 2 * width + 8, BACKGROUND)
    panels = [
        to_display_image(image, PANEL_SIZE),
        draw_change_image(first.signal.change if change is None else change, FULL_SCALE, PANEL_SIZE),
        _draw_top_view(geometry, evidence, people) if geometry else create_canvas(*PANEL_SIZE),
    ]
    bottom = create_canvas(3 * width, BAR_HEIGHT)
    draw_text(bottom, "camera", 8, WALL, 0.45)
    draw_text(bottom, f"change: blue darker, orange brighter, up to {FULL_SCALE:.0%}", width + 4, WALL, 0.4)
    x = 2 * width + 8
    for name, color in (LEGEND if people is None else LEGEND | {"person": PERSON_COLOR}).items():
        cv2.rectangle(bottom, (x, 8), (x + 10, 18), color, -1)
        draw_text(bottom, name, x + 14, WALL, 0.4)
        x += cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 1)[0][0] + 26
    return np.vstack([top, np.hstack(panels), bottom])


def project_to_top_view(robot_pose: Array, points: Array) -> Array:
    """From the odometry frame to pixels of the third panel."""
    center = transform_points(robot_pose, np.array([LOOKAHEAD_M, 0]))
    return np.asarray((points - center) * (PIXELS_PER_M, -PIXELS_PER_M) + np.divide(PANEL_SIZE, 2))


def _draw_top_view(geometry: SceneGeometry, evidence: Sequence[Evidence], people: Array | None) -> Array:
    to_pixels = partial(project_to_top_view, geometry.robot_pose)

    def fill_cells(points: Array, color: tuple[int, int, int]) -> None:
        for corners in to_fixed_point(to_pixels(points[:, None] + REGION_CELL_SIZE_M * UNIT_SQUARE)):
            cv2.fillConvexPoly(image, corners, color, shift=SUBPIXEL_BITS)

    def draw_disc(point: Array, radius_m: float, color: tuple[int, int, int], thickness: int) -> None:
        radius = round(radius_m * PIXELS_PER_M * 2**SUBPIXEL_BITS)
        cv2.circle(
            image,
            to_fixed_point(to_pixels(point)).tolist(),
            radius,
            color,
            thickness,
            cv2.LINE_AA,
            SUBPIXEL_BITS,
        )

    scale, offset = (
        PIXELS_PER_M * geometry.resolution_m,
        to_pixels(geometry.origin + geometry.resolution_m / 2),
    )
    transform = np.array([[scale, 0, offset[0]], [0, -scale, offset[1]]])
    is_free, is_occupied = (
        cv2.warpAffine(255 * (geometry.occupancy == value).view(np.uint8), transform, PANEL_SIZE) > 127
        for value in (FREE, OCCUPIED)
    )
    image = create_canvas(*PANEL_SIZE)
    image[is_free] = FLOOR_COLOR
    for region in geometry.regions:
        fill_cells(region.points, HIDDEN_COLOR)
    occupancies = [entry.hidden for entry in evidence if entry.hidden]
    for occupancy in occupancies:
        fill_cells(occupancy.spot.points[occupancy.is_motionless], MOTIONLESS_COLOR)
    image[is_occupied] = WALL
    for track in (occupancy.track for occupancy in occupancies if occupancy.track):
        draw_disc(track.state[:2], 0.4, TRACK_COLOR, -1)
    for position in () if people is None else people:
        draw_disc(position, 0.2, PERSON_COLOR, -1)
    outline = to_fixed_point(to_pixels(transform_points(geometry.robot_pose, ROBOT_OUTLINE)))
    cv2.fillConvexPoly(image, outline, ROBOT_COLOR, cv2.LINE_AA, SUBPIXEL_BITS)
    cv2.line(image, (10, PANEL_SIZE[1] - 12), (10 + 2 * PIXELS_PER_M, PANEL_SIZE[1] - 12), PERSON_COLOR, 2)
    draw_text(image, "2 m", 18 + 2 * PIXELS_PER_M, PERSON_COLOR, 0.45)
    return image
