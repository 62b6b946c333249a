"""Decomposes a recording, for blind recovery, in one singular basis that all colour channels share."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, eigh

from nlos_perception.arrays import Array
from nlos_perception.mirror.projection import Projection
from nlos_training.mirror.frame_store import FrameStore
from nlos_training.mirror.svd import blur_images, compute_truncated_svd, estimate_noise_variance

# Components below the noise are dropped, within these limits.
MIN_RANK, MAX_RANK = 20, 88
MAX_BASIS_FRAMES = 1000
# Blur removes fine shadows, so the larger one is used only above `MAX_CLEAN_NOISE_FLOOR`.
CLEAN_BLUR_PX, NOISY_BLUR_PX = 0.5, 1.0
MAX_CLEAN_NOISE_FLOOR = 0.02
# The albedo fit matches this many components of each channel to a subspace of this rank.
ALBEDO_COMPONENT_COUNT, ALBEDO_RANK = 10, 48
NEIGHBOUR_PAIR_COUNT = 3000
# A component with this fraction of the leading component's lag-1 autocorrelation counts as pure signal.
MIN_RELATIVE_AUTOCORRELATION = 0.85
# The upper bound on a component's noise, in multiples of the noise floor.
MAX_NOISE_RATIO = 3.0


@dataclass
class Decomposition:
    """Coefficients have unit variance. The last is overall brightness; the others are shadows and shading."""

    projection: Projection
    coefficients: Array  # frames × channels × (rank + 1)
    singular_values: Array  # descending from 1
    noise_floor: float  # the singular value of pure noise
    neighbours: Array  # 2 × pairs × rank: the mean and the difference of adjacent pixels
    centroids: Array  # candidates × rank × 2: linear maps from coefficients to the hidden image's centroid


def decompose_frames(store: FrameStore) -> Decomposition:
    result = _decompose(store, CLEAN_BLUR_PX)
    return _decompose(store, NOISY_BLUR_PX) if result.noise_floor > MAX_CLEAN_NOISE_FLOOR else result


def _decompose(store: FrameStore, blur: float) -> Decomposition:
    frames, valid_mask = store.sample_frames(MAX_BASIS_FRAMES), store.valid_mask
    count, channels, height, width = frames.shape
    origin = frames.mean(0, dtype=float).astype(np.float32)
    frames -= origin
    frames *= valid_mask
    # Divide by the albedo before the blur, which would mix the colours of adjacent surfaces.
    albedo = _estimate_albedo(frames.reshape(count, channels, -1), origin.clip(0).reshape(channels, -1))
    to_grey = valid_mask / albedo.reshape(origin.shape)
    frames *= to_grey
    rows: Array = blur_images(frames, blur).reshape(count * channels, -1)
    del frames
    mean_grey = blur_images((origin.clip(0) * to_grey).mean(0), blur).ravel()
    level = mean_grey + 0.05 * mean_grey.mean() + 1e-9
    rows /= level

    # Equalize the pixels' variances, and down-weight noisy pixels.
    noise, signal = estimate_noise_variance(rows), rows.var(0)
    weights = (noise / noise.mean() + signal / signal.mean()) ** -0.5
    rows *= weights
    gain_direction = mean_grey / level * weights
    gain_direction /= np.linalg.norm(gain_direction)
    rows -= np.outer(rows @ gain_direction, gain_direction)
    _, values, components = compute_truncated_svd(rows, min(MAX_RANK + 40, len(rows) // 2))
    noise_floor = values[min(len(values) - 1, len(rows) // 8)] / values[0]

    filters = np.vstack([components, gain_direction]) * weights / level
    filters = blur_images(filters.reshape(-1, height, width), blur) * to_grey[:, None]
    projection = Projection(store.camera_size, origin, filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2))
    coefficients = store.compute_coefficients(projection)
    singular_values, rotation = _select_components(coefficients[..., :-1], values / values[0], noise_floor)
    components, transform = rotation.T @ components, block_diag(rotation, 1).astype(np.float32)
    projection.filters, coefficients = projection.filters @ transform, coefficients @ transform
    std = coefficients.std((0, 1)) + 1e-20
    projection.filters = projection.filters / std

    responses = (components / weights).T * singular_values
    noise_std = np.where(valid_mask, np.sqrt(noise).reshape(height, width), np.inf)
    neighbours = _sample_neighbours(responses.reshape(height, width, -1), noise_std, singular_values)
    centroids = _estimate_centroids(
        components.T[valid_mask.ravel()], neighbours[1] / singular_values, singular_values
    )
    return Decomposition(
        projection, coefficients / std, singular_values, float(noise_floor), neighbours, centroids
    )


def _select_components(coefficients: Array, values: Array, noise_floor: float) -> tuple[Array, Array]:
    """Return the singular values of the components with the most signal, and the rotation to them.

    Quantization and compression create components as strong as shadows, but temporally uncorrelated.
    So noise = covariance − lagged covariance / signal autocorrelation. The part above `noise_floor` is
    subtracted from the covariance; it is zero in a clean recording.
    """
    series = coefficients / (coefficients.std((0, 1)) + 1e-20) * values  # frames × channels × components
    current, previous = (part.reshape(-1, len(values)).astype(float) for part in (series[1:], series[:-1]))
    lagged = (current.T @ previous + previous.T @ current) / (2 * len(current))
    covariance = np.diag(values**2)
    # The noise estimate requires temporally correlated frames.
    if (autocorrelation := lagged[0, 0]) > 0.5:
        noise, axes = np.linalg.eigh(covariance - lagged / (MIN_RELATIVE_AUTOCORRELATION * autocorrelation))
        excess = noise.clip(noise_floor**2, (MAX_NOISE_RATIO * noise_floor) ** 2) - noise_floor**2
        covariance = covariance - axes * excess @ axes.T
    variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(covariance))
    above_noise = int(np.count_nonzero(variances > noise_floor**2 * variances[0]))
    # `fit_basis` needs several frames per component.
    rank = max(MIN_RANK, min(above_noise, len(coefficients) // 3, MAX_RANK))
    variances, rotation = variances[:rank], rotation[:, :rank]
    return np.sqrt(variances.clip(1e-12) / variances[0]), rotation.astype(np.float32)


def _estimate_albedo(differences: Array, mean_frame: Array) -> Array:
    """Return the relative albedo (channels × pixels) with which one grey transport explains all channels.

    The initial estimate, the mean frame's colour, is biased by coloured ambient light. So each channel is
    rescaled until its leading components lie in the subspace of the channel with the most signal.
    An albedo error of a few percent is as large as the fine shadows, and causes colour artifacts.
    """
    albedo = mean_frame + 0.002 * mean_frame.mean(1, keepdims=True) + 1e-9
    relative = differences[:: 1 + len(differences) // 400] / albedo
    _, values, components = zip(
        *(compute_truncated_svd(rows, ALBEDO_RANK) for rows in relative.swapaxes(0, 1)), strict=True
    )
    best = int(np.argmax(np.array(values)[:, ALBEDO_COMPONENT_COUNT] * albedo.mean(1)))
    span = components[best]
    for channel in set(range(len(albedo))) - {best}:
        leading = (components[channel] * values[channel][:, None] ** 0.7)[:ALBEDO_COMPONENT_COUNT]
        power, gain = np.square(leading).sum(0), np.ones_like(albedo[channel])
        damping = 0.01 * power.mean() + 1e-20
        for _ in range(8):
            projected = (leading * gain) @ span.T @ span
            gain = ((leading * projected).sum(0) + damping) / (power + damping)
            gain /= np.median(gain)
        albedo[channel] /= gain.clip(0.5, 2)
    return np.asarray(albedo / np.exp(np.log(albedo).mean(0)))


def _sample_neighbours(responses: Array, noise_std: Array, singular_values: Array) -> Array:
    """Sample adjacent pixel pairs from the half whose difference has the highest signal-to-noise ratio."""
    index = np.arange(noise_std.size).reshape(noise_std.shape)
    first, second = (np.append(index[a], index[:, a]) for a in (np.s_[1:], np.s_[:-1]))
    responses, noise_std = responses.reshape(noise_std.size, -1), noise_std.ravel()
    pairs = np.stack([(responses[first] + responses[second]) / 2, responses[first] - responses[second]])
    snr = np.linalg.norm((pairs[1] / np.sqrt(singular_values))[:, 2:16], axis=1)
    snr /= np.maximum(noise_std[first], noise_std[second])
    best = np.argsort(-snr)[: np.count_nonzero(snr) // 2]
    pairs = pairs[:, np.random.default_rng(0).permutation(best)[:NEIGHBOUR_PAIR_COUNT]]
    return np.asarray(pairs / np.linalg.norm(pairs[1], axis=1, keepdims=True))


def _estimate_centroids(pixels: Array, differences: Array, singular_values: Array) -> Array:
    """Return candidate linear maps from the coefficients to the hidden image's first moments.

    An unshadowed pixel's response is almost linear in hidden x and y, so most pixels cluster near one plane
    of coefficient space. Differences of neighbours come from shadow edges and lie outside that plane.
    The last candidate is the two leading components.
    """
    candidates, rank = [], len(singular_values)
    for component_count, choices in ((10, ([0, 1], [0, 2], [1, 2])), (6, ([0, 1],)), (20, ([0, 1],))):
        edges = _estimate_scatter(differences[:, :component_count])
        axes = (edges @ eigh(_estimate_scatter(pixels[:, :component_count]), edges)[1])[:, ::-1]
        candidates += [np.pad(axes[:, choice], ((0, rank - len(axes)), (0, 0))) for choice in choices]
    planes = np.linalg.qr(np.array([*candidates, np.eye(rank, 2)]))[0] * singular_values[:, None]
    axes, lengths, _ = np.linalg.svd(planes, full_matrices=False)
    return np.asarray(axes * (lengths / lengths[:, :1])[:, None])


def _estimate_scatter(points: Array) -> Array:
    """Return Tyler's M-estimator of scatter, which is independent of the points' norms."""
    points = points[:: 1 + len(points) // 4000].astype(float)
    scatter = identity = np.eye(points.shape[1])
    for _ in range(12):
        scatter = points.T / ((points @ np.linalg.inv(scatter) * points).sum(1) + 1e-20) @ points
        scatter = scatter / np.trace(scatter) + 1e-8 * identity
    return scatter
