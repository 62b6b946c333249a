from types import SimpleNamespace

import numpy as np
import pytest

from floors import JUNCTIONS, MOUNT, build_planar_pose, draw_map, write_map
from nlos_perception.inputs.writer import BagWriter
from tee import INTRINSICS, START_STAMP, quantize_image, render_image

FRAME_RATE_HZ, SPEED, START_POSITION = 10, 0.8, (-5.6, -1.0)
MAP_FROM_ODOMETRY = build_planar_pose(*START_POSITION)


@pytest.fixture(scope="session")
def tee_model(tmp_path_factory, run):
    """The directory of a map model of the junction in `tee`."""
    directory = tmp_path_factory.mktemp("tee")
    run("train", write_map(directory, draw_map(JUNCTIONS["tee"])), "--out", directory / "model")
    return directory / "model"


@pytest.fixture(scope="session")
def drive(tee_model):
    """A robot approaches the junction. After 2.5 s, a person walks toward its path from the right."""
    rng, times_s = np.random.default_rng(0), np.arange(35) / FRAME_RATE_HZ
    people = [np.array([1, -4.0 + 1.2 * (time_s - 2.5)]) if time_s >= 2.5 else None for time_s in times_s]
    poses = [(START_POSITION[0] + SPEED * time_s, START_POSITION[1], 0.0) for time_s in times_s]
    images = [quantize_image(render_image(*pair, rng)) for pair in zip(poses, people, strict=True)]

    def record(
        path,
        lens=INTRINSICS,
        mount=MOUNT,
        camera="optical",
        correction=MAP_FROM_ODOMETRY,
        sigma=0.1,
        count=None,
    ):
        with BagWriter(path) as bag:
            bag.write_transforms("/tf_static", START_STAMP, {("base_link", camera): mount})
            for tick in range(-60, 200):
                stamp = START_STAMP + tick * 20_000_000 + 7
                bag.write_transforms(
                    "/tf", stamp, {("odom", "base_link"): build_planar_pose(SPEED * tick / 50, 0)}
                )
                bag.write_transforms("/tf", stamp + 10**9, {("map", "odom"): correction}, stamp)
            bag.write_pose("/amcl_pose", START_STAMP - 10**9, correction, "map", sigma**2 * np.eye(6))
            for time_s, pixels in zip(times_s[:count], images, strict=False):
                stamp = START_STAMP + round(time_s * 1e9)
                bag.write_pose("/base", stamp, correction @ build_planar_pose(SPEED * time_s, 0), "map")
                if lens:
                    bag.write_camera_info("/camera/camera_info", stamp, lens, "optical")
                bag.write_image("/camera/image_raw", stamp, pixels, "optical")
        return path

    return SimpleNamespace(
        model=tee_model, bag=record(tee_model.with_name("bag")), people=people, record=record
    )
