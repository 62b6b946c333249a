import cv2
import numpy as np
import onnx
import pytest
import torch

from nlos_perception.errors import NlosError
from nlos_perception.network import Network
from nlos_training.training.export import export_onnx
from nlos_training.training.vae import Vae
from nlos_training.video import open_video_writer


def test_an_exported_vae_matches_torch_at_any_batch_size(tmp_path):
    vae = Vae(torch.nn.Identity(), 7, (3, 4, 5))
    export_onnx(vae, [torch.zeros(1, 7)], tmp_path / "vae.onnx", ["picture", "uncertainty"])
    inputs = torch.randn(6, 7)
    image, uncertainty = Network(tmp_path / "vae.onnx").run_inference(inputs.numpy())
    assert (image.shape, uncertainty.shape) == ((6, 3, 4, 5), (6, 4, 5))
    for actual, expected in zip((image, uncertainty), vae(inputs), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
    with pytest.raises(NlosError, match="does not match its manifest"):
        Network(tmp_path / "vae.onnx").run_inference(np.zeros((1, 8)))


def test_a_broken_graph_is_named(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a graph")
    with pytest.raises(NlosError, match=r"broken\.onnx"):
        Network(tmp_path / "broken.onnx")


def test_a_graph_cannot_read_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "linear.onnx"
    export_onnx(torch.nn.Linear(40, 40), [torch.zeros(1, 40)], path, ["out"])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    with pytest.raises(NlosError, match="cannot load"):
        Network(path)


def test_a_video_holds_every_frame_side_by_side(tmp_path):
    with open_video_writer(tmp_path / "out.mp4", height=64) as write_frame:
        for _ in range(5):
            write_frame(np.full((3, 3), 0.5), np.tile(np.uint8([255, 0, 0]), (7, 7, 1)))
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 5
    np.testing.assert_allclose(video.read()[1][32, [32, 96]], [[128, 128, 128], [0, 0, 255]], atol=6)
