"""Pairs each camera frame with the image that the hidden screen showed during its exposure."""

from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import Transfer
from nlos_perception.inputs.recording import Recording
from nlos_training.mirror.checks import check_recording
from nlos_training.mirror.frame_store import FrameStore, open_recording
from nlos_training.mirror.svd import compute_truncated_svd
from nlos_training.mirror.validation import MIN_SCORE, BayesianRidge, DctFeatures, compute_patch_means

MAX_DELAY_S = 10
MAX_SCORED_FRAMES = 6500
MIN_PAIR_COUNT = 20
# Every delay is scored with the low-frequency features; the finalists are rescored with all features.
COARSE_FEATURE_COUNT = 64
PEAK_COUNT = 12
SUBFRAME_OFFSETS = np.array([0, -1, 1, -2, 2, -3, 3]) / 4  # in frames, around each peak
FINALIST_COUNT = 3
TARGET_RANK = 8
# Above this `compute_step_variance`, the shown images are independent patterns and not a video.
MIN_PATTERN_STEP_VARIANCE = 0.4
MAX_NEGATIVE_FRACTION = 0.1


class FramePairs:
    """`shown` is a topic of the bag, or a recording of its own that began within ten seconds of it.

    `score` is the fraction of the held-out frames' variance that the shown images explain.
    """

    def __init__(
        self,
        bag: Path,
        shown: str,
        topic: str | None,
        max_pixel_count: int,
        transfer: Transfer = "auto",
        grey: bool = False,
    ) -> None:
        is_separate_file = Path(shown).exists()
        camera = open_recording(bag, topic, transfer)
        screen = Recording(shown, pose_topic="") if is_separate_file else Recording(bag, shown, pose_topic="")
        if not is_separate_file and screen.topic == camera.topic:
            raise NlosError(
                f"--shown names the camera's own topic, {camera.topic}; name the camera with --topic"
            )
        self.camera = FrameStore(camera, grey=grey)
        check_recording(self.camera)
        self.shown = FrameStore(screen, max_pixel_count, grey, min_frame_count=4)
        for store in (self.camera, self.shown):
            if store.period_ns <= 0 or (np.diff(store.stamps) < 0).any():
                raise NlosError(
                    f"{store.name}: its stamps are constant or run backwards, so frames cannot be paired"
                )
        self._shown_times = self.shown.stamps - (self.shown if is_separate_file else self.camera).stamps[0]
        self._times = self.camera.stamps - self.camera.stamps[0]
        self._scored_indices = self.camera.sample_indices(MAX_SCORED_FRAMES)
        self._dct = DctFeatures(*self.shown.shape[1:])
        self._features, self._targets = self._extract_features()
        self._max_delay = min(round(MAX_DELAY_S * self.camera.fps), len(self.camera) // 3)
        self._delay = self._find_delay()  # camera frames
        self.score = self._validate_pairing()
        self.delay_s = self._delay / self.camera.fps
        # The frames for which a shown image was recorded.
        self.indices = np.flatnonzero(self._find_shown_indices(self._times, self._delay)[2])

    def read_shown_images(self, indices: Array) -> Array:
        """Return the mean image on the screen during the exposure of each frame at `indices`."""
        earlier, later, _ = self._find_shown_indices(self._times[indices], self._delay)
        fraction = np.float32(self._delay % 1)
        return np.asarray(
            fraction * self.shown.read_frames(earlier) + (1 - fraction) * self.shown.read_frames(later)
        )

    def _find_shown_indices(self, times: Array, delay: float) -> tuple[Array, Array, Array]:
        """Return the two shown images that each exposure may overlap, and whether both were recorded."""
        exposure_times = times - self.camera.period_ns * (
            np.array([[np.ceil(delay)], [np.floor(delay)]]) - 0.5
        )
        earlier, later = np.searchsorted(self._shown_times, exposure_times, "right") - 1
        covered = (earlier >= 0) & (exposure_times[1] < self._shown_times[-1] + self.shown.period_ns)
        return earlier, later, covered

    def _extract_features(self) -> tuple[Array, Array]:
        """Return the DCT features and the patch means, in the channel with the highest variance."""
        variances = self.shown.sample_frames(200).var(0).sum((1, 2))
        has_same_channels = self.shown.shape[0] == self.camera.shape[0]
        channel = int(variances.argmax()) if has_same_channels else self.camera.shape[0] // 2
        features = np.concatenate(
            [
                self._dct.transform_images(chunk[:, channel] if has_same_channels else chunk.mean(1))
                for chunk in self.shown.read_chunks()
            ]
        )
        if not np.ptp(features, axis=0).max() > 1e-3:
            raise NlosError(f"nothing changes in {self.shown.name}")
        return features, compute_patch_means(self.camera, channel, self._scored_indices)

    def _pair_samples(
        self, delay: float, targets: Array, feature_count: int | None = None
    ) -> tuple[Array, Array]:
        earlier, later, covered = self._find_shown_indices(self._times[self._scored_indices], delay)
        features = self._features[later[covered], :feature_count]
        if fraction := delay % 1:
            features += fraction * (self._features[earlier[covered], :feature_count] - features)
        return features, targets[covered]

    def _find_delay(self) -> float:
        """Return the delay, in camera frames, with the highest marginal likelihood."""
        components = compute_truncated_svd(self._targets - self._targets.mean(0), TARGET_RANK)[0]

        def compute_evidence(delay: float, feature_count: int | None = COARSE_FEATURE_COUNT) -> float:
            features, targets = self._pair_samples(delay, components, feature_count)
            return (
                BayesianRidge(features, targets).log_evidence if len(features) >= MIN_PAIR_COUNT else -np.inf
            )

        delays = np.arange(-self._max_delay, self._max_delay + 1)
        evidence = np.array([compute_evidence(float(delay)) for delay in delays])
        peaks = np.flatnonzero(evidence == maximum_filter1d(evidence, 3))
        best = sorted(peaks, key=lambda peak: (-evidence[peak], abs(delays[peak])))[:PEAK_COUNT]
        refined = [max(delays[peak] + SUBFRAME_OFFSETS, key=compute_evidence) for peak in best]
        finalists = sorted(refined, key=compute_evidence, reverse=True)[:FINALIST_COUNT]
        return float(max(finalists, key=lambda delay: compute_evidence(delay, None)))

    def _validate_pairing(self) -> float:
        """Return the held-out score. Raise `NlosError` if the pairs give no physical transport."""
        features, targets = self._pair_samples(self._delay, self._targets)
        score = negative_fraction = 0.0
        if len(features) >= MIN_PAIR_COUNT:
            fit = BayesianRidge(features, targets)
            is_pattern_sequence = self._dct.compute_step_variance(features) > MIN_PATTERN_STEP_VARIANCE
            score = fit.cross_validate(interleaved=is_pattern_sequence)
            # Repeats of a pattern predict each other even under a wrong pairing, so also test the
            # transport's sign. That requires the total intensity to vary.
            if is_pattern_sequence and np.ptp(features[:, 0]) > 0.01 * np.ptp(features, axis=0).max():
                negative_fraction = self._dct.compute_negative_fraction(fit.weights)
        if score < MIN_SCORE or negative_fraction > MAX_NEGATIVE_FRACTION:
            cause = f"scores {score:.2f} on held-out frames" if score < MIN_SCORE else "needs negative light"
            raise NlosError(
                f"the camera does not follow {self.shown.name} at any delay up to "
                f"{self._max_delay / self.camera.fps:.1f} s (the best transport {cause}): "
                "check that both were recorded together, by one clock and at a fixed exposure"
            )
        if (features[:, :9].var(0) < 1e-3 * self._features[:, :9].var(0)).any():
            raise NlosError(
                f"the camera missed the coarsest patterns of {self.shown.name}: "
                "start it before they do, and stop it after them"
            )
        return score
