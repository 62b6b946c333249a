"""Fine-tunes a locator on labelled frames from the real site."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import UNKNOWN, Site
from nlos_perception.inputs.recording import Recording
from nlos_perception.trained.model import Model
from nlos_training.evaluation.detections import detect_frames
from nlos_training.evaluation.truth import Truth, read_truth
from nlos_training.training.examples import Examples
from nlos_training.training.networks import LocatorNetwork
from nlos_training.training.optimise import iterate_minibatches, train_network

MIN_FRAMES = 100
STEPS, RATE, MINIBATCH_SIZE = 300, 0.003, 256
# Consecutive frames are correlated, so the recording is split into segments, and every fourth is held out.
SEGMENT_COUNT = 16
IGNORE_INDEX = -100  # the label that torch's cross-entropy skips


@dataclass(frozen=True)
class LabelledRecording:
    recording: Recording
    truth: Truth

    @classmethod
    def read(
        cls, site: Site, bag: Path, topic: str | None, truth_file: Path, truth_topic: str | None
    ) -> Self:
        """Read and validate all frames and labels, so that errors are reported before training starts."""
        recording = Recording(bag, topic, site.camera.transfer, levels=site.camera.levels)
        stamps, indices = zip(*((frame.stamp, frame.index) for frame in recording), strict=True)
        truth = read_truth(truth_file, stamps, truth_topic, indices)
        if invalid_labels := set(truth.label) - {*site.classes, UNKNOWN, ""}:
            raise NlosError(
                f"{truth_file}: the class `{min(invalid_labels)}` is not among the site's objects"
            )
        _require_frames(_get_labelled_mask(truth), f"{truth_file} gives the object's position")
        return cls(recording, truth)

    def extract_examples(self, model: Model) -> Examples:
        detections = detect_frames(Detector(model), self.recording)
        features = [detection.evidence.signal.features for _, detection in detections]
        mask = _get_labelled_mask(self.truth) & [each is not None for each in features]
        _require_frames(mask, f"{self.recording.path}: the labelled object is detected")
        label_indices = {name: index for index, name in enumerate([*model.site.classes, UNKNOWN])}
        frames = np.flatnonzero(mask)
        return Examples(
            np.array([features[frame] for frame in frames]),
            self.truth.xy[frames].astype(np.float32),
            np.array([label_indices.get(name, IGNORE_INDEX) for name in self.truth.label[frames]]),
            np.full(len(frames), np.inf),
            np.c_[np.zeros_like(frames), frames],
        )


def adapt_locator(
    locator: LocatorNetwork, rendered: Examples, real: Examples
) -> tuple[LocatorNetwork, dict[str, float]]:
    """Return the better of `locator` and its fine-tuned copy, and their errors on held-out `real` frames."""
    is_held_out = np.arange(len(real)) * SEGMENT_COUNT // len(real) % 4 == 2
    train, test = real.select_rows(~is_held_out), real.select_rows(is_held_out)
    tuned = copy.deepcopy(locator)
    # Half of each minibatch is rendered, to retain the positions and objects that the recording lacks.
    streams = [iterate_minibatches(examples.to_tensors(), MINIBATCH_SIZE) for examples in (train, rendered)]
    minibatches = ([*map(torch.cat, zip(*pair, strict=True))] for pair in zip(*streams, strict=True))
    train_network(tuned, tuned.compute_loss, minibatches, STEPS, "adapting", RATE)

    with torch.no_grad():
        features = torch.from_numpy(test.features)
        position_before, (position_after, covariance, _) = locator(features)[0], tuned(features)
    # Many epochs over few frames leave the network overconfident.
    tuned.calibrate_covariance(position_after.numpy() - test.xy, covariance.numpy())
    before_cm, after_cm = (
        100 * float(np.linalg.norm(position.numpy() - test.xy, axis=1).mean())
        for position in (position_before, position_after)
    )
    return tuned if after_cm < before_cm else locator, {"before_cm": before_cm, "after_cm": after_cm}


def _get_labelled_mask(truth: Truth) -> Array:
    return np.asarray((truth.scored == 1) & (truth.status == "object") & np.isfinite(truth.xy).all(1))


def _require_frames(mask: Array, description: str) -> None:
    if mask.sum() < MIN_FRAMES:
        raise NlosError(f"{description} in {mask.sum()} frames; adapting needs at least {MIN_FRAMES}")
