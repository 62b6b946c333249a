"""Rejects recordings that have no signal or were taken with a moving camera."""

from itertools import permutations

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.mirror.scene_change import MAX_DETAIL_CONTRAST, MIN_DETAIL_CONTRAST, extract_detail
from nlos_training.mirror.correlation import compute_cosine_similarity
from nlos_training.mirror.frame_store import MIN_FRAME_COUNT, FrameStore
from nlos_training.mirror.svd import compute_truncated_svd
from nlos_training.mirror.validation import compute_patch_means

SAMPLED_FRAME_COUNT = 200
MAX_SEARCHED_FRAMES = 5000
# In downsampled pixels. A smaller shift changes the edges less than the moving shadows do.
MAX_SHIFT_PX = 0.4
GRID_SIZE = 6  # cells per side


def check_recording(store: FrameStore) -> None:
    indices, valid_mask = store.sample_indices(SAMPLED_FRAME_COUNT), store.valid_mask
    frames = store.read_frames(indices).mean(1)
    if min(frames.shape[1:]) < 16:
        raise NlosError(f"{store.name}: the frames are too small; at least 16×16 pixels are needed")
    if not _has_signal(frames[:, valid_mask]) and not _has_signal(
        store.read_frames(_find_outlier_frames(store)).mean(1)[:, valid_mask]
    ):
        raise NlosError(f"nothing changes in {store.name} beyond noise and overall brightness")
    is_lit = frames.mean((1, 2)) > 0.2 * frames.mean()
    moved = indices[is_lit][_detect_camera_motion(frames[is_lit])]
    if len(moved) > len(indices) // 100:
        raise NlosError(f"the camera moved in {store.name}, as frame {moved[0]} shows. Mount it rigidly")


def _find_outlier_frames(store: FrameStore) -> Array:
    """Return the frames that differ most from the mean. Even sampling can miss the few strong patterns."""
    indices = store.sample_indices(MAX_SEARCHED_FRAMES)
    residuals = _subtract_gain(compute_patch_means(store, store.shape[0] // 2, indices))
    return np.asarray(indices[np.argsort(-residuals.var(1))[:MIN_FRAME_COUNT]])


def _subtract_gain(rows: Array) -> Array:
    """Return each row's difference from the mean, with the global gain projected out."""
    mean = rows.mean(0, dtype=float)
    residuals = rows - mean
    return np.asarray(residuals - np.outer(residuals @ mean, mean) / (mean @ mean + 1e-30))


def _has_signal(rows: Array) -> bool:
    """Return whether the leading component exceeds the noise, after removing the global gain."""
    residuals = _subtract_gain(rows)
    std = residuals.std(0)
    if std.max() <= 1e-5 * rows.max():
        return False
    # Pure noise has a flat spectrum when every pixel and every frame has the same variance.
    residuals /= std + 0.1 * std.mean()
    residuals /= residuals.std(1, keepdims=True) + 1e-9
    singular_values = compute_truncated_svd(residuals, 12)[1]
    # Patterns on a bare wall have a flat spectrum too, but unlike noise they are smooth across the image.
    return bool(
        singular_values[0] > 1.5 * singular_values[-1] or np.mean(residuals[:, 2:] * residuals[:, :-2]) > 0.1
    )


def _detect_camera_motion(frames: Array) -> Array:
    """Return the mask of frames with a different camera pose.

    It requires displaced detail in many cells: noise cannot be tracked, and moving shadows are soft or local.
    """
    details = np.array([extract_detail(frame) for frame in frames])
    median_detail = np.median(details, 0)
    # Use an actual frame as the reference, because vibration blurs the median.
    reference = details[np.argmax([compute_cosine_similarity(detail, median_detail) for detail in details])]
    correlations = np.array([_correlate_cells(reference, detail) for detail in details])
    is_stable = np.median(correlations, 0) > 0.6
    # A frame that lacks the detail of most stable cells has a different viewpoint.
    moved: Array = (correlations[:, is_stable] < 0.2).sum(1) > max(GRID_SIZE**2 / 4, 0.7 * is_stable.sum())
    corners = cv2.goodFeaturesToTrack(_to_uint8(reference), 150, 0.05, 3)
    if corners is not None and len(corners) >= 8:
        for index in np.flatnonzero(~moved):
            if (aligned := _align_image(details[index], reference, corners)) is not None:
                aligned_correlations = _correlate_cells(reference, aligned)
                better, worse = (
                    (a > 0.6) & (a > b) for a, b in permutations((aligned_correlations, correlations[index]))
                )
                moved[index] = better.sum() > max(GRID_SIZE**2 / 3, 2 * worse.sum())
    return moved


def _align_image(image: Array, reference: Array, corners: Array) -> Array | None:
    """Register `image` to `reference`. Return None if the displacement is below `MAX_SHIFT_PX`."""
    initial_shift = np.array(cv2.phaseCorrelate(reference, image)[0], np.float32)
    tracked = cv2.calcOpticalFlowPyrLK(
        _to_uint8(reference), _to_uint8(image), corners, corners + initial_shift, winSize=(9, 9), maxLevel=1,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )[0]  # fmt: skip
    motion = cv2.estimateAffinePartial2D(corners, tracked, method=cv2.LMEDS)[0]
    if (
        motion is None
        or np.median(np.linalg.norm(cv2.transform(corners, motion) - corners, axis=2)) < MAX_SHIFT_PX
    ):
        return None
    return cv2.warpAffine(image, motion, image.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)


def _correlate_cells(first: Array, second: Array) -> Array:
    """Return the correlation of two detail images in each cell; near zero at low contrast."""
    cross, *energies = (
        cv2.resize(product, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA).ravel()
        for product in (first * second, first**2, second**2)
    )
    return np.asarray(cross / np.sqrt(np.prod(np.add(energies, MIN_DETAIL_CONTRAST**2), 0)))


def _to_uint8(image: Array) -> Array:
    return np.asarray(np.rint(128 + 127 / MAX_DETAIL_CONTRAST * image), np.uint8)
