"""Image metadata: the tone curve, the compression and the orientation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array


class Tags(NamedTuple):
    curve: str = ""  # "linear", "srgb" or a key of CURVES; empty if the source does not say
    is_lossy: bool = False
    is_key_frame: bool = False


def _decode_hlg(signal: Array) -> Array:
    """ITU-R BT.2100."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def _decode_pq(signal: Array) -> Array:
    """SMPTE ST 2084, with white at 1,000 cd/m², the peak of phones' video."""
    root = signal ** (32 / 2523)
    ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
    return np.asarray(10 * ratio ** (16384 / 2610))


# From signal to light, both from 0 to 1, for the curves that are far from sRGB.
CURVES: dict[str, Callable[[Array], Array]] = {
    "hlg": _decode_hlg,
    "pq": _decode_pq,
    "gamma 2.6": lambda signal: signal**2.6,
    "gamma 2.8": lambda signal: signal**2.8,
    "log 100": lambda signal: np.where(signal > 0, 10 ** (2 * (signal - 1)), 0),
    "log 316": lambda signal: np.where(signal > 0, 10 ** (2.5 * (signal - 1)), 0),
}
# By the transfer characteristics of ITU-T H.273. Cameras tag sRGB as BT.709 or similar.
CURVE_CODES = dict.fromkeys((1, 4, 6, 7, 11, 12, 13, 14, 15), "srgb")
CURVE_CODES |= {
    5: "gamma 2.8",
    8: "linear",
    9: "log 100",
    10: "log 316",
    16: "pq",
    17: "gamma 2.6",
    18: "hlg",
}


def get_profile_curve(profile: bytes | None) -> str:
    """Return the curve of an ICC profile: sRGB, unless its name says that it is linear."""
    if not profile:
        return ""
    return "linear" if b"linear" in profile.replace(b"\0", b"").lower() else "srgb"


def get_encoding_curve(original: str) -> str:
    """Raw mosaics and deep images are linear, even after a transport has reduced them to 8 bits."""
    return "linear" if original.startswith(("bayer", "16U", "32F")) or original.endswith("16") else ""


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Rotate and flip `pixels` as a viewer does for this EXIF or TIFF `orientation`."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels[::-1] if orientation in (3, 4, 7, 8) else pixels)
