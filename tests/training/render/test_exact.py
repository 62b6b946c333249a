"""The fast renderer against closed-form solutions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlos_perception.floor_plan.surfaces import FLOOR
from nlos_perception.geometry.camera import load_site
from nlos_training.render.batches import sample_batch_scene
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import FLASHLIGHT, LAMPS
from nlos_training.render.occlusion import solve_perturbation
from nlos_training.render.patches import build_patches
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.scene import build_nominal_scene
from nlos_training.render.view import SurfaceSamples


@pytest.fixture(scope="module")
def office(site_file):
    return load_site(site_file.with_name("office.yaml"))


def build_samples(surface, *points):
    return SurfaceSamples(np.array(points, float), np.full(len(points), surface), np.full(len(points), 0.01))


def build_floor_only_scene(office):
    scene = build_nominal_scene(*office)
    return replace(scene, reflectance=0.5 * (np.arange(8) == FLOOR), lamps=np.array([[1, -2.8, 0.6, 0.4, 1]]))


def compute_corner_form_factor(a, b, distance):
    """From a point to a parallel a × b rectangle, one of whose corners lies on the point's normal."""
    x, y = np.hypot(a, distance), np.hypot(b, distance)
    return (a / x * np.arctan(b / x) + b / y * np.arctan(a / y)) / (2 * np.pi)


def test_floor_under_a_lamp(office):
    empty = Renderer(build_floor_only_scene(office), build_samples(FLOOR, (1, -2.8, 0))).empty_radiance
    assert empty[0, LAMPS] == pytest.approx(0.5 * 4 * compute_corner_form_factor(0.3, 0.2, 2.6), rel=0.005)


def test_the_corner_occludes_half_a_lamp_on_the_line_to_its_centre(office):
    scene, point = build_floor_only_scene(office), np.array([-0.4, 1.12, 0])
    ray = np.array([1, -2.8, 2.6]) - point
    unoccluded = 0.5 * 0.24 * ray[2] ** 2 / (np.pi * (ray @ ray) ** 2)
    assert Renderer(scene, build_samples(FLOOR, point)).empty_radiance[0, LAMPS] == pytest.approx(
        unoccluded / 2, rel=0.05
    )


def test_the_spot_follows_the_inverse_square(office):
    scene = replace(build_nominal_scene(*office), reflectance=0.5 * (np.arange(8) == 1))
    ray = np.subtract(office[0].flashlight.aim, office[0].flashlight.position)
    empty = Renderer(scene, build_samples(1, office[0].flashlight.aim)).empty_radiance
    assert empty[0, FLASHLIGHT] == pytest.approx(0.5 / np.pi * ray[0] / np.linalg.norm(ray) ** 3, rel=1e-4)


@pytest.mark.parametrize("reflectance", [0.3, 0.8])
def test_a_closed_room_conserves_energy_over_all_bounces(office, reflectance):
    scene = replace(build_nominal_scene(*office), reflectance=np.full(8, reflectance))
    patches, surface, _ = build_patches(scene.plan, scene.grid(10 / 6))
    areas = patches.lengths.prod(1)
    view = SurfaceSamples(patches.centre, surface, np.sqrt(areas))
    reflected = areas @ Renderer(scene, view).empty_radiance[:, LAMPS]
    emitted = scene.lamps[:, 2:].prod(1).sum()
    assert reflected == pytest.approx(emitted * reflectance / (1 - reflectance), rel=0.04)


def test_an_object_between_lamp_and_floor_blocks_all_light(office):
    renderer = Renderer(build_floor_only_scene(office), build_samples(FLOOR, (1, -0.8, 0), (1, -4.5, 0)))
    slab = replace(
        build_nominal_placement(office[0], 1, (1, -1.8)),
        size=np.array([1.2, 0.3, 2.2]),
        reflectance=np.zeros(3),
    )
    relative = renderer.render_changes([slab])[0, :, LAMPS] / renderer.empty_radiance[:, LAMPS]
    assert relative == pytest.approx([-1, 0], abs=0.06)


def render_in_uniform_light(office, placement, point):
    """Return the change of irradiance on the far wall, with radiosity 1 on all surfaces."""
    renderer = Renderer(
        replace(build_nominal_scene(*office), lamps=np.zeros((0, 5))), build_samples(1, point)
    )
    room = renderer._room
    room = room._replace(radiosity=np.ones_like(room.radiosity), response=0 * room.response)
    return solve_perturbation(room, renderer._build_body(placement), renderer._view_receivers)[1][0, 0]


def test_a_black_box_blocks_its_form_factor(office):
    box = replace(
        build_nominal_placement(office[0], 1, (0.7, -2)),
        size=np.array([0.4, 0.8, 1]),
        reflectance=np.zeros(3),
    )
    assert render_in_uniform_light(office, box, (2, -2, 0.5)) == pytest.approx(
        -4 * compute_corner_form_factor(0.4, 0.5, 1.1), rel=0.02
    )


@pytest.mark.parametrize("shape", ["box", "pyramid", "cylinder", "person"])
def test_a_white_object_causes_no_change_in_uniform_light(office, shape):
    placement = replace(build_nominal_placement(office[0], 0, (1, -2)), shape=shape, yaw=0.4)
    black, white = (
        render_in_uniform_light(office, replace(placement, reflectance=np.full(3, r)), (2, -1, 1))
        for r in (0.0, 1.0)
    )
    assert black < -0.005 and abs(white) < 0.01 * abs(black)


def test_a_right_turn_is_the_mirror_image_of_a_left_one(office):
    right, flip = replace(build_nominal_scene(*office), spot=None), np.array([1, -1, 1])
    left = replace(
        right, corner=right.corner.model_copy(update={"turn": "left"}), lamps=right.lamps * [1, -1, 1, 1, 1]
    )
    points, box = (
        np.array([(0.5, 0.3, 0), (1.5, 1.2, 0)]),
        replace(build_nominal_placement(office[0], 1, (0.8, -1.5)), yaw=0.5),
    )
    change = Renderer(right, build_samples(FLOOR, *points)).render_changes([box])
    mirrored = Renderer(left, build_samples(FLOOR, *points * flip)).render_changes(
        [replace(box, xy=box.xy * [1, -1], yaw=-0.5)]
    )
    assert abs(change).max() > 0 and mirrored == pytest.approx(change, rel=0.03)


def test_a_glossy_floor_shows_no_patch_artifacts(office):
    scene = build_nominal_scene(*office)
    scene = replace(scene, gloss=scene.gloss + 1.5, roughness=0 * scene.roughness + 0.09)
    row = Renderer(
        scene, build_samples(FLOOR, *[(0.8, y, 0) for y in np.linspace(0.2, 1.6, 29)])
    ).empty_radiance[:, LAMPS]
    assert np.median(np.abs(np.diff(row, 2))) < 0.01 * row.mean()


@given(st.integers(0, 10**6))
def test_random_objects_stand_inside_the_hidden_leg(office, index):
    scene, placements = sample_batch_scene(*office, 0, index)
    unit_square = np.array([(x, y, 1) for x in (-0.5, 0.5) for y in (-0.5, 0.5)])
    corners = np.array([placement.transform_points(unit_square) for placement in placements])
    assert scene.corner.contains_points(corners, 1e-9).all() and (corners[..., 1] < 1e-9).all()
    assert (corners[..., 2] < scene.corner.ceiling_height).all()
