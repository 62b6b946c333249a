"""The top-level imports, and frames given as arrays."""

import numpy as np
import pytest

import nlos_perception
from nlos_perception.corner.detector import Detector
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame


def test_top_level_names_are_the_documented_classes():
    assert nlos_perception.Detector is Detector
    assert all(getattr(nlos_perception, name) for name in nlos_perception.__all__)
    assert not hasattr(nlos_perception, "Pipeline")


def test_arrays_and_frames_give_the_same_detections():
    generator = np.random.default_rng(0)
    scene = generator.uniform(60, 180, (12, 16)).repeat(20, 0).repeat(20, 1)
    images = (scene + generator.normal(0, 1.5, (60, *scene.shape))).astype(np.uint8)
    by_array, by_frame, decoder = Detector(), Detector(), Decoder()
    for index, pixels in enumerate(images):
        detection = by_array.process_image(pixels, index / 25)
        assert detection.status == by_frame(Frame(index * 40_000_000, decoder.from_array(pixels))).status
    assert (detection.status, detection.speed_limit) == ("clear", None)


def test_setup_for_a_site_is_refused_without_one():
    with pytest.raises(NlosError, match="need a site's model"):
        Detector(setup=nlos_perception.Setup(corner_pose=(0, 0, 0)))
