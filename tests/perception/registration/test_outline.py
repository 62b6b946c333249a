"""Validation of a site against an image: small errors pass, and large ones are diagnosed."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from corridor import CORNER, FLOOR_POINTS, INTRINSICS, build_true_camera, render_corridor
from filming import DetectorHarness, get_statuses
from nlos_perception.corner.detector import Detector
from nlos_perception.errors import NlosError
from nlos_perception.geometry.camera import Camera, load_site, solve_camera_pose
from nlos_perception.inputs.images import CameraImage
from nlos_perception.registration.outline import diagnose_site_mismatch
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics
from nlos_perception.trained.model import Model

PIXELS = build_true_camera().project(np.c_[FLOOR_POINTS, np.zeros(4)])


def diagnose_image(intensity, floor_points=FLOOR_POINTS, pixels=PIXELS, **widths):
    noisy = np.float32(intensity + np.random.default_rng(0).normal(0, 0.003, intensity.shape))
    camera = Camera(
        compute_working_intrinsics(INTRINSICS), solve_camera_pose(INTRINSICS, pixels, floor_points).pose
    )
    return diagnose_site_mismatch(
        WorkingImage(CameraImage(noisy), INTRINSICS), CORNER.model_copy(update=widths), camera
    )


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.1]), st.sampled_from([0.1, 0.45]))
def test_small_measurement_and_pixel_errors_pass(seed, skirting, floor):
    rng = np.random.default_rng(seed)
    hidden, approach = 2 * rng.uniform(0.97, 1.03, 2)
    floor_points, pixels = FLOOR_POINTS * rng.uniform(0.97, 1.03, (4, 2)), PIXELS + rng.normal(0, 1, (4, 2))
    assert not diagnose_image(
        render_corridor(skirting, floor), floor_points, pixels, hidden_width=hidden, approach_width=approach
    )


@pytest.mark.parametrize("error", [-1, 1])
def test_a_wrong_measurement_is_diagnosed(error):
    for key in ("hidden_width", "approach_width"):
        assert key in diagnose_image(render_corridor(), **{key: 2 + error})
    for shift in (0.2, 0), (0, 0.2), (0.14, 0.14), (0.14, -0.14):
        assert "floor points" in diagnose_image(render_corridor(), FLOOR_POINTS + error * np.array(shift))


def test_a_wrong_view_is_diagnosed():
    intensity = render_corridor()
    assert "upside down" in diagnose_image(intensity[::-1, ::-1])
    assert "left to right" in diagnose_image(intensity[:, ::-1])
    assert "top to bottom" in diagnose_image(intensity[::-1])
    assert "edges are not" in diagnose_image(cv2.GaussianBlur(intensity, (0, 0), 15))
    assert "edges are not" in diagnose_image(0 * intensity + 0.2)


@pytest.mark.parametrize(
    "pose", [np.eye(4), np.full((4, 4), np.nan), build_true_camera().pose * [-1, 1, -1, 1]]
)
def test_a_pose_that_cannot_show_the_corner_is_a_mismatch(pose):
    image = WorkingImage(CameraImage(np.float32(render_corridor())), INTRINSICS)
    assert "edges are not" in diagnose_site_mismatch(
        image, CORNER, Camera(compute_working_intrinsics(INTRINSICS), pose)
    )


def test_a_detector_takes_no_reference_of_a_wrong_view(hallway, model):
    harness = DetectorHarness(hallway, Detector(Model.load(model)))
    detections = [harness.process_image(hallway.capture_image()[:, ::-1].copy()) for _ in range(36)]
    assert get_statuses(detections) == {"blind"}


@pytest.mark.parametrize("object_names", [["person", "trolley"], ["trolley"]])
def test_lengths_in_feet_are_refused_but_a_large_hall_is_not(site_file, tmp_path, object_names):
    def convert_to_feet(value):
        return [convert_to_feet(item) for item in value] if isinstance(value, list) else value / 0.3048

    shutil.copy(site_file.with_name("camera.yaml"), tmp_path)
    site = YAML(typ="safe").load(site_file.with_name("office.yaml"))
    people = {"person": dict(site["objects"]["person"])}
    site |= {
        "flashlight": None,
        "lamps": None,
        "objects": {name: site["objects"][name] for name in object_names},
    }
    for section, keys in [
        (site["corner"], ["approach_width", "hidden_width", "hidden_length", "ceiling_height"]),
        (site["search_area"], ["x", "y"]),
        *((point, ["floor"]) for point in site["camera"]["floor_points"]),
        *((site_object, ["size"]) for site_object in site["objects"].values()),
    ]:
        section |= {key: convert_to_feet(section[key]) for key in keys}
    YAML().dump(site, path := tmp_path / "site.yaml")
    with pytest.raises(NlosError, match="in feet"):
        load_site(path)
    YAML().dump(site | {"objects": site["objects"] | people}, path)
    assert load_site(path)[0].corner.ceiling_height > 8
