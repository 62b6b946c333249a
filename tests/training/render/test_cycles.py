"""Real Blender, in the environment that `make blender` sets up."""

import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from command import nlos
from junctions import write_site
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.geometry.camera import load_site
from nlos_perception.storage import read_arrays
from nlos_perception.trained.model import Model
from nlos_training.render import cycles
from nlos_training.render.agreement import compare_renderers
from nlos_training.render.batches import render_batch
from nlos_training.render.dataset import read_dataset
from nlos_training.render.fast import Renderer
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.scene import build_nominal_scene
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.render.surroundings import sample_window
from nlos_training.render.view import sample_cell_surfaces


@pytest.mark.parametrize(
    ("name", "xy", "samples"), [("hallway", (0.2, 0.25), 128), ("office", (1.0, -1.2), 24)]
)
def test_the_fast_renderer_agrees_with_cycles(site_file, tmp_path, name, xy, samples):
    """A box from a mesh file under the flashlight; and a person under the lamps."""
    site, camera = load_site(site_file.with_stem(name))
    scene, placement = build_nominal_scene(site, camera), build_nominal_placement(site, 0, xy)
    if name == "hallway":
        load_unit_mesh("box").export(file := tmp_path / "cube.stl")
        placement = replace(placement, shape="mesh", file=str(file), size=np.array([0.3, 0.2, 0.55]))
    else:
        scene = replace(scene, spot=None)
    comparison = compare_renderers(scene, [placement], build_cells(site.corner, camera), camera, samples)
    assert np.median(comparison.fast_empty.sum(1) / comparison.cycles_empty.sum(1)) == pytest.approx(
        1, abs=0.03
    )
    result = comparison.measure_discrepancy(0, np.ones(2))
    assert result.noise < 0.1 and result.error < 0.1, result


def test_gloss_reduces_diffuse_reflection_as_in_cycles(site_file):
    site, camera = load_site(site_file)
    scene, cells = build_nominal_scene(site, camera), build_cells(site.corner, camera)
    scene = replace(scene, gloss=scene.gloss + 1.4)
    fast = Renderer(scene, sample_cell_surfaces(scene, cells, camera)).empty_radiance
    traced = cycles.render_with_cycles(scene, [], cells, camera, 32).empty
    assert np.median(fast[:, 0] / traced[:, 0]) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("name", "label"), [("slanting tee", 0), ("doorway", 1)])
def test_other_junctions_agree_with_cycles(tmp_path, name, label):
    """A person in the opposite leg; and a trolley in the room."""
    site, camera = load_site(write_site(tmp_path, name))
    scene = build_nominal_scene(site, camera)
    placement = build_nominal_placement(
        site, label, site.corner.legs[-1].to_site(np.array([0.6, 1.1 * site.corner.side]))
    )
    comparison = compare_renderers(scene, [placement], build_cells(site.corner, camera), camera, 16)
    assert np.median(comparison.fast_empty.sum(1) / comparison.cycles_empty.sum(1)) == pytest.approx(
        1, abs=0.03
    )
    result = comparison.measure_discrepancy(0, np.ones(2))
    assert result.noise < 0.1 and result.error < 0.1, result


@pytest.mark.parametrize("xy", [(0.11, 0.44), (0.3, 0.5), (0.58, 0.3)])
def test_an_object_beside_a_wall_needs_no_finer_patches(site_file, xy):
    site, camera = load_site(site_file)
    scene, cube = build_nominal_scene(site, camera), build_nominal_placement(site, 1, xy)
    view = sample_cell_surfaces(scene, build_cells(site.corner, camera), camera)
    coarse, fine = (Renderer(scene, view, detail).render_changes([cube]) for detail in (1, 2))
    assert np.linalg.norm(coarse - fine) < 0.1 * np.linalg.norm(fine)


def test_a_cycles_dataset_has_the_fast_engines_scene_in_linear_radiance(site_file, tmp_path):
    site_file = site_file.with_stem("office")
    nlos("render", site_file, "--out", tmp_path, "--engine", "cycles", "--scenes", 1, "--samples", 1)
    report = json.loads(str(read_arrays(tmp_path / "shard-000000.npz")["report"]))
    assert (report["denoising"], report["view_transform"]) == (False, "Raw")
    site, camera = load_site(site_file)
    renders = read_dataset(tmp_path, site, camera)
    traced, fast = renders.batches[0], render_batch(site, camera, renders.cells, 0, 0)
    np.testing.assert_equal([p.xy for p in traced.placements], [p.xy for p in fast.placements])
    # The spot is far brighter than white, so any clipping or tone curve would show in its mean.
    np.testing.assert_allclose(traced.empty.mean(0), fast.empty.mean(0), rtol=0.15)
    assert np.corrcoef(traced.change[..., 1].mean(1), fast.change[..., 1].mean(1))[0, 1] > 0.9


