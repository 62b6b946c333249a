"""Compressed single images: PNG, JPEG, WebP and the like, from a file or a message."""

import io
from typing import Any

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.tags import Tags, apply_orientation, get_encoding_curve, get_profile_curve

ORIENTATION_TAG = 274


def read_still(content: Any, description: str) -> tuple[Array, str, Tags]:
    """Return pixels, encoding and tags. `description` is a file's name or a message's format."""
    from PIL import Image  # only compressed streams pay for the import

    if "compressedDepth" in description:
        raise NlosError("the frames are depth maps (compressedDepth), not a camera's images")
    try:
        with Image.open(io.BytesIO(content)) as header:
            check_image_size(*header.size)
            file_format, info, exif = header.format, header.info, Image.Exif()
            exif.load(info.get("exif", b""))
            orientation = exif.get(ORIENTATION_TAG, 1)
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except Image.DecompressionBombError as error:
        raise NlosError(f"the image is past the size limit: {error}") from None
    except (OSError, ValueError, SyntaxError, cv2.error):
        pixels = None
    if pixels is None:
        raise NlosError(f"cannot decode the compressed image ({description or 'no format given'})")
    # image_transport writes "ORIGINAL; CODEC compressed STORED", and stores a TIFF in the original's order.
    original, _, stored = description.partition(";") if " compressed" in description else ("", "", "")
    if pixels.ndim == 2:
        encoding = original if original.startswith("bayer") else "mono"
    else:
        channel_order = stored.partition(" compressed")[2].strip() or (
            original if file_format == "TIFF" else ""
        )
        encoding = "rgb" if channel_order.startswith("rgb") else "bgr"
    is_lossy = file_format in ("JPEG", "MPO") or (
        file_format == "WEBP" and b"VP8L" not in bytes(content[:4096])
    )
    return (
        apply_orientation(pixels, orientation),
        encoding,
        Tags(get_encoding_curve(original) or _get_png_curve(info), is_lossy, True),
    )


def _get_png_curve(info: dict[Any, Any]) -> str:
    if "gamma" in info and "srgb" not in info and "icc_profile" not in info:
        return "linear" if info["gamma"] > 0.8 else "srgb"
    return "srgb" if "srgb" in info else get_profile_curve(info.get("icc_profile"))
