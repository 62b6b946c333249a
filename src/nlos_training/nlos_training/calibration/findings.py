"""Grades measurements for `nlos check`, and recommends remedies. The thresholds are heuristics."""

import math
from typing import Literal, NamedTuple

from nlos_perception.floor_plan.site import Site
from nlos_training.calibration.measure import Measurements

# The relative change of a floor or wall patch that a faint hidden object causes.
FLASHLIGHT_SIGNAL, LAMP_SIGNAL = 0.005, 0.02
# Relative to the median intensity. A black level offset weakens every signal by this fraction.
MAX_BLACK_OFFSET = 0.2
CODEC_REMEDY = "Record raw frames, PNG or a lossless codec, or raise the quality or bit rate."
FLICKER_REMEDY = (
    "Expose for a multiple of 10 ms (50 Hz mains) or 8.3 ms (60 Hz), and use an undimmed flashlight."
)

type Grade = Literal["ok", "improve", "fails"]
VERDICTS: dict[Grade, str] = {
    "fails": "This set-up cannot work as it is.",
    "improve": "This set-up can work, and would work better with the changes above.",
    "ok": "This set-up can work.",
}


class Finding(NamedTuple):
    subject: str
    grade: Grade
    description: str
    remedy: str = ""

    def __str__(self) -> str:
        line = f"{self.grade:8}{self.subject:12}{self.description}"
        return line if self.grade == "ok" else f"{line}\n{'':20}{self.remedy}"


INTRINSICS_MISMATCH = Finding(
    "lens",
    "fails",
    "the recording's camera_info does not match the site's calibration",
    "Name this camera's own calibration under `camera` in the site file.",
)


def get_worst_grade(findings: list[Finding]) -> Grade:
    return next(grade for grade in VERDICTS if any(finding.grade == grade for finding in findings))


def grade_value(value: float, ok_limit: float, failure_limit: float = math.inf) -> Grade:
    return "ok" if value <= ok_limit else "improve" if value <= failure_limit else "fails"


def grade_measurements(measurements: Measurements, site: Site) -> list[Finding]:
    signal = LAMP_SIGNAL if site.lamps else FLASHLIGHT_SIGNAL
    strobe_note = "; the flashlight is strobed, and the lit frames were measured" * measurements.is_strobed
    is_rate_ok = measurements.frame_rate >= 10 and measurements.dropped_fraction <= 0.05
    compression = "the frames are JPEG or lossy video; compression erases faint signals, so less is covered"
    return [
        Finding(
            "view",
            "fails" if measurements.site_mismatch else "ok",
            measurements.site_mismatch or "the corner's edges are where the site file says",
            "Draw the site over the image with `nlos calibrate`, and correct it or the camera's mount.",
        ),
        Finding(
            "exposure",
            grade_value(-measurements.median_intensity, -0.02, -0.003),
            f"walls and floor are at {measurements.median_intensity:.1%} of white",
            "Expose for longer, open the aperture or add light; gain does not help.",
        ),
        Finding(
            "saturation",
            grade_value(measurements.saturated_fraction, 0.1, 0.5),
            f"{measurements.saturated_fraction:.1%} of the walls and floor is saturated",
            "Lower the exposure or the gain until only lamps and the flashlight's spot are white.",
        ),
        _grade_noise(measurements, signal),
        *([Finding("encoding", "improve", compression, CODEC_REMEDY)] if measurements.image.is_lossy else []),
        Finding(
            "flicker",
            grade_value(measurements.flicker, 0.02, 0.2),
            f"the light changes by {measurements.flicker:.2%} from frame to frame{strobe_note}",
            FLICKER_REMEDY,
        ),
        Finding(
            "bands",
            grade_value(measurements.banding, max(signal / 3, measurements.patch_noise), 0.2),
            f"rows of the image change together by {measurements.banding:.2%}",
            FLICKER_REMEDY,
        ),
        Finding(
            "drift",
            grade_value(measurements.drift, 0.1),
            f"the light drifts by {measurements.drift:.1%} over the recording",
            "Switch off auto exposure and auto gain, and keep changing daylight out.",
        ),
        _grade_response(measurements),
        Finding(
            "shake",
            grade_value(measurements.shake, 0.002, 0.03),
            f"the image moves by {measurements.shake * measurements.image.size[0]:.2f} pixels RMS",
            "Stiffen the mount, and record with the robot standing still.",
        ),
        Finding(
            "frame rate",
            "fails" if measurements.discontinuous_fraction > 0.1 else "ok" if is_rate_ok else "improve",
            f"{measurements.frame_rate:.1f} frames/s, with {measurements.dropped_fraction:.0%} missing",
            "Aim for 30 frames/s. If frames go missing, give the camera's driver config/fastdds.xml.",
        ),
    ]


def _grade_noise(measurements: Measurements, signal: float) -> Finding:
    is_lossy, patch_noise = measurements.image.is_lossy, measurements.patch_noise
    if measurements.is_frozen or not (patch_noise and (measurements.pixel_noise or is_lossy)):
        remedy = "The camera is frozen, blank or heavily denoised. Send raw frames with noise reduction off."
        remedy = f"The camera is frozen, or compressed too hard. {CODEC_REMEDY}" if is_lossy else remedy
        return Finding("noise", "fails", "most of the image stops changing", remedy)
    return Finding(
        "noise",
        grade_value(patch_noise, signal / 3, signal),
        f"{patch_noise:.3%} a patch over a second; signals are near {signal:.1%}",
        f"{CODEC_REMEDY if is_lossy else 'Add light or expose for longer.'} Keep the hidden leg empty.",
    )


def _grade_response(measurements: Measurements) -> Finding:
    """Noise that grows too fast with intensity indicates a wrong sRGB decoding or a black level offset."""
    image = measurements.image
    if measurements.response is None:
        return Finding("gamma", "ok", "not measured: it takes raw frames of a still, unevenly lit scene")
    gamma, black_level = measurements.response
    if not image.is_srgb and gamma < 1 and black_level > MAX_BLACK_OFFSET * measurements.median_intensity:
        counts = image.black + black_level * (image.white - image.black)
        description = f"the noise suggests that no light gives about {counts:.4g} counts, not {image.black:g}"
        remedy = "Set `black_level` under `camera` to the frames' mean count with the lens covered."
        return Finding("black level", "improve", description, remedy)
    description = f"the noise suggests a gamma of {gamma:.1f} after decoding; 1.0 is linear"
    if gamma < 1:
        remedy = "The frames look linear but were read as sRGB. Set `transfer: linear` under `camera`."
        remedy = remedy if image.is_srgb else "Switch off the camera's sharpening and contrast."
        return Finding("gamma", grade_value(-gamma, -0.7), description, remedy)
    remedy = "Switch off the camera's gamma and noise reduction, or add light."
    remedy += "" if image.is_srgb else " If the frames are sRGB, set `transfer: srgb` under `camera`."
    return Finding("gamma", grade_value(gamma, 1.6), description, remedy)
