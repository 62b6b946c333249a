"""Small maps as SLAM writes them, and cameras in them."""

import cv2
import numpy as np

from nlos_perception.geometry.poses import build_pose

YAML = "image: map.pgm\nresolution: 0.05\norigin: [-10, -10, 0]\nnegate: 0\n"
YAML += "occupied_thresh: 0.65\nfree_thresh: 0.196\n"
# Rooms as x0, x1, y0, y1. The approach runs along x between y = -2 and 0, and meets the others at x = 0.
APPROACH, ONWARD, LEFT, RIGHT = (-8, 2, -2, 0), (0, 6, -2, 0), (0, 2, -1, 5), (0, 2, -7, -1)
JUNCTIONS = {
    "bend": [APPROACH, LEFT],
    "tee": [APPROACH, LEFT, RIGHT],
    "branch": [APPROACH, ONWARD, RIGHT],
    "cross": [APPROACH, ONWARD, LEFT, RIGHT],
    "door": [APPROACH, ONWARD, (0, 1, -1, 1), (-2, 3, 0.2, 5)],
}
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
MOUNT = build_pose([0, 0.25, 0], [0, 0, 1]) @ OPTICAL


def build_planar_pose(x, y, yaw=0.0):
    return build_pose([0, 0, yaw], [x, y, 0])


def draw_map(rooms, yaw=0.0, seed=None):
    """Return the image of a map, rotated by `yaw`. A `seed` adds noise to the walls, and specks."""
    x, y = (
        ((np.indices((400, 400)).T + 0.5) * 0.05 - 10)
        .dot(build_planar_pose(0, 0, yaw)[:2, :2])
        .transpose(2, 0, 1)
    )
    signed_distance = np.min([np.max([x0 - x, x - x1, y0 - y, y - y1], 0) for x0, x1, y0, y1 in rooms], 0)
    if seed is not None:
        rng = np.random.default_rng(seed)
        signed_distance += rng.normal(0, 0.012, x.shape)
        signed_distance[(signed_distance < -0.3) & (rng.random(x.shape) < 1e-3)] = 0
    return np.select([signed_distance < -0.025, signed_distance < 0.05], [254, 0], 205).astype(np.uint8)[::-1]


def write_map(directory, image, text=YAML, name="map.pgm"):
    cv2.imwrite(str(directory / name), image)
    (directory / "map.yaml").write_text(text.replace("map.pgm", name))
    return directory / "map.yaml"
