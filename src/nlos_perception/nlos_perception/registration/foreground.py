"""Segments what is in a fixed camera's image itself: persons, objects that were left, and overlays.

Light from a hidden person is smooth, whereas anything in view changes the image's texture. Each connected
component of changed blocks stays in the foreground for as long as it keeps moving, however slightly.
"""

from enum import IntEnum

import cv2
import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.registration.blocks import BlockImage

# A block's texture has changed if the mean square difference exceeds the sum of three terms: NOISE_FACTOR
# times its noise, an absolute floor, and a fraction of its texture energy (for tone curves and vibration).
NOISE_FACTOR = 5.0
FOREGROUND_FLOOR = 0.025**2
FOREGROUND_TEXTURE_FRACTION = 0.25**2
MOVEMENT_FLOOR = 0.01**2
MOVEMENT_TEXTURE_FRACTION = 0.15**2
# A block with this multiple of the median noise shows an overlay or a screen, and is invalid.
MAX_NOISE_RATIO = 20.0
MIN_MOVED_BLOCK_COUNT = 2
BACKGROUND_TIME_CONSTANT_S = 2.0
# While no block is near its threshold, the model is updated only at this interval.
STATIC_UPDATE_INTERVAL_S = 0.15
NOISE_RISE_TIME_S = 1.0
NOISE_DECAY_TIME_S = 10.0
# Foreground blocks are learned as noise only up to this multiple of the threshold.
MAX_NOISE_EXCESS = 3.0
# A component of so few blocks may be foliage or an insect. It rules out CLEAR, but is not an object.
MAX_FOLIAGE_AREA = 3

# A component is an object once it has moved in this many frames. Overlays and lamps change in one step.
MIN_MOVEMENT_COUNT = 2
# Components of at most this height, as a fraction of the image's, may be text, which a codec refines for a
# few frames. They need more movements, and are masked after THIN_TIMEOUT_S without one.
MAX_THIN_HEIGHT = 0.13
MIN_THIN_MOVEMENT_COUNT = 4
THIN_TIMEOUT_S = 0.2
# Seconds without movement after which a component becomes background; see `select_timeout`. The long timeout
# applies to one that moved for MIN_ARRIVAL_S and stopped as a whole. Luggage is a small part of its carrier.
BRIEF_TIMEOUT_S = 2.0
SHORT_TIMEOUT_S = 3.5
LONG_TIMEOUT_S = 30.0
MIN_ARRIVAL_S = 0.7
MIN_AREA_RATIO = 0.6
# Still smaller remainders are traces in a codec or in the background model.
MAX_TRACE_AREA_RATIO = 0.1
TRACE_TIMEOUT_S = 1.0
PEAK_AREA_TIME_CONSTANT_S = 2.0
# Blocks stay invalid for this long after the foreground has left them, which covers the motion baseline.
INVALID_DURATION_S = 0.6
# Recorders draw within this fraction of the height from the top or bottom. Digits differ in extent, so the
# blocks around them stay invalid for OVERLAY_DURATION_S.
OVERLAY_MARGIN = 0.17
OVERLAY_DURATION_S = 15.0

NEIGHBORHOOD = np.ones((3, 3), np.uint8)
TEXT_NEIGHBORHOOD = np.ones((1, 5), np.uint8)


class BlockLabel(IntEnum):
    BACKGROUND = 0
    UNCONFIRMED = 1
    OBJECT = 2


