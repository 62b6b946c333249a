"""Reading Nav2 maps, and `nlos train` on them."""

import json

import cv2
import numpy as np
import pytest

from floors import APPROACH, JUNCTIONS, YAML, draw_map, write_map
from nlos_perception.errors import NlosError
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN, OccupancyMap, read_map
from nlos_perception.storage import read_arrays, write_manifest
from nlos_perception.trained.building import Building, Manifest, load_model
from nlos_training.calibration.building import build_map_model

GREY_LEVELS = np.array([[254, 205, 128, 0]], np.uint8)


def sample_mask(building, mask, *points):
    columns, rows = np.rint(building.occupancy_map.to_pixels(np.array(points))).astype(int).T
    return mask[rows, columns].tolist()


@pytest.mark.parametrize(
    ("image", "text", "name"),
    [
        (GREY_LEVELS, YAML, "map.pgm"),
        (GREY_LEVELS, YAML.replace("0.196", "0.25"), "map.pgm"),
        (GREY_LEVELS.astype(np.uint16) * 257, YAML, "map.pgm"),
        (GREY_LEVELS.astype(np.uint16) * 257, YAML, "map.png"),
        (np.dstack([GREY_LEVELS] * 3), YAML + "mode: Trinary\nrobot: 7\n", "map.bmp"),
        (255 - GREY_LEVELS, YAML.replace("negate: 0", "negate: true"), "map.png"),
        (
            np.dstack([[[254, 0, 150, 0]]] * 3 + [[[255, 0, 255, 255]]]).astype("u1"),
            YAML + "mode: scale",
            "map.png",
        ),
        (np.uint8([[0, 255, 40, 100]]), YAML + "mode: raw", "map.pgm"),
        # The mean of the colours would give unknown, occupied, unknown and unknown.
        (np.uint8([[[0, 255, 255], [0, 255, 0], [128, 128, 128], [255, 0, 100]]]), YAML, "map.png"),
        # The thresholds are inclusive.
        (
            np.uint8([[51, 52, 152, 153]]),
            YAML.replace("te: 0", "te: 1").replace("196", "2").replace("65", "6"),
            "map.pgm",
        ),
    ],
)
def test_cells_are_classified_as_by_map_server(tmp_path, image, text, name):
    assert read_map(write_map(tmp_path, image, text, name)).cells.tolist() == [
        [FREE, UNKNOWN, UNKNOWN, OCCUPIED]
    ]


def test_origin_is_the_corner_of_the_last_row_and_its_yaw_is_ignored(tmp_path):
    text = YAML.replace("[-10, -10, 0]", "[3, 4, 1.5]")
    grid = read_map(write_map(tmp_path, np.uint8([[254, 254, 254], [254, 254, 0]]), text))
    wall = np.argwhere(grid.cells == OCCUPIED)[:, ::-1]
    assert grid.to_map(wall)[0] == pytest.approx([3.125, 4.025])
    assert grid.to_pixels(grid.to_map(wall)) == pytest.approx(wall)


def test_resampling_keeps_thin_walls_and_unknown_cells():
    grid = OccupancyMap(np.int8([[0, 0, 0, -1, 0], [0, 0, 0, 0, 100]]), 0.03, (0, 0, 0))
    assert grid.resample(0.07).cells.tolist() == [[FREE, UNKNOWN, OCCUPIED]]
    assert grid.resample(0.02).cells.shape == (4, 10) and grid.resample(0.02).resolution == 0.015


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("image: map.pgm", "image: gone.pgm", "No such file"),
        ("image: map.pgm", "image: map.yaml", "not an image"),
        ("image: map.pgm\n", "", "image: Field required"),
        ("0.05", "5", "metres a pixel"),
        ("0.05", ".nan", "resolution"),
        (", 0]", "]", "origin"),
        ("0.196", "0.9", "swapped"),
        ("negate: 0", "negate: 0\nmode: binary", "mode"),
        ("0.05", "0.002", "no free space"),
    ],
)
def test_invalid_map_gives_one_error_line_and_no_model(tmp_path, run, old, new, cause):
    file = write_map(tmp_path, draw_map(JUNCTIONS["bend"]), YAML.replace(old, new))
    assert len(run("train", file, "--out", tmp_path / "model", error=cause).splitlines()) == 1
    assert not (tmp_path / "model").exists()


def test_truncated_image_too_many_walls_and_no_blind_spot_are_refused(tmp_path, run):
    file = write_map(tmp_path, draw_map([APPROACH]))
    run("train", file, "--out", tmp_path / "model", error="no blind spot")
    (tmp_path / "map.pgm").write_bytes((tmp_path / "map.pgm").read_bytes()[:5000])
    run("train", file, "--out", tmp_path / "model", error="damaged")
    pillars = np.tile(np.pad(np.zeros((8, 8), np.uint8), 4, constant_values=254), (120, 120))
    run("train", write_map(tmp_path, pillars), "--out", tmp_path / "model", error="more than 50000 walls")


