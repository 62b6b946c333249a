"""Repeats the tables and figures of the flash paper, for its own recipe and for the default one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.corner.detection import Detection
from nlos_perception.corner.detector import Detector
from nlos_perception.modes.setup import Background, Setup
from nlos_perception.trained.model import Model
from nlos_perception.visualization.viewer import Viewer
from nlos_perception.visualization.virtual_camera import VirtualCamera
from nlos_training.evaluation.sensitivity import OcclusionSensitivity
from nlos_training.experiments import Paper, Plot, Section, Table, run_experiments
from nlos_training.flash.hallway import GRID_SIZE, SITE_FILE, TRACK_LENGTH, Hallway
from nlos_training.render.placement import Placement
from nlos_training.training.train import Recipe, train_site
from nlos_training.training.view import draw_target, score_images

PAPER = Paper(
    title="Flash Photography for Data-Driven Hidden Scene Recovery",
    citation="Matthew Tancik, Guy Satat and Ramesh Raskar, arXiv:1810.11710, 2018",
    url="https://arxiv.org/abs/1810.11710",
    bibtex="""@article{tancik2018flash,
  title   = {Flash Photography for Data-Driven Hidden Scene Recovery},
  author  = {Tancik, Matthew and Satat, Guy and Raskar, Ramesh},
  journal = {arXiv preprint arXiv:1810.11710},
  year    = {2018}
}""",
)
PUBLISHED = "published (real camera)"
RECIPES: tuple[Recipe, ...] = ("paper", "default")
FRAME_RATE_HZ = 30
# Numbers of frames: empty at the start, at each grid position, empty between them, unscored after a change.
LEAD_FRAMES, POSITION_FRAMES, GAP_FRAMES, SETTLING_FRAMES = 36, 6, 5, 3
NEAR_DISTANCE_M = 0.25


@dataclass(frozen=True)
class Settings:
    default_effort: float = 1.0
    paper_effort: float = 1.0
    photon_count: int = 40_000_000
    rays_per_steradian: int = 24
    seed: int = 0


QUICK_SETTINGS = Settings(0.2, 0.04, 10_000_000, 6)


class Result(NamedTuple):
    """One scored frame in which the object was detected."""

    placement: Placement
    detection: Detection
    xy: Array
    label: str

    @property
    def error_cm(self) -> float:
        return 100 * float(np.linalg.norm(self.xy - self.placement.xy))


class FlashExperiments:
    def __init__(self, settings: Settings, work_directory: Path) -> None:
        self._settings, self._directory = settings, work_directory

    @cached_property
    def hallway(self) -> Hallway:
        settings = self._settings
        return Hallway(self._directory, settings.photon_count, settings.rays_per_steradian, settings.seed)

    @cached_property
    def models(self) -> dict[Recipe, Model]:
        efforts = self._settings.paper_effort, self._settings.default_effort
        for recipe, effort in zip(RECIPES, efforts, strict=True):
            if not (directory := self._directory / recipe).exists():
                train_site(SITE_FILE, directory, effort=effort, recipe=recipe, seed=self._settings.seed)
        return {recipe: Model.load(self._directory / recipe) for recipe in RECIPES}

    @cached_property
    def grid_results(self) -> dict[Recipe, list[Result]]:
        script: list[tuple[int | None, bool]] = [(None, False)] * LEAD_FRAMES
        for index in range(len(self.hallway.grid)):
            script += [(index, frame >= SETTLING_FRAMES) for frame in range(POSITION_FRAMES)]
            script += [(None, False)] * GAP_FRAMES
        return self._detect_frames(script, "reference")

    def report_training(self, _: Path) -> Section:
        logs = sorted(path for model in self.models.values() for path in model.directory.glob("*.loss.csv"))
        figure = Figure((12, 5), layout="constrained")
        for number, path in enumerate(logs, 1):
            step, loss, validation_loss = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2).T
            axes = figure.add_subplot(
                2, 4, number, xlabel="step", title=f"{path.parent.name}: {path.name.split('.')[0]}"
            )
            axes.plot(step, loss, ".-", step, validation_loss, ".-", markersize=3)
        keys = ["error_cm", "right_class", "view_iou", "view_error_ratio"]
        rows = [
            [recipe, *map(model.manifest.expected_scores.get, keys)] for recipe, model in self.models.items()
        ]
        return Section(
            title="Training",
            text="Both recipes train on radiosity renders of the site file. All later sections test them on "
            "simulated frames from a photon tracer, of one matte hallway that deviates from that file.",
            tables=[
                Table(caption="Held-out radiosity renders, per frame", columns=["recipe", *keys], rows=rows)
            ],
            plots=[Plot.from_figure(figure, "Training loss (blue) and validation loss (orange)")],
        )

    def report_grid(self, _: Path) -> Section:
        frame_count = len(self.hallway.grid) * (POSITION_FRAMES - SETTLING_FRAMES)
        positions = np.array([placement.xy for placement in self.hallway.grid[: GRID_SIZE**2]])
        rows: list[list[str | float | None]] = [[PUBLISHED, None, 2.61, 1.71, 3.21, 0.877]]
        figure = Figure((9, 4.5), layout="constrained")
        for axes, (recipe, results) in zip(figure.subplots(1, 2), self.grid_results.items(), strict=True):
            near = [result for result in results if abs(result.placement.xy[1]) <= NEAR_DISTANCE_M]
            far = [result for result in results if abs(result.placement.xy[1]) > NEAR_DISTANCE_M]
            error_cm, accuracy = self._summarize_results(results)
            near_cm, far_cm = (self._summarize_results(part)[0] for part in (near, far))
            rows.append([recipe, len(results) / frame_count, error_cm, near_cm, far_cm, accuracy])
            for result in results:
                axes.plot(
                    *np.c_[result.placement.xy, result.xy], "-o", color="C0", markevery=[1], ms=2, lw=0.3
                )
            axes.plot(*positions.T, "+", color="C3", ms=12)
            axes.set(title=recipe, aspect="equal", xlabel="x (m)", ylabel="y (m)")
        columns = ["recipe", "detected", "error (cm)", "within 25 cm", "beyond 25 cm", "class accuracy"]
        return Section(
            title="Localization on a 5 × 5 grid (Figure 4a)",
            text="Each object stands at each position. Distances are measured down the hidden leg.",
            tables=[Table(caption="Means over the frames with a detection", columns=columns, rows=rows)],
            plots=[Plot.from_figure(figure, "True positions (red) and estimates (blue)")],
        )

    def report_confusion(self, _: Path) -> Section:
        classes, tables = self.hallway.site.classes, []
        predictions = [*classes, "unknown"]
        for recipe, results in self.grid_results.items():
            counts = np.zeros((len(classes), len(predictions)))
            for result in results:
                counts[result.placement.label, predictions.index(result.label)] += 1
            fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
            rows = [[name, *row] for name, row in zip(classes, fractions.tolist(), strict=True)]
            tables.append(
                Table(caption=f"Recipe `{recipe}`", columns=["true class", *predictions], rows=rows)
            )
        return Section(
            title="Confusion matrix (Figure 5)", text="Fractions of the grid's frames.", tables=tables
        )

    def report_tracks(self, _: Path) -> Section:
        first = len(self.hallway.grid)
        laps: list[tuple[int | None, bool]] = [
            (first + i % TRACK_LENGTH, i >= TRACK_LENGTH) for i in range(2 * TRACK_LENGTH)
        ]
        published: dict[Background, tuple[float, float]] = {
            "reference": (2.61, 0.877),
            "minimum": (5.37, 0.792),
            "mean": (12.26, 0.389),
        }
        rows: list[list[str | float | None]] = []
        figure = Figure((12, 4.5), layout="constrained")
        for axes, (background, scores) in zip(figure.subplots(1, 3), published.items(), strict=True):
            lead = [(None, False)] * LEAD_FRAMES * (background == "reference")
            rows.append([background, PUBLISHED, None, *scores])
            axes.plot(*np.array([placement.xy for placement in self.hallway.track]).T, "k", label="truth")
            for recipe, results in self._detect_frames([*lead, *laps], background).items():
                rows.append(
                    [background, recipe, len(results) / TRACK_LENGTH, *self._summarize_results(results)]
                )
                axes.plot(*np.reshape([result.xy for result in results], (-1, 2)).T, ".-", label=recipe)
            axes.set(title=f"background: {background}", aspect="equal", xlabel="x (m)", ylabel="y (m)")
            axes.legend()
        columns = ["background", "recipe", "detected", "error (cm)", "class accuracy"]
        return Section(
            title="Tracks and backgrounds (Figure 4b)",
            text="The second lap of a figure of eight. `reference` starts with the empty scene. "
            "`minimum` and `mean` never see it, and use the frames so far, where the paper uses the whole "
            "video. The published figures are for the grid.",
            tables=[Table(caption="Means over the frames with a detection", columns=columns, rows=rows)],
            plots=[Plot.from_figure(figure, "Tracks")],
        )

    def report_sensitivity(self, _: Path) -> Section:
        rows: list[list[str | float | None]] = []
        figure, classes = Figure((10, 6), layout="constrained"), self.hallway.site.classes
        for axes_row, (recipe, results) in zip(figure.subplots(2, 2), self.grid_results.items(), strict=True):
            model = self.models[recipe]
            sensitivity = OcclusionSensitivity(
                model,
                [result.detection.evidence.signal for result in results],
                np.array([result.placement.xy for result in results]),
                np.array([classes[result.placement.label] for result in results]),
            )
            rows += [[recipe, area, *scores.values()] for area, scores in sensitivity.ablate_areas().items()]
            maps = sensitivity.occlude_blocks()
            polygons = list(model.camera.project(maps["corners"]))
            for axes, key, colormap in zip(
                axes_row, ("error_cm", "right_class"), ("magma", "magma_r"), strict=True
            ):
                cells = axes.add_collection(
                    PolyCollection(polygons, array=maps[key], cmap=colormap, edgecolors="face")
                )
                axes.plot(*model.camera.project(np.zeros((1, 3))).T, "co")
                axes.set(title=f"{recipe}: {key}", aspect="equal", xticks=[], yticks=[])
                axes.invert_yaxis()
                figure.colorbar(cells, shrink=0.7)
        columns = ["recipe", "visible area", "error (cm)", "class accuracy"]
        return Section(
            title="Where the information lies",
            text="Parts of the grid's frames are masked, without retraining, and scored one at a time.",
            tables=[Table(caption="One area alone", columns=columns, rows=rows)],
            plots=[
                Plot.from_figure(
                    figure, "Scores with a block masked; bright matters most. Cyan is the corner."
                )
            ],
        )

    def report_views(self, _: Path) -> Section:
        camera, rows = VirtualCamera(self.hallway.site), []
        figure, column_count = Figure((12, 6.4), layout="constrained"), 8
        for number, (recipe, results) in enumerate(self.grid_results.items()):
            viewer = Viewer(self.models[recipe])
            inputs = [(r.detection.evidence.signal.features, r.detection.measurement) for r in results]
            images = np.array([viewer.predict_view(f, m)[0] for f, m in inputs if f is not None and m])
            targets = np.array([draw_target(camera, result.placement) for result in results]) / 255
            rows.append([recipe, *score_images(camera, images, targets).values()])
            columns = np.linspace(0, len(images) - 1, column_count).astype(int)
            axes = figure.add_subplot(
                2, 1, number + 1, title=f"truth, and recipe {recipe}", xticks=[], yticks=[]
            )
            axes.imshow(
                np.block([list(targets[columns]), list(images[columns])]), cmap="gray", vmin=0, vmax=1
            )
        return Section(
            title="Views from the VAE (Figure 6)",
            text="The hidden leg as seen from the wall that faces it, for the grid's frames.",
            tables=[
                Table(
                    caption="Scores",
                    columns=["recipe", "silhouette IoU", "squared error / variance"],
                    rows=rows,
                )
            ],
            plots=[Plot.from_figure(figure, "Evenly spaced frames")],
        )

    def _detect_frames(
        self, script: Sequence[tuple[int | None, bool]], background: Background
    ) -> dict[Recipe, list[Result]]:
        """Run both models on frames given as (placement index or None, whether the frame is scored)."""
        placements, rng = (
            [*self.hallway.grid, *self.hallway.track],
            np.random.default_rng(self._settings.seed),
        )
        detectors = {
            recipe: Detector(model, Setup(background=background)) for recipe, model in self.models.items()
        }
        results: dict[Recipe, list[Result]] = {recipe: [] for recipe in RECIPES}
        for frame, (index, is_scored) in enumerate(tqdm(script, "detecting", mininterval=1)):
            pixels = self.hallway.capture_frame(index, rng)
            for recipe, detector in detectors.items():
                detection = detector.process_image(pixels, 1 + frame / FRAME_RATE_HZ)
                if is_scored and index is not None and detection.track and detection.classification:
                    xy, label = detection.track.state[:2], detection.classification.label
                    results[recipe].append(Result(placements[index], detection, xy, label))
        return results

    def _summarize_results(self, results: Sequence[Result]) -> tuple[float | None, float | None]:
        """Return the mean error in cm, and the class accuracy."""
        if not results:
            return None, None
        is_correct = [result.label == self.hallway.site.classes[result.placement.label] for result in results]
        return float(np.mean([result.error_cm for result in results])), float(np.mean(is_correct))


def reproduce_flash_paper(output_directory: Path, settings: Settings) -> Path:
    """Run the experiments that `output_directory` lacks, and return the path of the page."""
    experiments = FlashExperiments(settings, output_directory / "work")
    names = "training", "grid", "confusion", "tracks", "sensitivity", "views"
    sections = {name: getattr(experiments, f"report_{name}") for name in names}
    return run_experiments(PAPER, sections, asdict(settings), output_directory)
