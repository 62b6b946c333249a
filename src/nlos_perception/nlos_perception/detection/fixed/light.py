"""Tests the smooth changes in a fixed camera's image for a hidden person."""

import math

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import Measurement, Transition
from nlos_perception.detection.fixed.blob_filter import MOTION, PRESENCE, STEP, BlobFilter, BlobMatch
from nlos_perception.detection.fixed.episode import MIN_ARRIVAL_S, Episode
from nlos_perception.detection.fixed.lamps import LampModel
from nlos_perception.detection.fixed.transients import MAX_TRANSIENT_S, MIN_LARGE_STEP, TransientDetector
from nlos_perception.detection.history import MOTION_BASELINE_S, FrameHistory
from nlos_perception.detection.statistics import DelayQueue
from nlos_perception.detection.status import Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.registration.clock import FrameClock

AVERAGING_S = 0.08
BACKGROUND_TIME_CONSTANT_S = 1.5
SENSITIVITY_TIME_CONSTANT_S = 0.5
REBUILD_INTERVAL_S = 0.4
# Frames within one average are correlated, so only one of them is learned.
LEARNING_INTERVAL_S = 0.075
# An episode with no arrival ends after this time without motion.
EPISODE_TIMEOUT_S = 0.4
# An arrival needs a score of this multiple of `Thresholds.detect`.
ARRIVAL_SCORE_RATIO = 3.0
# Scales the scores that are more often not from a person: drift, and motion just after someone was in view.
WEAK_EVIDENCE_RATIO = 0.75
# Frames with motion count this much in the noise estimate, so that a lasting disturbance is learned.
MOTION_LEARNING_WEIGHT = 0.05


