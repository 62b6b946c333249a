from dataclasses import replace

import numpy as np
import pytest

from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.geometry.camera import load_site
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import FLASHLIGHT
from nlos_training.render.photon_tracer import PhotonTracer
from nlos_training.render.placement import build_nominal_placement
from nlos_training.render.scene import build_nominal_scene
from nlos_training.render.view import sample_cell_surfaces


def test_photon_tracing_and_radiosity_agree_on_a_white_and_a_black_object(site_file):
    site, camera = load_site(site_file)
    scene = build_nominal_scene(site, camera)
    view = sample_cell_surfaces(scene, build_cells(site.corner, camera), camera)
    renderer, tracer = (
        Renderer(scene, view),
        PhotonTracer(scene, scene.spot, 1_000_000, np.random.default_rng(0)),
    )
    texels, empty = tracer.find_texels(view.points, view.surface), renderer.empty_radiance[:, FLASHLIGHT]
    ratio = tracer.empty_radiance.take(texels) / empty
    assert np.median(np.abs(ratio / np.median(ratio) - 1)) < 0.08
    for reflectance in (0.9, 0.0):
        tower = replace(build_nominal_placement(site, 0, (0.35, 0.25)), reflectance=np.full(3, reflectance))
        expected = renderer.render_changes([tower])[0, :, FLASHLIGHT] / empty
        traced = tracer.render_change(tower, 4, 0).take(texels) / np.median(ratio) / empty
        assert traced @ expected / (expected @ expected) == pytest.approx(1, abs=0.1)
        assert np.corrcoef(traced, expected)[0, 1] > 0.7
