"""Writes H.264 videos frame by frame, and defines the manifest of saved views."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Literal

import av
import cv2
import numpy as np
from pydantic import BaseModel

from nlos_perception.arrays import Array


class ViewsManifest(BaseModel):
    """`stamps` are nanoseconds. Only a corner model has `statuses`."""

    kind: Literal["views"] = "views"
    format: Literal[1] = 1
    stamps: list[int] = []
    statuses: list[str] = []


def stack_images(images: Sequence[Array], height: int = 256) -> Array:
    """Scale grey or RGB images (uint8, or floats in [0, 1]) to `height`, and join them in one RGB row."""
    panels = []
    for image in images:
        if image.dtype != np.uint8:
            image = np.rint(255 * image.clip(0, 1)).astype(np.uint8)
        width = 2 * max(1, round(image.shape[1] * height / image.shape[0] / 2))  # H.264 needs even sizes
        interpolation = cv2.INTER_AREA if image.shape[0] > height else cv2.INTER_CUBIC
        panel = np.atleast_3d(cv2.resize(image, (width, height), interpolation=interpolation))
        panels.append(np.broadcast_to(panel, (height, width, 3)))
    return np.hstack(panels)


@contextmanager
def open_video_writer(
    path: Path, fps: float = 30.0, height: int | None = 256
) -> Iterator[Callable[..., None]]:
    """Yield `write_frame(*images)`, which appends one frame with the images side by side.

    If `height` is None, the height of the first image is used.
    """
    with av.open(str(path.resolve()), "w", format="mp4") as container:
        rate = Fraction(min(max(fps, 1), 240)).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "20", "threads": "1"})

        def write_frame(*images: Array) -> None:
            pixels = stack_images(images, height or len(images[0]))
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))

        yield write_frame
        container.mux(stream.encode())
