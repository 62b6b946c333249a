"""Simulated frames of a site, and a harness that feeds them to a detector."""

from dataclasses import replace

import numpy as np

from nlos_perception.geometry.camera import Camera, load_site
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame
from nlos_training.render.fixed_camera import FixedCamera
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.scene import build_nominal_scene

START_STAMP = 1_700_000_000 * 10**9
FRAME_PERIOD_NS = 10**9 // 30


class SimulatedCamera:
    def __init__(self, site_file, strengths, size=(640, 480)):
        """`strengths` are those of the flashlight and the lamps."""
        self.site, camera = load_site(site_file)
        self.camera = Camera(camera.intrinsics.resize_to(*size), camera.pose)
        self.rng, self.strengths = np.random.default_rng(0), np.array(strengths)
        self.fixed_camera = FixedCamera(build_nominal_scene(self.site, self.camera), self.rng)

    def reset_noise(self):
        """Make the noise independent of the tests that ran before."""
        self.rng.bit_generator.state = np.random.default_rng(0).bit_generator.state

    def place_object(self, name, xy, **changes):
        return replace(build_nominal_placement(self.site, self.site.classes.index(name), xy), **changes)

    def capture_image(self, *objects, gain=1.0, pose=None):
        strengths = self.strengths * self.rng.normal(1, 0.003, 2) * gain
        return self.fixed_camera.capture_frame(self.fixed_camera.render_light(objects), strengths, pose)

    def get_pose(self, degrees=(0, 0, 0), shift=(0, 0, 0)):
        """Return the camera's pose, rotated about its own axes and translated along the site's."""
        rotation = build_pose(np.radians(degrees), np.zeros(3))
        return build_pose(np.zeros(3), shift) @ self.camera.pose @ rotation


class DetectorHarness:
    """Feeds a detector at 30 frames per second."""

    def __init__(self, camera, detector):
        self.camera, self.detector = camera, detector
        self.stamp = START_STAMP
        self._decoder = Decoder()

    def process_image(self, pixels, prior_pose=None):
        self.stamp += FRAME_PERIOD_NS
        return self.detector.process_frame(Frame(self.stamp, self._decoder.from_array(pixels), prior_pose))

    def process_frames(self, count, *objects, **options):
        return [self.process_image(self.camera.capture_image(*objects, **options)) for _ in range(count)]

    def acquire_background(self, **options):
        assert get_statuses(self.process_frames(36, **options)[-4:]) == {"clear"}
        return self


def get_statuses(detections):
    return {str(detection.status) for detection in detections}


def get_position_error(detection, placement):
    return np.linalg.norm(detection.track.state[:2] - placement.xy)