class ForegroundSegmenter:
    """Its arrays are per block, except for the backgrounds and `_anchor`, which are textures."""

    def __init__(self, blocks: BlockImage, noise_energy: Array) -> None:
        """`noise_energy` is the mean square noise of each block's texture."""
        # Relative to the nominal variance, so that it follows the intensity.
        self._noise_ratio = noise_energy / blocks.variance
        self._movement_count = np.zeros_like(noise_energy)
        self._peak_area = np.zeros_like(noise_energy)
        self._still_s = np.zeros_like(noise_energy)
        self._invalid_s = np.zeros_like(noise_energy)
        self._min_threshold = np.zeros_like(noise_energy)
        self._skipped_s = 0.0
        self.is_valid: Array = np.ones(noise_energy.shape, bool)
        self.reset_background(blocks)

    def reset_background(self, blocks: BlockImage) -> None:
        self._background = blocks.texture
        # The background before the last absorption. It returns when the absorbed object leaves.
        self._former_background = blocks.texture
        # The texture at each block's last movement. Comparing with it detects slow and fast movements alike.
        self._anchor = blocks.texture
        self._previous_texture = blocks.texture
        self._was_relighting = False
        self.labels: Array = np.zeros(blocks.intensity.shape, np.uint8)

    def segment_frame(self, blocks: BlockImage, mask: Array, interval_s: float, is_relighting: bool) -> None:
        """Update `labels` and `is_valid` within `mask`. With `is_relighting`, no new component starts."""
        energy = self._compute_energy(blocks, self._background)
        previous_texture, self._previous_texture = self._previous_texture, blocks.texture
        self._skipped_s += interval_s
        if not (is_relighting or self.labels.any() or (energy > self._min_threshold).any()):
            if self._skipped_s < STATIC_UPDATE_INTERVAL_S:
                return
            interval_s = self._skipped_s
        self._skipped_s = 0.0
        texture_energy = blocks.average_blocks(np.square(self._background))
        noise = self._noise_ratio * blocks.variance + np.float32(1e-9)
        # Key frames and vibration affect most blocks at once, which no person does.
        noise_gain = max(float(compute_upper_median((energy / noise)[mask])), 1.0)
        is_textured = mask & (texture_energy >= texture_energy[mask].mean())
        vibration = compute_upper_median(energy[is_textured] / (texture_energy[is_textured] + 1e-9))
        tolerance = NOISE_FACTOR * (noise_gain * noise + vibration * texture_energy)
        threshold = tolerance + FOREGROUND_FLOOR + FOREGROUND_TEXTURE_FRACTION * texture_energy

        self._min_threshold = NOISE_FACTOR * noise + FOREGROUND_FLOOR
        is_changed = mask & (energy > threshold)
        is_noise = np.zeros_like(is_changed)
        if is_relighting:
            # The light alters the tolerance and casts new shadows, so only the known objects are kept.
            is_changed = self.labels == BlockLabel.OBJECT
            self._absorb_blocks(blocks, ~is_changed, saves_background=not self._was_relighting)
            self._anchor = blocks.texture
        elif is_changed.any():
            # Hysteresis keeps the faint parts of an object connected.
            is_changed |= (self.labels > 0) & (energy > threshold / 2)
            is_restored = is_changed & (self._compute_energy(blocks, self._former_background) < threshold / 2)
            if is_restored.any():
                self._absorb_blocks(blocks, is_restored)
            is_changed &= ~is_restored
            is_changed = self._update_components(
                blocks, is_changed, energy, texture_energy, tolerance, interval_s
            )
            # Noise differs more from the previous frame than from the background; foliage stays small.
            is_noise = self._compute_energy(blocks, previous_texture) > energy
            is_noise |= is_changed & (self._peak_area <= MAX_FOLIAGE_AREA)
            is_noise &= energy < MAX_NOISE_EXCESS * threshold
        else:
            self._anchor = self._background
        for state in self.labels, self._movement_count, self._peak_area, self._still_s:
            state *= is_changed

        is_near = cv2.dilate(is_changed.view(np.uint8), NEIGHBORHOOD) > 0
        is_unstable = noise > FOREGROUND_FLOOR + MAX_NOISE_RATIO * compute_upper_median(noise[mask])
        invalid_s = np.maximum(self._invalid_s - interval_s, INVALID_DURATION_S * is_near)
        self._invalid_s = np.maximum(invalid_s, OVERLAY_DURATION_S * find_overlays(is_unstable))
        self.is_valid = (self._invalid_s <= 0) & ~is_unstable
        if not is_relighting:
            self._learn_background(blocks, ~is_near | is_noise, energy, interval_s)
        self._was_relighting = is_relighting

    def _update_components(
        self,
        blocks: BlockImage,
        is_changed: Array,
        energy: Array,
        background_energy: Array,
        tolerance: Array,
        interval_s: float,
    ) -> Array:
        """Label each component, absorb those that have timed out, and return the mask of the others."""
        movement_energy = self._compute_energy(blocks, self._anchor)
        texture_energy = blocks.average_blocks(np.square(blocks.texture))
        has_moved = movement_energy > tolerance + MOVEMENT_FLOOR + MOVEMENT_TEXTURE_FRACTION * texture_energy
        is_near = cv2.dilate(is_changed.view(np.uint8), NEIGHBORHOOD)
        count, components, boxes, _ = cv2.connectedComponentsWithStats(is_near)
        is_moving = np.zeros_like(is_changed)
        is_expired = np.zeros_like(is_changed)
        for index in range(1, count):
            component = components == index
            members = component & is_changed
            area = np.count_nonzero(members)
            movement_count = self._movement_count[component].max()
            peak_area = self._peak_area[component].max()
            known_still_s = self._still_s[component & (self.labels > 0)]
            still_s = known_still_s.min() + interval_s if len(known_still_s) else 0.0
            if np.count_nonzero(has_moved & members) >= min(area / 6, MIN_MOVED_BLOCK_COUNT):
                is_moving |= component
                movement_count += 1
                peak_area = max(area, peak_area * np.exp(-interval_s / PEAK_AREA_TIME_CONSTANT_S))
                still_s = 0.0

            # The dilation added two rows.
            is_thin = boxes[index, cv2.CC_STAT_HEIGHT] - 2 <= MAX_THIN_HEIGHT * len(components)
            has_track = movement_count >= (MIN_THIN_MOVEMENT_COUNT if is_thin else MIN_MOVEMENT_COUNT)
            if is_thin and not has_track and still_s >= THIN_TIMEOUT_S:
                self._mask_overlay(blocks, energy * members)
                is_expired |= component
            elif still_s >= select_timeout(
                movement_count * interval_s,
                area / max(peak_area, area),
                is_ghost=texture_energy[members].sum() < background_energy[members].sum(),
            ):
                is_expired |= component
            is_object = has_track and peak_area > MAX_FOLIAGE_AREA
            self.labels[members] = BlockLabel.OBJECT if is_object else BlockLabel.UNCONFIRMED
            self._movement_count[members] = movement_count
            self._peak_area[members] = peak_area
            self._still_s[members] = still_s
        self._anchor = select_pixels(
            self._expand_mask(is_moving | (is_near == 0)), blocks.texture, self._anchor
        )
        if is_expired.any():
            self._absorb_blocks(blocks, is_expired)
        return np.asarray(is_changed & ~is_expired)

    def _mask_overlay(self, blocks: BlockImage, energy: Array) -> None:
        """Treat `energy` as noise, also in the adjacent characters, until NOISE_DECAY_TIME_S lowers it."""
        noise_ratio = cv2.dilate(energy, TEXT_NEIGHBORHOOD) / blocks.variance
        self._noise_ratio = np.maximum(self._noise_ratio, noise_ratio)

    def _learn_background(self, blocks: BlockImage, mask: Array, energy: Array, interval_s: float) -> None:
        # The asymmetric rates track an upper expectile, which covers the pulses of key frames.
        error = np.minimum(energy / blocks.variance, NOISE_FACTOR * self._noise_ratio + 1) - self._noise_ratio
        time_constant_s = np.where(error > 0, np.float32(NOISE_RISE_TIME_S), np.float32(NOISE_DECAY_TIME_S))
        self._noise_ratio += mask * error * np.minimum(interval_s / time_constant_s, 1)
        self._background = self._background.copy()
        gain = min(interval_s / BACKGROUND_TIME_CONSTANT_S, 1)
        cv2.accumulateWeighted(blocks.texture, self._background, gain, self._expand_mask(mask))

    def _absorb_blocks(self, blocks: BlockImage, mask: Array, saves_background: bool = True) -> None:
        pixel_mask = self._expand_mask(mask)
        if saves_background:
            self._former_background = select_pixels(pixel_mask, self._background, self._former_background)
        self._background = select_pixels(pixel_mask, blocks.texture, self._background)

    @staticmethod
    def _compute_energy(blocks: BlockImage, reference: Array) -> Array:
        return blocks.average_blocks(np.square(blocks.texture - reference))

    def _expand_mask(self, mask: Array) -> Array:
        """From blocks to working pixels."""
        size = self._background.shape[::-1]
        return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)


def find_overlays(is_unstable: Array) -> Array:
    """Return the mask of the unstable blocks in the top and bottom margins, and of their neighbors."""
    margin = max(round(OVERLAY_MARGIN * len(is_unstable)), 1)
    mask = is_unstable.astype(np.uint8)
    mask[margin:-margin] = 0
    return cv2.dilate(mask, NEIGHBORHOOD) > 0


def select_pixels(mask: Array, selected: Array, other: Array) -> Array:
    """As `np.where`, but several times faster."""
    return cv2.copyTo(selected, mask, other.copy())


def select_timeout(movement_s: float, area_ratio: float, is_ghost: bool) -> float:
    """`area_ratio` is a component's area over the recent peak of the component that it was part of.

    A ghost is what an object leaves behind in the background model, which then has the stronger edges.
    """
    if area_ratio < MAX_TRACE_AREA_RATIO:
        return TRACE_TIMEOUT_S
    if movement_s < MIN_ARRIVAL_S:
        return BRIEF_TIMEOUT_S
    return LONG_TIMEOUT_S if area_ratio >= MIN_AREA_RATIO and not is_ghost else SHORT_TIMEOUT_S