def test_the_blend_file_opens_with_the_sites_objects(site_file, tmp_path):
    nlos("render", site_file, "--blend", path := tmp_path / "site.blend")
    script = "import bpy, sys; bpy.ops.wm.open_mainfile(filepath=sys.argv[1]); print(bpy.data.objects.keys())"
    process = subprocess.run(
        [cycles.find_blender_python(), "-c", script, path], capture_output=True, text=True
    )
    assert all(
        f"'{name}'" in process.stdout for name in ("tower", "pyramid", "floor", "flashlight", "camera")
    )


def test_a_missing_blender_is_named_before_anything_is_written(site_file, tmp_path):
    environment = os.environ | {cycles.PYTHON_VARIABLE: str(tmp_path / "python")}
    command = "render", site_file, "--out", tmp_path / "out", "--engine", "cycles"
    assert "make blender" in nlos(*command, ok=False, env=environment)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("case", ["window", "bystander"])
def test_nuisance_sources_agree_with_cycles(site_file, case):
    site, camera = load_site(site_file.with_stem("office"))
    scene, cells = replace(build_nominal_scene(site, camera), spot=None), build_cells(site.corner, camera)
    view = sample_cell_surfaces(scene, cells, camera)
    if case == "window":
        window = sample_window(scene, np.random.default_rng(0))
        lamps_off = replace(scene, lamps=scene.lamps * [1, 1, 1, 1, 0], windows=(window,))
        fast, traced = (
            Renderer(scene, view).render_window(window),
            cycles.render_with_cycles(lamps_off, [], cells, camera, 16).empty[:, 1],
        )
    else:
        person = build_nominal_placement(site, 0, camera.position[:2] - (0.4, 0.3))
        fast = Renderer(scene, view).render_changes([person])[0, :, 1]
        traced = cycles.render_with_cycles(scene, [person], cells, camera, 24).change[0, :, 1]
    # Sum over each surface, to average out Cycles' noise.
    fast, traced = (np.bincount(cells.surface, values) for values in (fast, traced))
    assert np.linalg.norm(fast - traced) < 0.15 * np.linalg.norm(traced)


@pytest.fixture(scope="module")
def user_scene(site_file, tmp_path_factory):
    """The office as a user would edit it, with a script and a driver that would each create `executed`."""
    path = tmp_path_factory.mktemp("scene") / "office.blend"
    nlos("render", site_file.with_stem("office"), "--blend", path)
    script = """
import bpy, sys
bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
bpy.data.objects["camera"].name = "front"
bpy.data.objects.remove(bpy.data.objects["flashlight"])
code = f"open({sys.argv[2]!r}, 'w').close()"
text = bpy.data.texts.new("startup.py")
text.write(code)
text.use_module = True
bpy.data.objects["floor"].driver_add("location", 2).driver.expression = f"{code} or 0"
scene = bpy.context.scene
scene.render.resolution_percentage, scene.cycles.use_denoising, scene.render.use_freestyle = 50, True, True
scene.view_layers[0].freestyle_settings.mode = "SCRIPT"
scene.view_layers[0].freestyle_settings.modules.new().script = text
bpy.ops.wm.save_mainfile()
"""
    subprocess.run([cycles.find_blender_python(), "-c", script, path, path.with_name("executed")], check=True)
    path.with_name("executed").unlink(missing_ok=True)
    return path


def test_a_users_scene_gives_a_dataset_without_running_its_scripts(run, site_file, user_scene, tmp_path):
    site_file, dataset = site_file.with_stem("office"), tmp_path / "dataset"
    options = "--scene", user_scene, "--camera", "front", "--scenes", 2, "--samples", 1
    run("render", site_file, "--out", dataset, *options)
    assert not user_scene.with_name("executed").exists()
    site, camera = load_site(site_file)
    renders = read_dataset(dataset, site, camera)
    batch, scene = renders.batches[0], build_nominal_scene(site, camera)
    expected = Renderer(scene, sample_cell_surfaces(scene, renders.cells, camera)).render_changes(
        batch.placements
    )
    assert np.corrcoef(batch.change[..., 1].mean(1), expected[..., 1].mean(1))[0, 1] > 0.8
    run("train", "--data", dataset, "--effort", 0.002, "--out", tmp_path / "model")
    assert Model.load(tmp_path / "model").site.classes == site.classes


def test_a_missing_camera_or_object_in_a_users_scene_is_named(run, site_file, user_scene, tmp_path):
    office, options = site_file.with_stem("office"), ("--out", tmp_path / "dataset", "--scene", user_scene)
    run(
        "render",
        office,
        *options,
        error="no camera named `camera`; pass one of its cameras as --camera: front",
    )
    run("render", site_file, *options, "--camera", "front", error="no object named `tower` or `cube`")
    assert not any(tmp_path.iterdir())
