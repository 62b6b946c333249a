"""python -m benchmarks.calibration PLOT.png BAG TRUTH.csv [BAG TRUTH.csv ...]

Plots how well driving mode's detection probability is calibrated, and what `detect` trades. A truth file
has one row per frame, with `status` (`clear`, `object` or `blind`), `scored`, `visit`, `x` and `y`.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlos_perception import Detector, Recording
from nlos_perception.arrays import Array
from nlos_perception.corner.detection import Detection
from nlos_perception.detection.status import Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M
from nlos_perception.geometry.planar import transform_points
from nlos_training.evaluation.scores import compute_lead_time

PROBABILITY_BIN_EDGES = [0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.93, 1]
SAMPLE_TYPE = [
    *((name, float) for name in ("time_s", "log_odds", "point_probability")),
    *((name, "U80") for name in ("truth", "status", "visit")),
    *((name, bool) for name in ("is_scored", "is_motionless")),
]
# A visit is false from this many `object` frames.
MIN_FALSE_FRAME_COUNT = 3


def measure_person_point(detection: Detection, truth: dict[str, str]) -> tuple[float, bool]:
    """Return the detection probability and `is_motionless` of the hidden point where the person is."""
    if truth["status"] == "object" and detection.geometry:
        correction = detection.geometry.map_from_odometry
        for occupancy in (leg.hidden for leg in detection.legs if leg.hidden):
            points = occupancy.spot.points
            points = points if correction is None else transform_points(correction, points)
            distances_m = np.hypot(*(points - [float(truth["x"]), float(truth["y"])]).T)
            if distances_m[index := distances_m.argmin()] < REGION_CELL_SIZE_M:
                return occupancy.detection_probability[index], occupancy.is_motionless[index]
    return np.nan, False


def collect_samples(bag: Path, truth_file: Path) -> Iterator[tuple[object, ...]]:
    """One sample per frame."""
    detector, rows = Detector(), csv.DictReader(truth_file.read_text().splitlines())
    for frame, truth in zip(Recording(bag), rows, strict=True):
        detection = detector.process_frame(frame)
        regions = [leg.hidden for leg in detection.legs if leg.hidden]
        point_probability, is_motionless = measure_person_point(detection, truth)
        log_odds = max((region.log_odds for region in regions), default=-np.inf)
        yield (
            frame.stamp / 1e9, log_odds, point_probability,
            truth["status"], detection.status, f"{bag}:{truth['visit']}",
            truth["scored"] != "0", is_motionless,
        )  # fmt: skip


def score_warnings(samples: Array, is_warning: Array) -> tuple[Array, float]:
    """Return each person's warning time, and the fraction of empty visits with a false warning."""
    leads_s, false_visits = [], []
    for visit in np.unique(samples["visit"]):
        indices = np.flatnonzero(samples["visit"] == visit)
        sighted = indices[samples["truth"][indices] == "blind"]
        if not len(sighted):
            false_visits.append((is_warning & samples["is_scored"])[indices].sum() >= MIN_FALSE_FRAME_COUNT)
            continue
        leads_s.append(
            compute_lead_time(samples["time_s"][indices], is_warning[indices], sighted[0] - indices[0])
        )
    return np.array(leads_s), float(np.mean(false_visits))


def plot_calibration(axes: Axes, samples: Array) -> None:
    people = samples[np.isfinite(samples["point_probability"])]
    bins = np.digitize(people["point_probability"], PROBABILITY_BIN_EDGES[1:-1])
    groups = [people[bins == index] for index in np.unique(bins)]
    predicted = [group["point_probability"].mean() for group in groups]
    outcomes = {
        "status is not clear": lambda group: ~np.isin(group["status"], [Status.CLEAR, Status.INACTIVE]),
        "status is object": lambda group: group["status"] == Status.OBJECT,
        "their point is called motionless": lambda group: group["is_motionless"],
    }
    for label, get_outcome in outcomes.items():
        axes.plot(predicted, [get_outcome(group).mean() for group in groups], "o-", label=label)
        print(
            label,
            [
                f"{p:.2f}: {get_outcome(g).mean():.2f} of {len(g)}"
                for p, g in zip(predicted, groups, strict=True)
            ],
        )
    axes.plot([0, 1], [0, 1], "k:", linewidth=1)
    axes.set(
        title=f"{len(people)} frames with a hidden walker",
        xlabel="detection probability stated at their point",
        ylabel="fraction of frames",
        ylim=(-0.05, 1.35),
    )
    axes.legend()


def plot_trade_off(axes: Axes, samples: Array) -> None:
    thresholds = sorted({1.0, 1.3, 1.6, 2.4, 3.0, 3.6, Thresholds.from_mode("map", {}).detect})
    scores = [score_warnings(samples, samples["log_odds"] > threshold**2 / 2) for threshold in thresholds]
    false_fractions = [false_fraction for _, false_fraction in scores]
    for lead_s in 0.25, 0.5, 1.0:
        warned = [np.mean(leads_s >= lead_s) for leads_s, _ in scores]
        axes.plot(false_fractions, warned, "o-", label=f"{lead_s} s before they come into sight")
    for threshold, (leads_s, false_fraction) in zip(thresholds, scores, strict=True):
        axes.annotate(
            str(threshold), (false_fraction, np.mean(leads_s >= 0.25)), (4, 4), textcoords="offset points"
        )
        print(
            f"detect={threshold}: false visits {false_fraction:.2f}, warned",
            [f"{np.mean(leads_s >= s):.2f}" for s in (0.25, 0.5, 1)],
        )
    axes.set(
        title=f"{len(scores[0][0])} people, by the threshold `detect`",
        xlabel="fraction of empty visits with a false warning",
        ylabel="fraction warned",
        ylim=(0, 1.05),
    )
    axes.legend()


def write_plot(samples: Array, path: Path) -> None:
    figure = Figure((10, 4), 90, layout="constrained")
    calibration_axes, trade_off_axes = figure.subplots(1, 2)
    plot_calibration(calibration_axes, samples)
    plot_trade_off(trade_off_axes, samples)
    figure.savefig(path)


@click.command(help=__doc__)
@click.argument("plot", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(plot: Path, inputs: tuple[Path, ...]) -> None:
    if len(inputs) % 2:
        raise click.UsageError(f"expected pairs of BAG and TRUTH.csv, but got {len(inputs)} paths")
    pairs = zip(inputs[::2], inputs[1::2], strict=True)
    write_plot(np.array([sample for pair in pairs for sample in collect_samples(*pair)], SAMPLE_TYPE), plot)


if __name__ == "__main__":
    main()
