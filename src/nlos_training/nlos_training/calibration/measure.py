"""Measures a still camera's view, noise, flicker, gamma, saturation and shake on the walls and floor."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from statistics import mode

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.junction import CAMERA_FACING_WALLS
from nlos_perception.floor_plan.site import Site
from nlos_perception.floor_plan.surfaces import FLOOR, cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.recording import Frame
from nlos_perception.registration.clock import MAX_FRAME_INTERVAL_S
from nlos_perception.registration.faults import RepeatDetector, get_repeat_limits
from nlos_perception.registration.outline import diagnose_site_mismatch
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics
from nlos_training.calibration.noise import SensorResponse, estimate_patch_noise, fit_sensor_response

MIN_FRAME_COUNT, MAX_FRAME_COUNT = 10, 3000
# The minimum duration from which a background model is acquired.
MIN_DURATION_S = 0.9
# The frames compared with the site file. The odd stride samples both phases of a strobe.
SITE_CHECK_INDICES = range(0, 30, 5)
SAMPLED_PIXEL_COUNT = 20_000
THUMBNAIL_WIDTH = 160
# With more shake, moving edges exceed the shot noise from which gamma is estimated.
MAX_RESPONSE_SHAKE_PX = 0.3


@dataclass(frozen=True)
class Measurements:
    """Noise, banding, flicker and drift are relative to the intensity of the walls and floor."""

    image: CameraImage  # the first frame
    site_mismatch: str  # why the view does not fit the site, or ""
    is_frozen: bool
    frame_rate: float
    dropped_fraction: float
    discontinuous_fraction: float  # of frames that are late or out of order
    is_strobed: bool  # every second frame is lit; the other values are then for the lit frames
    median_intensity: float  # 1.0 is white
    saturated_fraction: float
    pixel_noise: float
    patch_noise: float  # over a second, with flicker, bands and shake removed
    banding: float
    flicker: float  # of the global gain, between consecutive frames
    drift: float  # the range of the smoothed global gain
    response: SensorResponse | None  # None if it cannot be estimated
    shake: float  # RMS, as a fraction of the image width


def measure_camera(frames: Iterable[Frame], site: Site, camera: Camera, frame_count: int) -> Measurements:
    """Measure `frame_count` frames, or one second of frames if that is more."""
    stamps: list[int] = []
    thumbnails, samples, clipped, key_frames, mismatches = [], [], [], [], []
    working_camera = Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
    size = thumbnail_size = (0, 0)
    for frame in frames:
        if not stamps:
            first_image, size = frame.image, frame.image.size
            thumbnail_size = THUMBNAIL_WIDTH, round(THUMBNAIL_WIDTH * size[1] / size[0])
            resized = Camera(camera.intrinsics.resize_to(*size), camera.pose)
            pixels = np.random.default_rng(0).integers(size, size=(SAMPLED_PIXEL_COUNT, 2))
            us, vs = pixels[_find_shaded_pixels(site, resized, pixels)].T
            if not len(us):
                raise NlosError("the site's camera sees none of the corner's walls or floor")
        if frame.image.size != size:
            raise NlosError(f"the image size changes from {size} to {frame.image.size}")
        if len(stamps) in SITE_CHECK_INDICES:
            working_image = WorkingImage(frame.image, camera.intrinsics)
            mismatches.append(diagnose_site_mismatch(working_image, site.corner, working_camera))
        stamps.append(frame.stamp)
        key_frames.append(frame.image.is_key_frame)
        thumbnails.append(frame.image.to_linear(thumbnail_size))
        samples.append(frame.image.to_linear()[vs, us])
        clipped.append(frame.image.get_clipped_fraction()[vs, us] > 0)
        if len(stamps) >= (frame_count if frame.stamp - stamps[0] >= 1e9 else MAX_FRAME_COUNT):
            break
    times = (np.array(stamps) - stamps[0]) / 1e9
    if len(stamps) < MIN_FRAME_COUNT or np.ptp(times) < MIN_DURATION_S:
        description = f"{len(stamps)} frames in {np.ptp(times):.2g} s"
        raise NlosError(f"{description} are too few: record a few seconds of the empty corner")

    intervals = np.diff(times)
    period = float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else np.inf
    missing_count = (np.rint(intervals / period) - 1).clip(0).sum()
    lit_frames = _select_lit_frames(np.mean(samples, 1))
    values, is_saturated = np.array(samples)[lit_frames], np.array(clipped)[lit_frames]
    images = np.array(thumbnails)[lit_frames]
    valid_mask = ~is_saturated.any(0) if (~is_saturated.any(0)).any() else np.ones(len(us), bool)
    light = values[:, valid_mask].mean(1) + 1e-9
    gains = light / np.median(light)
    normalized = values[:, valid_mask] / gains[:, None]
    mean, variance = normalized.mean(0), np.diff(normalized, axis=0) ** 2 / 2
    smoothed = np.convolve(gains, np.ones(4) / 4, "valid")
    shifts, aligned = _register_images(images / gains[:, None, None])
    shake = float(np.sqrt(shifts.var(0).sum()) / THUMBNAIL_WIDTH)
    window_length = int(np.clip(np.searchsorted(np.sort(times[lit_frames]), 1), 4, len(values)))
    noise, banding = estimate_patch_noise(
        aligned, np.c_[us, vs][valid_mask] / size, window_length, np.array(key_frames)[lit_frames]
    )
    changed_fraction, timeout_s = get_repeat_limits(
        first_image.is_lossy and not all(key_frames), Thresholds.from_mode("site")
    )
    repeat_detector = RepeatDetector()
    repeat_duration_s = max(
        repeat_detector.measure_repeat_duration(time, image, changed_fraction)
        for time, image in zip(times, thumbnails, strict=True)
    )
    pixel_noise = float(np.median(np.sqrt(variance.mean(0)) / (mean + 1e-9)))
    can_fit_response = (
        shake * size[0] < MAX_RESPONSE_SHAKE_PX and banding < pixel_noise / 4 and not first_image.is_lossy
    )
    return Measurements(
        image=first_image,
        site_mismatch=mode(filter(None, mismatches)) if 2 * mismatches.count("") < len(mismatches) else "",
        is_frozen=repeat_duration_s > min(timeout_s, MIN_DURATION_S * times.max()),
        frame_rate=1 / period,
        dropped_fraction=float(missing_count / (missing_count + len(stamps))),
        discontinuous_fraction=float(((intervals < 0) | (intervals > MAX_FRAME_INTERVAL_S)).mean()),
        is_strobed=lit_frames != slice(None),
        median_intensity=float(np.median(values)),
        saturated_fraction=float(is_saturated.mean()),
        pixel_noise=pixel_noise,
        patch_noise=noise,
        banding=banding,
        flicker=float(np.std(np.diff(gains)) / np.sqrt(2)),
        drift=float(np.ptp(smoothed)),
        response=fit_sensor_response(mean, variance.mean(0)) if can_fit_response else None,
        shake=shake,
    )


def _find_shaded_pixels(site: Site, camera: Camera, pixels: Array) -> Array:
    """Return the mask of pixels on the floor or on a wall that a hidden object can shade."""
    junction = site.corner.junction
    shaded = [
        junction.surface_names.index(name)
        for name in CAMERA_FACING_WALLS
        if name in {*junction.wall_names} - {"near wall"}
    ]
    return np.isin(
        cast_surface_rays(junction.plan, camera.position, camera.compute_rays(pixels))[1], [FLOOR, *shaded]
    )


def _select_lit_frames(brightness: Array) -> slice:
    """Return a slice of all frames or, with a strobe, of the lit ones."""
    even, odd = brightness[::2], brightness[1::2]
    if abs(even.mean() - odd.mean()) > max(5 * (even.std() + odd.std()), 0.02 * brightness.mean()):
        return slice(int(odd.mean() > even.mean()), None, 2)
    return slice(None)


def _register_images(images: Array) -> tuple[Array, Array]:
    """Return each image's shift from the first, and the registered images."""
    logs = [np.log(image.clip(0) + 0.05 * abs(images[0].mean()) + 1e-9, dtype=np.float32) for image in images]
    # Band-pass first, because illumination changes would bias the registration.
    edges = [cv2.GaussianBlur(log, (0, 0), 1) - cv2.GaussianBlur(log, (0, 0), 4) for log in logs]
    warp: Array = np.eye(2, 3, dtype=np.float32)
    shifts, aligned = [], []
    for image, edge in zip(images, edges, strict=True):
        with suppress(cv2.error):  # ECC fails without texture, such as with a covered lens
            warp = cv2.findTransformECC(edges[0], edge, warp.copy(), cv2.MOTION_EUCLIDEAN)[1]
        shifts.append(warp @ (*np.divide(image.shape[::-1], 2), 1))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned.append(
            cv2.warpAffine(image, warp, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        )
    return np.array(shifts), np.array(aligned)
