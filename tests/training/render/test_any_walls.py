"""The renderer on every kind of junction, and on walls at any angle."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from junctions import OFFICE, SHAPES, corners, write_site
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.surfaces import cast_surface_rays, count_surfaces
from nlos_perception.geometry.camera import load_site
from nlos_training.render.batches import sample_batch_scene
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import LAMPS
from nlos_training.render.occlusion import _build_links
from nlos_training.render.patches import build_corner_grid, build_patches
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.scene import build_nominal_scene, fit_lamps
from nlos_training.render.surroundings import sample_bystander, sample_window
from nlos_training.render.view import SurfaceSamples, sample_cell_surfaces
from nlos_training.render.visibility import build_wall_table, fill_visibility
from nlos_training.render.world import Neighbourhood

SEEDS = st.integers(0, 10**6)


def sample_floor_points(plan, rng, count):
    points = rng.uniform(plan.walls.min((0, 1)), plan.walls.max((0, 1)), (40 * count, 2))
    return points[plan.contains_points(points)][:count]


def build_grey_scene(corner):
    """Return a scene with reflectance 0.5 and one lamp in the hidden leg."""
    reflectance = np.full(count_surfaces(corner.plan), 0.5)
    lamps = np.array([(*corner.legs[0].outline.mean(0), 0.3, 0.3, 1)])
    changes = {
        "reflectance": reflectance,
        "gloss": 0 * reflectance,
        "roughness": reflectance,
        "lamps": lamps,
        "spot": None,
    }
    return replace(build_nominal_scene(*load_site(OFFICE)), corner=corner, **changes)


@given(corners(), SEEDS)
def test_point_visibility_equals_the_plans_line_of_sight(corner, seed):
    origin, *points = sample_floor_points(corner.plan, np.random.default_rng(seed), 50)
    (xs, ys), visibility = np.transpose(points).copy(), np.empty(len(points))
    fill_visibility(build_wall_table(corner.plan), *origin, 0.0, xs, ys, 0 * xs, visibility)
    assert (visibility == corner.plan.has_line_of_sight(origin, np.array(points))).all()


@given(corners())
def test_patches_cover_each_surface_once(corner):
    plan = corner.plan
    patches, surface, _ = build_patches(plan, build_corner_grid(corner, 6))
    (x0, y0), (x1, y1) = plan.walls.transpose(1, 2, 0)
    floor = (x0 * y1 - x1 * y0).sum() / 2
    areas = np.bincount(surface, patches.lengths.prod(1))
    assert areas == pytest.approx([floor, *plan.lengths * plan.height, floor], rel=0.002)


@settings(max_examples=10)
@given(corners())
def test_light_is_conserved_over_all_bounces(corner):
    scene = build_grey_scene(corner)
    patches, surface, _ = build_patches(scene.plan, scene.grid(1.4))
    areas = patches.lengths.prod(1)
    reflected = (
        areas
        @ Renderer(scene, SurfaceSamples(patches.centre, surface, np.sqrt(areas))).empty_radiance[:, LAMPS]
    )
    assert reflected == pytest.approx(0.3**2, rel=0.08)


@settings(max_examples=10)
@given(corners(), SEEDS)
def test_a_surfel_occludes_the_patch_that_its_ray_hits(corner, seed):
    scene, rng = build_grey_scene(corner), np.random.default_rng(seed)
    origins = np.insert(sample_floor_points(corner.plan, rng, 40), 2, 0, 1)
    renderer = Renderer(scene, SurfaceSamples(origins, np.zeros(len(origins), int), np.zeros(len(origins))))
    position = corner.legs[-1].interpolate_points(np.array([0.5, 0.5]))
    body = renderer._build_body(build_nominal_placement(load_site(OFFICE)[0], 1, position))
    links = _build_links(
        renderer._room, body, renderer._view_receivers, np.zeros((0, 5)), np.zeros((0, len(body.areas)))
    )
    patches, is_wrong = renderer._patches, []
    for origin, start, end in zip(origins, links.starts, links.starts[1:], strict=False):
        surfels, occluded = body.points.T[links.surfel[start:end]], links.occluded_patch[start:end]
        is_visible = corner.plan.has_line_of_sight(origin, surfels)
        points, surface = cast_surface_rays(corner.plan, origin, surfels[is_visible] - origin)
        distances = np.linalg.norm(points - patches.centre[occluded[is_visible]], axis=1)
        is_too_far = distances > np.linalg.norm(patches.lengths[occluded[is_visible]], axis=1)
        is_wrong += list(is_too_far | (surface != renderer._surface[occluded[is_visible]]))
    assert len(is_wrong) > 50 and np.mean(is_wrong) < 0.01


def test_radiance_is_invariant_to_rotating_the_building():
    site, camera = load_site(OFFICE)
    scene = replace(build_nominal_scene(site, camera), spot=None)
    view, person = (
        sample_cell_surfaces(scene, build_cells(site.corner, camera), camera),
        build_nominal_placement(site, 0, (1, -1.5)),
    )
    cos, sin = np.cos(0.5), np.sin(0.5)
    rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    rotated = Neighbourhood(
        walls=replace(scene.plan, walls=scene.plan.walls @ rotation[:2, :2]),
        centre=np.zeros(2),
        reflectance=scene.reflectance,
        gloss=scene.gloss,
        roughness=scene.roughness,
        lamps=np.c_[scene.lamps[:, :2] @ rotation[:2, :2], scene.lamps[:, 2:]],
    )
    first, second = Renderer(scene, view), Renderer(rotated, replace(view, points=view.points @ rotation))
    assert np.median(np.abs(second.empty_radiance[:, LAMPS] / first.empty_radiance[:, LAMPS] - 1)) < 0.03
    change, rotated_change = (
        first.render_changes([person]),
        second.render_changes([replace(person, xy=person.xy @ rotation[:2, :2], yaw=0.5)]),
    )
    assert np.linalg.norm(rotated_change - change) < 0.2 * np.linalg.norm(change)


@given(corners(), SEEDS)
def test_lamps_are_clamped_to_the_ceiling(corner, seed):
    rng = np.random.default_rng(seed)
    positions = sample_floor_points(corner.plan, rng, 8) + rng.normal(0, 0.2, 2)
    clamped = fit_lamps(np.c_[positions, np.tile([0.3, 0.3, 1], (len(positions), 1))], corner.plan)[:, :2]
    assert (
        corner.plan.contains_points(clamped).all() and np.linalg.norm(clamped - positions, axis=1).max() < 1.5
    )
    is_clear = corner.plan.contains_points(positions) & (corner.plan.compute_clearance(positions) > 0.22)
    assert (clamped[is_clear] == positions[is_clear]).all()


@pytest.mark.parametrize("name", SHAPES)
def test_training_scenes_fill_every_hidden_leg_and_stay_inside_the_walls(tmp_path, name):
    site, camera = load_site(write_site(tmp_path, name))
    unit_square, visited = np.array([(x, y, 0) for x in (-0.5, 0.5) for y in (-0.5, 0.5)]), set()
    for index in range(4):
        (scene, placements), rng = sample_batch_scene(site, camera, 0, index), np.random.default_rng(index)
        visited |= {scene.corner.legs.index(scene.corner.find_leg(placement.xy)) for placement in placements}
        placements.append(sample_bystander(site, scene, rng))
        assert scene.corner.contains_points(
            np.array([placement.transform_points(unit_square) for placement in placements]), 1e-9
        ).all()
        assert all(np.isfinite(sample_window(scene, rng, is_hidden).radiance) for is_hidden in (True, False))
    assert len(visited) == len(site.corner.legs)
