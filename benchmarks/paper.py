"""The fast renderer against Cycles, and the speed of a plain implementation of the flash paper.

`python benchmarks/paper.py` compares the two renderers, placement by placement: on the example
sites, and on the office rebuilt as other kinds of junction.
"""

import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import Camera, load_site
from nlos_perception.inputs.recording import Recording
from nlos_perception.registration.floor import PATCH_SIZE, build_floor_grid, normalize_patch
from nlos_training.render.agreement import RendererComparison, compare_renderers
from nlos_training.render.interior import FLASHLIGHT, LAMPS
from nlos_training.render.placement import clamp_to_walls, sample_object
from nlos_training.render.scene import sample_scene
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.training.paper_networks import build_identification_network, build_localization_network

SITES = Path(__file__).parents[1] / "config/sites"
# Each site's main light, and the samples that make Cycles' noise small under it.
CASES = {"hallway": (FLASHLIGHT, 768), "office": (LAMPS, 256)}
# The middle of the paper's materials: Blender's specular 0.68 and roughness 0.5.
GLOSS, ROUGHNESS = 1.36, 0.25
JUNCTIONS = {
    "tee": {"shape": "tee"},
    "crossing": {"shape": "crossing"},
    "doorway": {"shape": "doorway", "hidden_width": 1, "hidden_length": 4, "room": {"before": 1, "after": 2}},
    "bend of 55°": {"angle": 55},
    "branch of 125°": {"shape": "branch", "angle": 125},
}


def compare_site(
    name: str, count: int, gloss: float = 0.0, effort: float = 1.0, **corner_values: object
) -> RendererComparison:
    """Render a random scene under the site's main light, with hidden objects at random in the search area."""
    site, camera = load_site(SITES / f"{name}.yaml")
    if corner_values:
        corner = Corner(**(site.corner.model_dump() | corner_values))
        lamps = [*(leg.to_site(np.array(site.lamps[0])) for leg in corner.legs), *site.lamps[1:]]
        site = site.model_copy(update={"corner": corner, "lamps": lamps})
    (light, samples), rng = CASES[name], np.random.default_rng(0)
    scene = sample_scene(site, camera, rng)
    scene = replace(
        scene, gloss=np.full_like(scene.gloss, gloss), roughness=np.full_like(scene.gloss, ROUGHNESS)
    )
    scene = replace(scene, lamps=scene.lamps[:0]) if light == FLASHLIGHT else replace(scene, spot=None)
    areas, placements = site.search_areas, []
    while (index := len(placements)) < count:
        placement = sample_object(site, index % len(site.objects), rng)
        placement = replace(
            placement,
            xy=areas[index % len(areas)].interpolate_points(rng.random(2)),
            yaw=rng.uniform(0, 2 * np.pi),
        )
        placement = clamp_to_walls(placement, scene.corner)
        # The fast renderer omits any part of the object that the camera sees directly.
        if not scene.plan.has_line_of_sight(
            scene.eye,
            placement.transform_points(load_unit_mesh(placement.shape, None, placement.pose).vertices),
        ).any():
            placements.append(placement)
    return compare_renderers(
        scene, placements, build_cells(site.corner, camera), camera, round(samples * effort)
    )


def build_speed_row(name: str, comparison: RendererComparison) -> dict[str, object]:
    cycles_times_s = [
        comparison.estimate_cycles_time(index, np.ones(2)) for index in range(len(comparison.fast_change))
    ]
    return {
        "case": f"One placement in the {name}, against Cycles at 5% noise in each cell",
        "ours": comparison.fast_time_s,
        "alternative": float(np.median(cycles_times_s)),
        "unit": "CPU s",
    }


def run(work_directory: Path) -> list[dict[str, object]]:
    return [build_speed_row(name, compare_site(name, 5, effort=0.7)) for name in CASES]


def paper_detect(bag: Path, site_file: Path) -> float:
    """Return the frame rate of the paper's steps, implemented plainly. Untrained weights are just as fast."""
    site, camera = load_site(site_file)
    intrinsics = camera.intrinsics
    ideal = Camera(intrinsics.model_copy(update={"model": "plumb_bob", "coefficients": ()}), camera.pose)
    undistort = intrinsics.project(
        ideal.intrinsics.unproject(np.mgrid[: intrinsics.width, : intrinsics.height].T)
    ).astype(np.float32)
    unit_square = np.float32([(0, 0), (PATCH_SIZE, 0), (PATCH_SIZE, PATCH_SIZE), (0, PATCH_SIZE)])
    outline = ideal.project(build_floor_grid(site.corner, 1).corners[0]).astype(np.float32)
    homography = cv2.getPerspectiveTransform(outline, unit_square)
    networks = build_localization_network().eval(), build_identification_network(len(site.objects)).eval()
    background, frame_count, start_time = None, 0, time.perf_counter()
    with torch.no_grad():
        for frame in Recording(bag):
            image = cv2.remap(frame.image.to_linear(), undistort, None, cv2.INTER_LINEAR)
            patch = cv2.warpPerspective(image, homography, (PATCH_SIZE, PATCH_SIZE))
            background = patch if background is None else background
            for network in networks:
                network(torch.from_numpy(normalize_patch(patch - background))[None])
            frame_count += 1
    return frame_count / (time.perf_counter() - start_time)


def main() -> None:
    cases = [(name, "office", 0.0, corner_values) for name, corner_values in JUNCTIONS.items()]
    cases += [(name, name, gloss, {}) for gloss in (0.0, GLOSS) for name in reversed(CASES)]
    for title, name, gloss, corner_values in cases:
        comparison = compare_site(name, 3, gloss, 0.5, **corner_values)
        empty = np.median(comparison.fast_empty.sum(1) / comparison.cycles_empty.sum(1))
        print(
            f"{title}, gloss {gloss}: the empty scene is {empty:.3f} of Cycles'.",
            build_speed_row(name, comparison),
        )
        for index in range(3):
            print(" ", comparison.measure_discrepancy(index, np.ones(2)), flush=True)


if __name__ == "__main__":
    main()