def test_model_is_written_with_images_and_damage_is_refused(tmp_path, run):
    file, directory = write_map(tmp_path, draw_map(JUNCTIONS["tee"], seed=1)), tmp_path / "model"
    assert "4 blind spots" in run("train", file, "--out", directory)
    run("train", file, "--out", directory, "--overwrite")
    building = Building.load(directory)
    assert building.blind_spots.names == ["1-left", "1-right", "2-left", "2-right"]
    assert [building.find_spot_name(np.array([x, 0]), 1) for x in (0.2, 3)] == ["1-left", None]
    assert (building.occupancy_map.cells[165:195, 50:230] == FREE).all()  # without the specks
    assert all(cv2.imread(str(directory / name)).std() > 10 for name in ("map.png", "blind_spots_1.png"))
    manifest = json.loads((directory / "manifest.json").read_text())
    for change, cause in ({"format": 3}, "upgrade"), ({"blind_spots": ["a"]}, "do not belong together"):
        (directory / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(NlosError, match=cause):
            Building.load(directory)
    for name, cause in ("plan.npz", "damaged"), ("manifest.json", "not a map model: cannot read"):
        (directory / name).write_bytes((directory / name).read_bytes()[:99])
        with pytest.raises(NlosError, match=cause):
            load_model(directory)


def test_blind_spots_are_dropped_and_added(tmp_path, run):
    image = draw_map([*JUNCTIONS["bend"], (-8, -2, -8, -1)])
    image[290:302, 100:112] = 0  # a pillar, from (-5, -5.1) to (-4.4, -4.5)
    file, edits_file = write_map(tmp_path, image), tmp_path / "edits.yaml"

    def train_model(text, error=None):
        edits_file.write_text(text)
        run("train", file, "--edits", edits_file, "--out", tmp_path / "model", "--overwrite", error=error)
        return Building.load(tmp_path / "model")

    building = train_model("")
    assert not building.excluded.any() and sum("pillar" in name for name in building.blind_spots.names) == 1
    add = "add: [{name: lift, edge: [-4.4, -4.5], wall: [-5, -4.5], side: Right}]\n"
    building = train_model(
        "drop: [{edge: [0.1, 0], side: left}, {edge: [-2, -2]}]\nceiling_height: 3\n" + add
    )
    assert [spot.side for spot in building.blind_spots.spots if np.linalg.norm(spot.edge) < 0.3] == [-1]
    assert sample_mask(building, building.excluded, (1, 2), (-1, -1), (-4, -4)) == [True, False, False]
    spot = building.blind_spots.spots[-1]
    assert building.find_spot_name(np.array([-4.4, -4.5]), -1) == spot.name == "lift"
    assert building.plan.height == 3 and (spot.points[:, 1] < -4.5).all()
    train_model("drop: [{edge: [5, 5]}]", error="no such blind spot")
    train_model(add.replace("-4.4", "-3"), error="no corner")
    train_model("dorp: []", error="unknown key")


def test_grey_walls_are_unexplored_and_give_a_warning(tmp_path, caplog):
    image = draw_map(JUNCTIONS["bend"]).clip(128)
    assert not build_map_model(write_map(tmp_path, image), None, tmp_path / "model").plan.solid.any()
    assert "lower occupied_thresh" in caplog.text


def test_keepout_mask_with_its_own_origin_and_resolution_is_excluded(tmp_path):
    file = write_map(tmp_path, draw_map(JUNCTIONS["tee"]))
    (tmp_path / "mask").mkdir()
    text = YAML.replace("0.05", "0.2").replace("-10, -10", "-1, -0.2")
    mask_file = write_map(tmp_path / "mask", np.zeros((30, 20), np.uint8), text)
    build_map_model(file, None, tmp_path / "model", mask_file)
    building = Building.load(tmp_path / "model")
    assert sample_mask(building, building.excluded, (1, 3), (1, -0.1), (1, -0.3)) == [True, True, False]
    assert len(building.blind_spots.spots) == 3 and building.find_spot_name(np.zeros(2), 1) is None
    mask_file.write_text(text.replace("-1,", "90,"))
    with pytest.raises(NlosError, match="marks no cell"):
        build_map_model(file, None, tmp_path / "other", mask_file)


@pytest.mark.parametrize("unexplored_value", [UNKNOWN, 50])
def test_format_1_is_unrotated_and_its_intermediate_grey_is_no_wall(tmp_path, unexplored_value):
    expected = build_map_model(write_map(tmp_path, draw_map(JUNCTIONS["bend"])), None, tmp_path / "model")
    arrays, yaw = read_arrays(tmp_path / "model/plan.npz"), 0.4
    rotation = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
    arrays |= {key: (arrays[key] + 10) @ rotation - 10 for key in ("walls", "edges")}
    arrays["headings"] = arrays["headings"] @ rotation
    arrays["squares"] = np.floor((arrays["squares"] + 40.5) @ rotation - 40).astype(int)
    arrays["floor"] = arrays["floor"][1::3, 1::3].copy()
    arrays["floor"][96:][arrays["floor"][96:] != FREE] = unexplored_value  # the end of the left leg
    del arrays["keepout"]
    np.savez(tmp_path / "model/plan.npz", **arrays)
    names = expected.blind_spots.names
    manifest = Manifest(
        format=1, ceiling_height=2.5, resolution=0.15, origin=(-10, -10, yaw), blind_spots=names
    )
    write_manifest(tmp_path / "model", manifest)
    building = Building.load(tmp_path / "model")
    assert building.blind_spots.spots[0].edge == pytest.approx(expected.blind_spots.spots[0].edge)
    assert building.find_spot_name(np.zeros(2), 1) == "1-left"
    cells = building.occupancy_map.cells
    assert sample_mask(building, cells, (-7, -1), (1, 4), (-3, 3)) == [FREE, FREE, UNKNOWN]
    assert (cells[295:305, 220] == OCCUPIED).any() == (unexplored_value == UNKNOWN)
    assert building.plan.solid.all() == (unexplored_value == UNKNOWN)
