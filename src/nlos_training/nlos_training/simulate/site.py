"""A simulated recording of a site, with its truth."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import UNKNOWN, Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import build_pose
from nlos_training.evaluation.detections import escape_formula
from nlos_training.render.disturbances import Disturbances, apply_disturbances
from nlos_training.render.fixed_camera import FixedCamera
from nlos_training.render.placement import Placement, clamp_to_walls, sample_object
from nlos_training.render.scene import sample_scene
from nlos_training.simulate.bag import (
    IMAGE_TOPIC,
    INFO_TOPIC,
    SITE_FRAME_RATE_HZ,
    START_STAMP,
    open_simulated_bag,
)

# Frame counts: the empty start, the pause after each object, and the unscored frames after each change.
LEAD_IN_FRAMES, PAUSE_FRAMES, SETTLING_FRAMES = 36, 15, 3
MEDIAN_INTENSITY, FLICKER_STD = 0.3, 0.004


def compute_figure_eight(site: Site, phase: float, leg: int = 0) -> Array:
    return site.search_areas[leg].interpolate_points(0.5 + 0.4 * np.sin(2 * np.pi * phase * np.array([2, 1])))


def simulate_site(
    site: Site,
    camera: Camera,
    directory: Path,
    duration_s: float,
    flashlight_fraction: float,
    shake_deg: float,
    seed: int,
    disturbances: Sequence[str] = (),
    object_count: int = 1,
    use_unknown: bool = False,
) -> None:
    """Each class moves along a figure eight in each hidden leg for `duration_s`.

    The rendered scene deviates from the site file as a real one would.
    """
    # This seed sequence is disjoint from those of training, so no model has seen the scene.
    rng = np.random.default_rng([seed, 0, 0, 1])
    fixed_camera = FixedCamera(sample_scene(site, camera, rng), rng)
    fractions = np.array([flashlight_fraction, 1 - flashlight_fraction]) * fixed_camera.empty.any((0, 1))
    strengths = MEDIAN_INTENSITY * (fractions / fractions.sum() if fractions.any() else np.ones(2))
    lap_frames = max(round(duration_s * SITE_FRAME_RATE_HZ), 1)
    frames = list(_generate_placements(site, fixed_camera, lap_frames, object_count, use_unknown, rng))
    active = Disturbances(site, fixed_camera, strengths, rng, duration_s).build_all(disturbances)
    with open_simulated_bag(directory) as (writer, truth_writer):
        for index, (placements, is_scored) in enumerate(tqdm(frames, "simulating", mininterval=1)):
            stamp, pose = START_STAMP + index * 10**9 // SITE_FRAME_RATE_HZ, None
            if shake_deg:
                vibration = build_pose(np.radians(rng.normal(0, shake_deg, 3)), np.zeros(3))
                pose = fixed_camera.scene.camera.pose @ vibration
            light = fixed_camera.render_light(placements)
            image = fixed_camera.render_image(light, strengths * rng.normal(1, FLICKER_STD, 2), pose)
            pixels = apply_disturbances(fixed_camera, image, active, index / SITE_FRAME_RATE_HZ)
            writer.write_camera_info(INFO_TOPIC, stamp, camera.intrinsics)
            writer.write_image(IMAGE_TOPIC, stamp, pixels)
            row = {"frame": index, "scored": int(is_scored), "count": len(placements)}
            truth_writer.writerow(row | _describe_nearest_object(site, camera, placements))


def _generate_placements(
    site: Site,
    fixed_camera: FixedCamera,
    lap_frames: int,
    object_count: int,
    use_unknown: bool,
    rng: np.random.Generator,
) -> Iterator[tuple[list[Placement], bool]]:
    """For each frame, the hidden objects and whether the frame is scored."""
    yield from (([], frame >= SITE_FRAME_RATE_HZ) for frame in range(LEAD_IN_FRAMES))
    for label, leg in product(range(len(site.objects)), range(len(site.corner.legs))):
        objects = [
            sample_object(site, len(site.objects) if use_unknown else label, rng) for _ in range(object_count)
        ]
        for frame in range(lap_frames):
            placements = []
            for index, placement in enumerate(objects):
                xy = compute_figure_eight(site, frame / lap_frames + index / (object_count + 1), leg)
                moved = replace(placement, xy=xy, yaw=site.corner.legs[leg].yaw)
                placements.append(clamp_to_walls(moved, fixed_camera.scene.corner))
            yield placements, frame >= SETTLING_FRAMES
        yield from (([], frame >= SETTLING_FRAMES) for frame in range(PAUSE_FRAMES))


def _describe_nearest_object(
    site: Site, camera: Camera, placements: Sequence[Placement]
) -> dict[str, object]:
    if not placements:
        return {"status": "clear"}
    nearest = min(placements, key=lambda placement: float(site.corner.compute_hidden_depth(placement.xy)))
    return {
        "status": "object",
        "x": f"{nearest.xy[0]:.4f}",
        "y": f"{nearest.xy[1]:.4f}",
        "class": escape_formula([*site.classes, UNKNOWN][nearest.label]),
        "distance": f"{math.dist(nearest.xy, camera.position[:2]):.3f}",
    }