class LightAnalyzer:
    """The caller advances `clock` and adds each frame to `history`."""

    def __init__(self, blob_filter: BlobFilter, history: FrameHistory, clock: FrameClock) -> None:
        self.change: Array | None = None  # rows × columns, against the background, without nuisances
        self.peak_position: tuple[float, float] | None = None
        self._filter = blob_filter
        self._history = history
        self._clock = clock
        self._transients = TransientDetector()
        self._learning_queue: DelayQueue[tuple[BlobMatch, Array, float]] = DelayQueue()
        self._episode: Episode | None = None
        self._background: Array = np.zeros(0)
        # Starting at 0 withholds CLEAR until the first motion baseline has passed.
        self._detectable_fraction = 0.0
        self._interval_s = 0.0  # since the previous measurement
        self._unlearned_s = 0.0
        self.reset_view()

    def reset_view(self) -> None:
        """Forget the scene, but not the camera's noise."""
        self._lamps = LampModel()
        self._rebuild_time_s = -math.inf
        self._end_episode()

    def measure_frame(
        self, observation: CellObservation, is_in_view: bool, thresholds: Thresholds
    ) -> Measurement:
        clock = self._clock
        self._interval_s = observation.baseline_s
        if clock.time_s - self._rebuild_time_s >= REBUILD_INTERVAL_S:
            self._rebuild_filter(observation)
        recent = self._history.compute_mean(0, AVERAGING_S)
        baseline_s = max(MOTION_BASELINE_S, 1.01 * self._interval_s)
        earlier = self._history.compute_mean(baseline_s, baseline_s + AVERAGING_S)
        changes = np.array([recent - self._background, recent - earlier, observation.change])
        match = self._filter.match_changes(changes, observation.is_valid, self._interval_s)
        self.change = match.residual[PRESENCE].reshape(self._filter.shape)

        # A moving person's steps vary, so during an episode only large ones count.
        min_step = 0.0 if self._episode is None else MIN_LARGE_STEP if self._episode.is_held else math.inf
        has_foreground = bool(observation.covariates["labels"].any())
        is_step = self._transients.detect_step(
            match, clock.time_s, thresholds.detect, min_step, has_foreground
        )
        if is_step or observation.covariates["is_relighting"]:
            return self._adopt_illumination(observation, match)

        presence, motion = self._compute_scores(match)
        if self._episode is None and (is_in_view or max(presence, motion) > thresholds.detect):
            self._learning_queue.clear()
            self._episode = Episode(clock.time_s, self._transients.get_confirmation_delay(clock.time_s))
        if self._episode and not self._continue_episode(self._episode, match, motion, is_in_view, thresholds):
            presence = motion = 0.0
        self._learn_scene(observation, match, recent)

        # The average ignores the noise of single key frames.
        fraction = self._filter.compute_detectable_fraction(
            match, thresholds.min_light_change, thresholds.suspect
        )
        gain = min(self._interval_s / SENSITIVITY_TIME_CONSTANT_S, 1)
        self._detectable_fraction += gain * (fraction - self._detectable_fraction)
        episode = self._episode
        return Measurement(
            clock.interval_s,
            score=max(presence, motion),
            detection_probability=self._detectable_fraction,
            is_moving=motion > thresholds.detect,
            ambiguity=Reason.UNSURE
            if episode and clock.time_s < episode.confirmation_time_s
            else Reason.NONE,
            transition=Transition.ARRIVAL if episode and episode.is_held else Transition.DEPARTURE,
        )

    def _rebuild_filter(self, observation: CellObservation) -> None:
        """Also learns a light source, if one explains the last two motion baselines."""
        shape = self._filter.shape
        if self._history.duration_s >= 2 * MOTION_BASELINE_S:
            ages_s = np.arange(3) * MOTION_BASELINE_S
            frames = [self._history.compute_mean(age_s, age_s + AVERAGING_S) for age_s in ages_s]
            first, second = np.diff(frames, axis=0).reshape(2, *shape)
            self._lamps.learn_change(
                first, second, (self._filter.weights * observation.is_valid).reshape(shape)
            )
        self._filter.rebuild_filter(observation, self._lamps.patterns)
        self._rebuild_time_s = self._clock.time_s

    def _adopt_illumination(self, observation: CellObservation, match: BlobMatch) -> Measurement:
        """Replace the background, except for the effect of a person who was detected before the change."""
        self._history.clear(1)
        if self._lamps.patterns and match.nuisance_rms[STEP] > MIN_LARGE_STEP:
            # Other lamps alter a window's relative pattern, and learning it again takes time.
            self._transients.maximize_delay(self._clock.time_s)
        self._filter.start_settling(float(match.nuisance_rms[STEP]))
        self._rebuild_time_s = -math.inf
        episode = self._episode
        if episode and episode.last_motion_time_s - episode.start_time_s >= MIN_ARRIVAL_S:
            episode.mark_relighting()
            self._background = observation.log_intensity - episode.change
        else:
            self._end_episode()
        transition = Transition.ARRIVAL if self._episode and self._episode.is_held else Transition.DEPARTURE
        return Measurement(self._clock.interval_s, ambiguity=Reason.CHANGED, transition=transition)

    def _compute_scores(self, match: BlobMatch) -> tuple[float, float]:
        """Return the scores of presence and of motion."""
        presence, motion = match.z_score[PRESENCE], match.z_score[MOTION]
        if self._episode is None:
            # Motion that restores the background is the end of a transient.
            return WEAK_EVIDENCE_RATIO * float(presence.max()), float(np.minimum(motion, 2 * presence).max())
        if self._episode.was_in_view:
            # Exposure control and codecs leave traces of whoever was in view.
            return 0.0, WEAK_EVIDENCE_RATIO * float(motion.max())
        return float(presence.max()), float(motion.max())

    def _continue_episode(
        self, episode: Episode, match: BlobMatch, motion: float, is_in_view: bool, thresholds: Thresholds
    ) -> bool:
        """Update `episode`, or end it and return False."""
        time_s = self._clock.time_s
        release_score = thresholds.detect * thresholds.release_ratio
        presence = float(match.z_score[PRESENCE].max())
        if motion > release_score or is_in_view:
            episode.last_motion_time_s = time_s
        still_s = time_s - episode.last_motion_time_s
        episode.in_view_s += self._interval_s * is_in_view
        episode.peak_score = max(episode.peak_score, presence)
        change = match.residual[PRESENCE].astype(np.float32)
        episode.add_change(
            time_s, change, float(self._filter.compute_rms(self._filter.smooth_blocks(change)))
        )
        self.peak_position = self._filter.locate_peak(match)

        min_score = release_score if episode.is_held else ARRIVAL_SCORE_RATIO * thresholds.detect
        episode.is_held = presence > min_score and still_s < thresholds.stop_timeout_s and episode.is_arrival
        episode.has_stopped |= episode.is_held and still_s > EPISODE_TIMEOUT_S
        if episode.is_held or is_in_view:
            return True
        has_vanished = episode.was_in_view or presence < min(release_score, episode.peak_score / 2)
        if has_vanished and time_s - episode.start_time_s <= MAX_TRANSIENT_S:
            self._transients.add_transient(time_s)
            self._history.clear(1)
            if not episode.was_in_view:
                self._episode = None  # The background still holds.
                return False
        elif still_s <= EPISODE_TIMEOUT_S:
            return True
        self._end_episode()
        return False

    def _end_episode(self) -> None:
        self._episode = None
        self._background = self._history.compute_mean(0, AVERAGING_S)
        self._learning_queue.clear()

    def _learn_scene(self, observation: CellObservation, match: BlobMatch, recent: Array) -> None:
        episode, time_s, step_s = self._episode, self._clock.time_s, self._interval_s
        self._unlearned_s += step_s
        if self._unlearned_s < LEARNING_INTERVAL_S:
            return
        step_s, self._unlearned_s = self._unlearned_s, 0.0
        gain = np.float32(min(step_s / BACKGROUND_TIME_CONSTANT_S, 1))
        if episode is None:
            self._filter.learn_level(match, step_s)
            for old_match, frame, interval_s in self._learning_queue.push_item(
                time_s, (match, recent, step_s)
            ):
                self._filter.learn_noise(old_match, observation.variance, interval_s)
                self._filter.learn_gain_response(old_match, interval_s)
                self._background = self._background + gain * (frame - self._background)
        else:
            if time_s - episode.last_motion_time_s > EPISODE_TIMEOUT_S:
                # Follow drift, but not the effect of the person who is held.
                drift = recent - self._background - episode.estimate_held_effect(self._filter.weights)
                self._background = self._background + gain * drift
            elif not episode.was_in_view:
                self._filter.learn_level(match, MOTION_LEARNING_WEIGHT * step_s)
                self._filter.learn_noise(match, observation.variance, MOTION_LEARNING_WEIGHT * step_s)
        if episode is None or episode.was_in_view:
            # Masked blocks follow the image, so that they match the background when they are valid again.
            is_measured = observation.is_valid & self._filter.is_valid
            self._background = np.where(is_measured, self._background, recent - match.gain[PRESENCE])
