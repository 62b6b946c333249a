"""Renders training batches from a user's .blend file, modelled in the frame of the site file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import invert_pose
from nlos_training.render.batches import OBJECTS_PER_SCENE, POSITIONS_PER_OBJECT
from nlos_training.render.cycles import Json, Rendering, render_cells, run_worker
from nlos_training.render.interior import FLASHLIGHT, LAMPS
from nlos_training.render.placement import Placement, build_nominal_placement, sample_placement
from nlos_training.render.scene import sample_camera

LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
# Maximum difference between the scene's camera and the site's: in corridor widths, and in degrees.
MAX_CAMERA_TRANSLATION, MAX_CAMERA_ROTATION_DEGREES = 0.1, 3.0


@dataclass(frozen=True)
class BlendScene:
    """The file has a camera named `camera_name`, and an object named after each of the site's `objects`."""

    path: Path
    camera_name: str
    site: Site
    camera: Camera

    def validate_contents(self) -> None:
        """Raise an error that names a missing camera or object, or a camera that is not the site's."""
        _, contents = run_worker({"scene_path": str(self.path), "inspect": True})
        cameras, object_names = contents["cameras"], contents["objects"]
        if self.camera_name not in cameras:
            raise NlosError(
                f"{self.path} has no camera named `{self.camera_name}`; "
                f"pass one of its cameras as --camera: {', '.join(cameras) or 'it has none'}"
            )
        if missing := [f"`{name}`" for name in self.site.classes if name not in object_names]:
            raise NlosError(
                f"{self.path} has no object named {' or '.join(missing)}, which the site's `objects` list; "
                f"it has {', '.join(object_names[:20]) or 'none'}"
            )
        offset = invert_pose(self.camera.pose) @ np.array(cameras[self.camera_name])
        translation_m = np.linalg.norm(offset[:3, 3])
        rotation_degrees = np.degrees(np.arccos(np.clip((offset[:3, :3].trace() - 1) / 2, -1, 1)))
        max_translation_m = MAX_CAMERA_TRANSLATION * self.site.corner.width
        if translation_m > max_translation_m or rotation_degrees > MAX_CAMERA_ROTATION_DEGREES:
            raise NlosError(
                f"{self.path}: the camera `{self.camera_name}` is {translation_m:.2f} m and "
                f"{rotation_degrees:.1f}° from the site's (at most {max_translation_m:.2f} m and "
                f"{MAX_CAMERA_ROTATION_DEGREES}°); "
                "model the scene in the site's frame, as `nlos render --blend` writes it"
            )

    def render_batch(
        self, cells: Cells, samples: int, seed: int, index: int
    ) -> tuple[list[Placement], Rendering]:
        """Render batch `index`, in which only the placements and the camera's calibration error vary."""
        site, rng = self.site, np.random.default_rng([seed, index])
        labels = (index * OBJECTS_PER_SCENE + np.arange(OBJECTS_PER_SCENE)) % len(site.objects)
        placements = [
            sample_placement(build_nominal_placement(site, label, np.zeros(2)), site, site.corner, rng)
            for label in labels.repeat(POSITIONS_PER_OBJECT).tolist()
        ]
        job: Json = {
            "scene_path": str(self.path),
            "camera_name": self.camera_name,
            "camera_offset": invert_pose(self.camera.pose) @ sample_camera(site, self.camera, rng).pose,
            "object_names": site.classes,
            "placements": [{"name": site.classes[p.label], "xy": p.xy, "yaw": p.yaw} for p in placements],
            "samples": samples,
            "seed": int(rng.integers(2**31)),
        }
        rgb = render_cells(job, cells, self.camera)
        # The file's lights cannot be mixed afterwards, so all of them are stored as one kind.
        to_lights = np.zeros((3, 2), np.float32)
        to_lights[:, FLASHLIGHT if site.flashlight and not site.lamps else LAMPS] = LUMINANCE_WEIGHTS
        return placements, Rendering(rgb.empty @ to_lights, rgb.change @ to_lights, rgb.report)
