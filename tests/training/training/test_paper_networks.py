import numpy as np
import pytest
import torch

from nlos_perception.geometry.camera import load_site
from nlos_perception.network import Network
from nlos_perception.registration.floor import FloorPatch, build_floor_grid, normalize_patch
from nlos_perception.registration.working_image import compute_working_intrinsics
from nlos_training.training import paper_networks
from nlos_training.training.export import export_onnx


def test_the_exported_locator_takes_any_batch_size(tmp_path):
    network = paper_networks.PaperLocatorNetwork(torch.rand(9, 2), 3)
    export_onnx(network, [torch.zeros(1, 4096)], tmp_path / "locator.onnx", ["xy", "covariance", "classes"])
    outputs = Network(tmp_path / "locator.onnx").run_inference(np.zeros((5, 4096)))
    assert [output.shape for output in outputs] == [(5, 2), (5, 2, 2), (5, 4)]


def test_the_papers_networks_have_the_published_sizes():
    def get_weight_shapes(network):
        return [tuple(p.shape[:2]) for p in network.parameters() if p.ndim > 1]

    assert get_weight_shapes(paper_networks.build_localization_network()) == [
        (8, 1),
        (16, 8),
        (32, 16),
        (24, 2048),
        (2, 24),
    ]
    assert get_weight_shapes(paper_networks.build_identification_network(3)) == [(8, 1), (64, 8192), (3, 64)]
    assert paper_networks.build_vae_encoder()(torch.zeros(1, 4096)).shape == (1, 2048)


@pytest.mark.parametrize("name", ["hallway", "office"])
def test_the_floor_patch_is_the_floor_from_above_between_minus_one_and_one(site_file, name):
    site, camera = load_site(site_file.with_stem(name))
    intrinsics = compute_working_intrinsics(camera.intrinsics)
    rays = intrinsics.unproject(np.mgrid[: intrinsics.width, : intrinsics.height].T) @ camera.pose[:3, :3].T
    floor = camera.position - rays * camera.position[2] / rays[..., 2:]
    patch = FloorPatch(site.corner, camera.intrinsics).sample_patch(
        np.float32(floor @ [1, 0.5, 0]), camera.pose
    )
    np.testing.assert_allclose(
        normalize_patch(patch),
        normalize_patch(build_floor_grid(site.corner).centres @ [1, 0.5, 0]),
        atol=0.01,
    )
    assert (normalize_patch(patch).min(), normalize_patch(patch).max()) == (-1, 1)
