"""Occlusion sensitivity: masks parts of the view and scores a site's network again, without retraining."""

from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Signal
from nlos_perception.floor_plan.site import UNKNOWN
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.cells import Footprint, RectifiedCells
from nlos_perception.registration.floor import build_floor_grid
from nlos_perception.registration.working_image import compute_working_intrinsics
from nlos_perception.trained.fit import SubspaceFit
from nlos_perception.trained.model import Model

# Side of the masked block in corridor widths: the paper's 20 of 64 pixels. Its stride is half of that.
BLOCK_SIZE = 20 / 64
# Median intensity for the cells' noise weights. Only their ratios matter.
MEDIAN_INTENSITY = 0.25


class OcclusionSensitivity:
    """Scores `signals` one at a time, without tracking, against their true `xy` and `labels`."""

    def __init__(self, model: Model, signals: list[Signal], xy: Array, labels: Array) -> None:
        self._model, self._locator, self._xy, self._labels = model, model.load_network("locator"), xy, labels
        self._is_paper = model.manifest.recipe == "paper"
        self._cells = build_floor_grid(model.site.corner) if self._is_paper else model.cells
        self._inputs = np.array([signal.features if self._is_paper else signal.change for signal in signals])
        self._lightings = np.array([signal.lighting for signal in signals])
        camera = Camera(compute_working_intrinsics(model.manifest.intrinsics), model.camera.pose)
        self._footprint = Footprint(model.cells, model.site.corner, camera)

    def ablate_areas(self) -> dict[str, dict[str, float]]:
        """Scores with only one area visible. The first two are the paper's areas 1 and 2."""
        is_floor, is_past = self._cells.surface == 0, self._cells.centres[:, 0] > 0
        areas = {
            "floor past the corner": is_floor & is_past,
            "floor before the corner": is_floor & ~is_past,
            "floor": is_floor,
        }
        if not is_floor.all():
            areas |= {"walls": ~is_floor, "floor and walls": np.ones_like(is_floor)}
        return {name: self._score_visible_cells(mask) for name, mask in areas.items() if mask.any()}

    def occlude_blocks(self) -> dict[str, Any]:
        """Per cell, the mean scores over the blocks that mask it. `right_class` is NaN without labels."""
        corner, cells = self._model.site.corner, self._cells
        keys = np.c_[cells.surface, np.floor((cells.centres + 1e-6) / (BLOCK_SIZE * corner.width / 2))]
        totals, counts = np.zeros((len(keys), 2)), np.zeros(len(keys))
        for key in np.unique(keys, axis=0):
            is_masked = (keys[:, 0] == key[0]) & ((keys >= key) & (keys <= key + 1)).all(1)
            scores = self._score_visible_cells(~is_masked)
            totals[is_masked] += scores["error_cm"], scores.get("right_class", np.nan)
            counts[is_masked] += 1
        return {
            "frames": len(self._xy),
            "unhidden": self._score_visible_cells(np.ones(len(keys), bool)),
            "surface": [corner.junction.surface_names[index] for index in cells.surface],
            "corners": cells.corners,
            "error_cm": totals[:, 0] / counts,
            "right_class": totals[:, 1] / counts,
        }

    def _score_visible_cells(self, visible_mask: Array) -> dict[str, float]:
        positions, _, log_probabilities = self._locator.run_inference(self._compute_features(visible_mask))
        scores = {"error_cm": 100 * float(np.linalg.norm(positions - self._xy, axis=1).mean())}
        if (has_label := self._labels != "").any():
            predictions = np.array([*self._model.site.classes, UNKNOWN])[log_probabilities.argmax(1)]
            scores["right_class"] = float((predictions == self._labels)[has_label].mean())
        return scores

    def _compute_features(self, visible_mask: Array) -> Array:
        if self._is_paper:
            return np.asarray(self._inputs * visible_mask)
        subspace, features = self._model.subspace, dict[int, Array]()
        for lighting in np.unique(self._lightings):
            rows = np.flatnonzero(self._lightings == lighting)
            # The change is exactly zero in the cells that were invalid at run time.
            is_valid = visible_mask & ((self._inputs[rows] != 0).mean(0) > 0.5)
            intensity = np.minimum(MEDIAN_INTENSITY * np.exp(subspace.empty_log_intensity[lighting]), 1)
            cells = RectifiedCells(self._footprint, intensity, is_valid if is_valid.any() else visible_mask)
            fit = SubspaceFit.from_static_camera(subspace, lighting, cells)
            solution = fit.solve_change(self._inputs[rows].astype(np.float32))
            features |= dict(
                zip(rows, fit.compute_features(solution.coefficients, solution.noise), strict=True)
            )
        return np.array([features[row] for row in sorted(features)])
