"""A V4L2 camera, with all automatic controls disabled."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import videodev2 as v4l2

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.v4l2_device import Buffer, Device, Format

# Best first: V4L2's code, then the ROS encoding, sample type and channels.
FORMATS = {
    "Y16": ("mono16", "<u2", 1),
    "Y12": ("mono16", "<u2", 1),
    "Y10": ("mono16", "<u2", 1),
    "GREY": ("mono8", "u1", 1),
    "YUYV": ("yuv422_yuy2", "u1", 2),
    "UYVY": ("yuv422", "u1", 2),
    "RGB3": ("rgb8", "u1", 3),
    "BGR3": ("bgr8", "u1", 3),
    "BA81": ("bayer_bggr8", "u1", 1),
    "GBRG": ("bayer_gbrg8", "u1", 1),
    "MJPG": ("bgr8", "u1", 3),
}
# Name: (control id, the value that disables it).
AUTOMATIC_CONTROLS = {
    "auto exposure": (v4l2.V4L2_CID_EXPOSURE_AUTO, v4l2.V4L2_EXPOSURE_MANUAL),
    "dynamic frame rate": (v4l2.V4L2_CID_EXPOSURE_AUTO_PRIORITY, 0),
    "auto gain": (v4l2.V4L2_CID_AUTOGAIN, 0),
    "auto ISO": (v4l2.V4L2_CID_ISO_SENSITIVITY_AUTO, v4l2.V4L2_ISO_SENSITIVITY_MANUAL),
    "auto white balance": (v4l2.V4L2_CID_AUTO_WHITE_BALANCE, 0),
    "backlight compensation": (v4l2.V4L2_CID_BACKLIGHT_COMPENSATION, 0),
    "auto brightness": (v4l2.V4L2_CID_AUTOBRIGHTNESS, 0),
    "auto hue": (v4l2.V4L2_CID_HUE_AUTO, 0),
    "auto chroma gain": (v4l2.V4L2_CID_CHROMA_AGC, 0),
    "autofocus": (v4l2.V4L2_CID_FOCUS_AUTO, 0),
}
EXPOSURE_STEPS_PER_MS = 10
JPEG_SCAN, JPEG_END = b"\xff\xda", b"\xff\xd9"

LogFunction = Callable[[str, bool], None]  # a line for the log, and whether it is a warning


class Capture(NamedTuple):
    pixels: Array
    encoding: str = ""  # "" for grey or RGB
    age_s: float = 0.0  # time since the exposure


@dataclass(frozen=True)
class CaptureSettings:
    """A negative value leaves its control unchanged."""

    width: int = 640
    height: int = 480
    fps: float = 30.0
    pixel_format: str = ""
    exposure_ms: float = -1.0
    gain: int = -1
    white_balance: int = -1
    focus: int = -1

    def __post_init__(self) -> None:
        if self.pixel_format and self.pixel_format not in FORMATS:
            raise NlosError(f"pixel_format is `{self.pixel_format}`; expected one of {', '.join(FORMATS)}")
        if not all(0 < value < np.inf for value in (self.width, self.height, self.fps)):
            raise NlosError("width, height and fps must be above 0")


def capture_frames(path: str, settings: CaptureSettings, log: LogFunction) -> Iterator[Capture]:
    """Yield frames until the device fails, which raises `NlosError`."""
    try:
        with Path(path).open("r+b", buffering=0) as file:
            device = Device(file)
            image_format = _negotiate_format(device, settings, log)
            with closing(device.read_buffers()) as stream:
                # Some cameras reset their controls when the stream starts.
                if next(stream, None):
                    set_controls(device, settings, log)
                for buffer in stream:
                    if capture := decode_buffer(buffer, image_format):
                        yield capture
                    else:
                        log(f"dropped an incomplete frame from {path}", True)
    except OSError as error:
        raise NlosError(f"cannot use {path} as a V4L2 camera: {error.strerror}") from None
    raise NlosError(f"{path} stopped sending frames")


def decode_buffer(buffer: Buffer, image_format: Format) -> Capture | None:
    """Return None for an incomplete frame, whose missing part would look like a change of light."""
    encoding, dtype, channels = FORMATS[image_format.code]
    if buffer.is_damaged:
        return None
    if image_format.code == "MJPG":
        is_complete = buffer.data.rfind(JPEG_END) > buffer.data.rfind(JPEG_SCAN)
        image = cv2.imdecode(np.frombuffer(buffer.data, np.uint8), cv2.IMREAD_COLOR) if is_complete else None
        return None if image is None else Capture(image, encoding, buffer.age_s)
    sample_size = np.dtype(dtype).itemsize
    row_bytes = image_format.width * channels * sample_size
    step = max(image_format.step, row_bytes)
    if len(buffer.data) < (image_format.height - 1) * step + row_bytes:
        return None
    shape, strides = (
        (image_format.height, image_format.width, channels),
        (step, channels * sample_size, sample_size),
    )
    return Capture(
        np.ascontiguousarray(np.ndarray(shape, dtype, buffer.data, 0, strides)), encoding, buffer.age_s
    )


def _negotiate_format(device: Device, settings: CaptureSettings, log: LogFunction) -> Format:
    requested_codes, offered_codes = (
        [settings.pixel_format] if settings.pixel_format else list(FORMATS),
        device.list_formats(),
    )
    code = next((code for code in requested_codes if code in offered_codes), None)
    if not code or (image_format := device.set_format(code, settings.width, settings.height)).code != code:
        raise NlosError(
            f"the camera does not send {' or '.join(requested_codes)}; it offers {', '.join(offered_codes)}"
        )
    fps = device.set_fps(settings.fps)
    requested = (settings.width, settings.height, settings.fps)
    is_different = not np.allclose((image_format.width, image_format.height, fps or 0), requested, atol=0.5)
    rate = f"{fps:g} frames/s" if fps else "its own rate"
    request_text = "; asked for {}×{} at {:g}".format(*requested) if is_different else ""
    log(f"{code}, {image_format.width}×{image_format.height} at {rate}{request_text}", is_different)
    if code == "MJPG":
        log("the camera sends JPEG, which may erase faint signals", True)
    return image_format


def set_controls(device: Device, settings: CaptureSettings, log: LogFunction) -> None:
    values = {
        "exposure": (v4l2.V4L2_CID_EXPOSURE_ABSOLUTE, round(settings.exposure_ms * EXPOSURE_STEPS_PER_MS)),
        "gain": (v4l2.V4L2_CID_GAIN, settings.gain),
        "white balance": (v4l2.V4L2_CID_WHITE_BALANCE_TEMPERATURE, settings.white_balance),
        "focus": (v4l2.V4L2_CID_FOCUS_ABSOLUTE, settings.focus),
    }
    for name, (control, value) in (AUTOMATIC_CONTROLS | values).items():
        if value < 0:
            continue
        if (actual := device.set_control(control, value)) is None and name in values:
            log(f"the camera has no {name} control", True)
        elif actual not in (value, None):
            log(f"{name} was set to {value} but reads back as {actual}", True)
    if device.get_control(v4l2.V4L2_CID_EXPOSURE_AUTO) is None:
        log("the camera has no switch for auto exposure; check with `nlos check` that it is steady", True)
    readings = {name: device.get_control(control) for name, (control, _) in values.items()}
    summary = ", ".join(f"{name} {value}" for name, value in readings.items() if value is not None)
    log(f"read back (exposure in 0.1 ms): {summary or 'no controls'}", False)
