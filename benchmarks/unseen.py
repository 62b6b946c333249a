"""python -m benchmarks.unseen [--effort E] [PART ...]: accuracy on random sites that nothing was tuned on."""

import tempfile
from pathlib import Path

import click
import numpy as np
import yaml

from nlos_perception.geometry.camera import Camera, load_site
from nlos_perception.trained.model import Model
from nlos_training.evaluation.detections import Replay, detect_frames
from nlos_training.evaluation.scores import DetectionTable, build_detection_row, compute_scores
from nlos_training.evaluation.truth import read_truth
from nlos_training.simulate.site import simulate_site
from nlos_training.training.train import train_site

SITES = Path(__file__).parents[1] / "config/sites"
PARTS = {"hallways": "hallway", "corridors": "office"}
# Do not tune on these.
SEEDS = range(2000, 2005)
LOWER_IS_BETTER = ("error_cm", "missed_as_clear", "false_alarm")
SCORE_NAMES = (*LOWER_IS_BETTER, "found", "in_95_ellipse", "right_class")


def write_random_site(example: str, seed: int, path: Path) -> None:
    """Write an example site with other dimensions, reflectance and turn, and with its camera re-aimed."""
    (site, camera), rng = load_site(SITES / f"{example}.yaml"), np.random.default_rng(seed)
    corner, values = site.corner, site.model_dump(mode="json", exclude_defaults=True)
    scale = rng.uniform(0.85, 1.2, 3) * [1, rng.choice([-1, 1]), 1]
    values["corner"] |= {
        "turn": "left" if corner.side * scale[1] > 0 else "right",
        "hidden_width": corner.hidden_width * scale[0],
        "approach_width": corner.approach_width * abs(scale[1]),
        "hidden_length": corner.hidden_length * abs(scale[1]) * rng.uniform(0.8, 1.3),
        "ceiling_height": corner.ceiling_height * scale[2],
    }
    values["reflectance"] = {
        key: value * rng.uniform(0.8, 1.1) for key, value in values["reflectance"].items()
    }
    values["flashlight"] |= {key: list(values["flashlight"][key] * scale) for key in ("position", "aim")}
    values["lamps"] = [
        list((lamp + rng.normal(0, 0.1 * corner.width, 2)) * scale[:2]) for lamp in site.lamps or []
    ]
    values["search_area"] = {
        "x": list(site.search_area.x * scale[:1]),
        "y": list(site.search_area.y * scale[1:2]),
    }

    forward = camera.pose[:3, 2] * scale
    right = np.cross(forward, [0, 0, 1])
    axes, pose = np.array([right, np.cross(forward, right), forward]).T, np.eye(4)
    pose[:3] = np.c_[axes / np.linalg.norm(axes, axis=0), camera.position * scale]
    floor = site.camera.floor * scale[:2]
    pixels = Camera(camera.intrinsics, pose).project(np.c_[floor, np.zeros(len(floor))])
    values["camera"]["floor_points"] = [
        {"pixel": list(p), "floor": list(f)} for p, f in zip(pixels, floor, strict=True)
    ]
    path.write_text(yaml.safe_dump(type(site).model_validate(values).model_dump(mode="json")))


def score_model(model: Model, seed: int, bag: Path) -> dict[str, float]:
    """Simulate figures of eight in a scene that deviates from the site file, and score the detections."""
    simulate_site(model.site, model.camera, bag, 3.0, 0.45, 0.0, seed)
    detections = detect_frames(*Replay(bag, model.directory).open())
    table = DetectionTable.from_rows(build_detection_row(detection) for _, detection in detections)
    scores = compute_scores(table, read_truth(bag / "truth.csv", table.stamp))
    view_iou = model.manifest.expected_scores["view_iou"]
    return {name: scores.get(name, np.nan) for name in SCORE_NAMES} | {"view_iou": view_iou}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--effort", default=1.0, help="That of `nlos train`.")
def main(parts: tuple[str, ...], effort: float) -> None:
    print(f"| {len(SEEDS)} sites, effort {effort:g} | Score | Mean | Worst |\n|---|---|---|---|")
    for part in parts or PARTS:
        results = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as directory:
                write_random_site(PARTS[part], seed, site_file := Path(directory, "site.yaml"))
                model = train_site(site_file, Path(directory, "model"), effort=effort)
                results.append(score_model(model, seed, Path(directory, "bag")))
            click.echo(f"{part} {seed}: {results[-1]}", err=True)
        for name in results[0]:
            values = np.array([result[name] for result in results])
            worst = values.max() if name in LOWER_IS_BETTER else values.min()
            print(f"| {part} | {name} | {values.mean():.3f} | {worst:.3f} |", flush=True)


if __name__ == "__main__":
    main()
