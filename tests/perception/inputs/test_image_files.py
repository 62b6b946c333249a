import shutil

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from footage import CLIP, get_clip_indices
from nlos_perception.errors import NlosError
from nlos_perception.inputs.recording import Recording

STACK = np.array(CLIP[:6], np.uint16) * 257
COLOUR = np.stack([STACK, STACK // 2, STACK // 4], -1)


def read_linear_frames(path):
    return np.array([frame.image.to_linear(colour=frame.image.is_colour) for frame in Recording(path)])


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (STACK, {}),
        (STACK, {"bigtiff": True, "byteorder": ">", "compression": "lzw", "predictor": True}),
        (STACK, {"compression": "zstd", "tile": (16, 16)}),
        (STACK, {"imagej": True, "truncate": True}),
        (STACK, {"ome": True}),
        (STACK >> 4, {"bitspersample": 12}),
        (STACK.astype(np.uint32), {}),
        ((STACK >> 4).astype(np.int16), {}),
        ((STACK / 65535).astype(np.float16), {}),
        (STACK / 65535, {}),
        (~STACK, {"photometric": "miniswhite"}),
        (
            np.stack([STACK, ~STACK], -1),
            {"photometric": "minisblack", "extrasamples": [2], "planarconfig": 1},
        ),
        (STACK[:, ::-1, ::-1], {"extratags": [(274, "H", 1, 3, False)]}),
    ],
)
def test_all_tiff_variants_give_all_pages(tmp_path, stored, options):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert np.abs(read_linear_frames(tmp_path / "a.tif") - STACK / 65535).max() < 1e-3
    assert Recording(tmp_path / "a.tif").frame_count == 6


def test_tiffs_in_planes_with_thumbnails_and_a_frame_interval(tmp_path):
    with tifffile.TiffWriter(tmp_path / "planes.tif") as file:
        file.write(np.moveaxis(COLOUR, 3, 1), photometric="rgb", planarconfig="separate")
        file.write(COLOUR[0, ::4, ::4], photometric="rgb", subfiletype=1)
    assert np.abs(read_linear_frames(tmp_path / "planes.tif") - COLOUR / 65535).max() < 1e-3
    tifffile.imwrite(tmp_path / "timed.tif", STACK, imagej=True, metadata={"axes": "TYX", "finterval": 0.1})
    assert [frame.stamp for frame in Recording(tmp_path / "timed.tif")] == [i * 10**8 for i in range(6)]


def test_directory_of_stacks_skips_a_damaged_file(tmp_path):
    tifffile.imwrite(tmp_path / "part1.tif", CLIP[:5])
    (tmp_path / "part2.tif").write_text("cut off")
    tifffile.imwrite(tmp_path / "part10.tif", CLIP[6:11])
    frames = list(Recording(tmp_path))
    assert get_clip_indices(frames) == [frame.index for frame in frames] == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (STACK, STACK),
        (STACK.astype(">u2"), STACK),
        (np.asfortranarray(STACK / 65535), STACK),
        (STACK[:, None], STACK),
        (np.moveaxis(STACK[[0] * 6], 0, 2), STACK[[0] * 6]),
        (COLOUR, COLOUR),
        (np.moveaxis(COLOUR, 3, 1), COLOUR),
        (np.moveaxis(COLOUR, 0, 3), COLOUR),
    ],
)
def test_numpy_stacks_in_any_layout(tmp_path, stored, expected):
    np.save(tmp_path / "a.npy", stored)
    np.savez(tmp_path / "a.npz", frames=stored, times=np.arange(6))
    for name in ("a.npy", "a.npz"):
        assert np.abs(read_linear_frames(tmp_path / name) - expected / 65535).max() < 1e-3


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_animation_gives_all_its_frames(tmp_path, name):
    first, *rest = map(Image.fromarray, CLIP[:4])
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=100)
    frames = list(Recording(tmp_path / name))
    assert get_clip_indices(frames) == [0, 1, 2, 3] and frames[1].stamp == 10**8


def test_arrays_that_are_not_videos_are_refused(tmp_path):
    np.save(tmp_path / "line.npy", np.arange(5))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    tifffile.imwrite(
        tmp_path / "two.tif", STACK.reshape(3, 2, 48, 64), imagej=True, metadata={"axes": "TCYX"}
    )
    for name, cause in [("line.npy", "shape"), ("pickle.npy", "cannot read"), ("two.tif", "axes TCYX")]:
        with pytest.raises(NlosError, match=cause):
            Recording(tmp_path / name)


@pytest.mark.parametrize(
    "names",
    [
        ["1700000000.95", "1700000001.0", "1700000001.05", "1700000001.1"],
        ["1700000000950000000", "1700000001000000000", "1700000001050000000", "1700000001100000000"],
        ["cam_1700000000950", "cam_1700000001000", "cam_1700000001050", "cam_1700000001100"],
        ["1700000000_950000000", "1700000001_0", "1700000001_50000000", "1700000001_100000000"],
        ["d_1700000000.95", "c_1700000001", "b_1700000001.05", "a_1700000001.1"],
        ["t=0.95", "t=1.0", "t=1.05", "t=1.1"],
    ],
)
def test_times_in_names_give_the_order_and_the_stamps(tmp_path, names):
    for name, pixels in zip(names, CLIP, strict=False):
        cv2.imwrite(str(tmp_path / f"{name}.png"), pixels)
    frames = list(Recording(tmp_path))
    assert get_clip_indices(frames) == [0, 1, 2, 3]
    assert np.diff([frame.stamp for frame in frames]).tolist() == [50_000_000] * 3


@pytest.mark.parametrize(
    "pattern", ["1700000000_{}", "1700000000_{:03}", "run_1.{}", "shot ({})", "1700000000.{}"]
)
def test_counter_is_not_a_time(tmp_path, pattern):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"{pattern.format(index)}.png"), CLIP[index])
    frames = list(Recording(tmp_path))
    assert get_clip_indices(frames) == list(range(12)) and frames[3].stamp == 10**8


def test_photographs_follow_their_exif_times_when_the_counter_wraps(tmp_path):
    for index, name in enumerate(["IMG_9999", "IMG_0001", "IMG_0002"]):
        exif = Image.Exif()
        exif.get_ifd(34665).update({36867: "2024:05:01 12:00:00", 37521: f"{index}5"})
        Image.fromarray(CLIP[index]).save(tmp_path / f"{name}.JPG", exif=exif)
    frames = list(Recording(tmp_path))
    assert get_clip_indices(frames) == [0, 1, 2] and frames[1].stamp - frames[0].stamp == 10**8


@pytest.mark.parametrize("copy", ["{} (1).png", "{} - Copy.png", "{} copy 2.png", "Copy of {}.png", "{}.jpg"])
def test_copies_of_frames_are_read_once(tmp_path, copy):
    for index in range(3):
        cv2.imwrite(str(tmp_path / f"f{index}.png"), CLIP[index])
        shutil.copy(tmp_path / f"f{index}.png", tmp_path / copy.format(f"f{index}"))
    assert get_clip_indices(Recording(tmp_path)) == [0, 1, 2]


def test_dark_start_does_not_change_the_scale(tmp_path):
    dawn = (STACK[0] >> 4) * np.geomspace(0.1, 2, 30)[:, None, None]
    np.save(tmp_path / "a.npy", dawn.astype(np.uint16))
    assert np.abs(read_linear_frames(tmp_path / "a.npy") - dawn / 4095).max() < 1e-3
