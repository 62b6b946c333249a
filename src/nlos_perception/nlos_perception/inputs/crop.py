"""The region of interest and the binning of a `CameraInfo`."""

from typing import Any, NamedTuple

import cv2

from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Size
from nlos_perception.inputs.limits import check_image_size


class Crop(NamedTuple):
    """In unbinned pixels of the calibrated frame."""

    full_size: Size
    offset: Size
    size: Size
    binning: Size

    def restore_full_frame(self, image: CameraImage) -> CameraImage:
        """Pad `image` to the calibrated frame, with square pixels. The padding counts as clipped."""
        (width, height), (binning_x, binning_y), pixels = image.size, self.binning, image.pixels
        if image.size == self.full_size:
            return image  # the driver's calibration is that of the crop already
        size_error = max(abs(width - self.size[0] / binning_x), abs(height - self.size[1] / binning_y))
        if binning_x != binning_y and size_error < 1:
            width, height = width * binning_x // min(self.binning), height * binning_y // min(self.binning)
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        if self.size == self.full_size:
            return image.with_pixels(pixels)
        scale = width / self.size[0]
        if abs(height - scale * self.size[1]) > 1.5 + height / width:
            raise NlosError(
                f"the frame is {width}×{height}, but camera_info's ROI is {self.size[0]}×{self.size[1]}"
            )
        # Binning drops an odd row or column, which must not be mistaken for a change of scale.
        scale = next((1 / n for n in range(1, 17) if self.size[0] // n == width), scale)
        left, top, full_width, full_height = (int(n * scale + 0.01) for n in (*self.offset, *self.full_size))
        check_image_size(full_width, full_height)
        right, bottom = max(full_width - left - width, 0), max(full_height - top - height, 0)
        full_image = image.with_pixels(
            cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_REPLICATE)
        )
        full_image.roi = slice(top, top + height), slice(left, left + width)
        return full_image


def parse_crop(info: Any) -> Crop | None:
    """Return None if `info` is uncalibrated, or has the full frame with square pixels."""
    roi, full_size = info.roi, (info.width, info.height)
    size, offset = (roi.width or info.width, roi.height or info.height), (roi.x_offset, roi.y_offset)
    crop = Crop(full_size, offset, size, (info.binning_x or 1, info.binning_y or 1))
    is_calibrated = (info.k if hasattr(info, "k") else info.K)[0] > 0
    is_inside = all(
        0 < length <= end - start for start, length, end in zip(offset, size, full_size, strict=True)
    )
    return crop if is_calibrated and is_inside and (size != full_size or len(set(crop.binning)) > 1) else None
