"""The example office, rebuilt as each junction shape."""

from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from ruamel.yaml import YAML

from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import load_site

OFFICE = Path(__file__).parents[1] / "config/sites/office.yaml"
SHAPES = {
    "tee": {"shape": "tee", "opposite_length": 4},
    "branch": {"shape": "branch", "turn": "left", "onward_length": 6},
    "crossing": {"shape": "crossing"},
    "doorway": {"shape": "doorway", "hidden_width": 1, "hidden_length": 4, "room": {"before": 1, "after": 2}},
    "gentle bend": {"angle": 55},
    "sharp branch": {"shape": "branch", "angle": 125},
    "slanting tee": {"shape": "tee", "angle": 70, "turn": "left"},
}


def write_site(directory, name):
    """Lit by lamps alone, and seen by the office's camera."""
    yaml, camera = YAML(typ="safe"), load_site(OFFICE)[1]
    site = yaml.load(OFFICE)
    corner = Corner(**(site["corner"] | SHAPES[name]))
    side, floor_points = corner.side, np.array([(-0.3, 0.1), (0.9, 0.1), (0.9, 1.7), (-0.3, 1.7)])
    pixels = camera.project(np.insert(floor_points, 2, 0, 1))
    if side > 0:
        floor_points[:, 1], pixels[:, 0] = -floor_points[:, 1], 639 - pixels[:, 0]
    site["camera"] = {
        "calibration": str(OFFICE.with_name("camera.yaml")),
        "floor_points": [
            {"pixel": p, "floor": m} for p, m in zip(pixels.tolist(), floor_points.tolist(), strict=True)
        ],
    }
    site["corner"] |= SHAPES[name]
    site["lamps"] = [
        leg.to_site(np.array([corner.hidden_width / 2, 2.8 * side])).tolist() for leg in corner.legs
    ]
    site["lamps"].append([-2.2, -0.9 * side])
    site["search_area"] = {"x": [0.2, 0.9] if corner.room else [0.45, 1.55], "y": [0.7 * side, 2.3 * side]}
    del site["flashlight"]
    yaml.dump(site, path := Path(directory) / f"{name}.yaml")
    return path


@st.composite
def corners(draw):
    """Any junction that a site file can describe, of about a corridor's size."""
    shape = draw(st.sampled_from(["bend", "tee", "branch", "crossing", "doorway"]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    keys = dict(zip(("approach_width", "hidden_width"), rng.uniform(0.8, 2.5, 2), strict=True))
    keys |= dict(zip(("hidden_length", "approach_length"), rng.uniform(6.1, 9, 2), strict=True))
    if shape == "doorway":
        keys["room"] = {"before": draw(st.sampled_from([0, 0.5, 3])), "after": draw(st.sampled_from([0, 2]))}
    else:
        keys["angle"] = draw(st.sampled_from([30, 45, 75, 90, 110, 150]))
    return Corner(shape=shape, turn=rng.choice(["left", "right"]), ceiling_height=2.6, ends="walls", **keys)
