"""Sizes past which input is refused, before memory is spent on it."""

from nlos_perception.errors import NlosError

MAX_SIDE = 16_384
MAX_PIXELS = 2**26
MAX_FRAMES = 10_000_000
MAX_RECORD_BYTES = 2**30
MAX_YAML_BYTES = 2**20


def check_image_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise NlosError(f"the image is empty ({width}×{height})")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise NlosError(
            f"{width}×{height} is past the limit of {MAX_SIDE} a side and {MAX_PIXELS // 10**6} megapixels"
        )
