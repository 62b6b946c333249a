"""Decoding of V4L2 buffers, and setting of controls. Streaming needs a real device."""

import fcntl

import cv2
import numpy as np
import pytest
import videodev2
from hypothesis import given
from hypothesis import strategies as st

from nlos_perception.errors import NlosError
from nlos_perception.inputs.v4l2 import FORMATS, CaptureSettings, capture_frames, decode_buffer, set_controls
from nlos_perception.inputs.v4l2_device import Buffer, Device, Format

RAW = [code for code in FORMATS if code != "MJPG"]


@given(st.sampled_from(RAW), st.integers(1, 9), st.integers(1, 9), st.integers(0, 9), st.integers(1, 99))
def test_row_padding_is_removed_and_incomplete_frames_are_dropped(
    code, width, height, padding, missing_count
):
    _, sample, channels = FORMATS[code]
    pixels = np.random.default_rng(0).integers(0, np.iinfo(sample).max, (height, width, channels), sample)
    data = bytes(padding).join(row.tobytes() for row in pixels)
    image_format = Format(code, width, height, pixels[0].nbytes + padding)
    for tail in (0, padding, 4096):
        assert np.array_equal(
            decode_buffer(Buffer(data + bytes(tail), False, 0), image_format).pixels, pixels
        )
    assert decode_buffer(Buffer(data[:-missing_count], False, 0), image_format) is None
    assert decode_buffer(Buffer(data, True, 0), image_format) is None


def test_truncated_jpeg_is_dropped():
    data = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))[1].tobytes()
    image_format = Format("MJPG", 64, 48, 0)
    assert decode_buffer(Buffer(data + bytes(99), False, 0), image_format).pixels.shape == (48, 64, 3)
    for truncated in (b"", data[:99], data[:-500], data[:-500] + bytes(500), data[99:]):
        assert decode_buffer(Buffer(truncated, False, 0), image_format) is None


def test_every_automatic_mode_is_switched_off_and_a_stuck_one_is_reported(monkeypatch):
    # From linux/v4l2-controls.h: auto white balance, gain, hue, brightness and focus.
    switches, exposure_mode, exposure = [0x98090C, 0x980912, 0x980919, 0x980920, 0x9A090C], 0x9A0901, 0x9A0902
    controls = dict.fromkeys(switches, 1) | {exposure_mode: 3, exposure: 1}

    def fake_ioctl(_, request, argument):
        if request == videodev2.VIDIOC_QUERYCAP:
            argument.device_caps = videodev2.V4L2_CAP_VIDEO_CAPTURE
        elif argument.id not in controls:
            raise OSError
        elif request == videodev2.VIDIOC_G_CTRL:
            argument.value = controls[argument.id]
        elif argument.id != exposure_mode:
            controls[argument.id] = argument.value

    monkeypatch.setattr(fcntl, "ioctl", fake_ioctl)
    lines = {}
    set_controls(Device(None), CaptureSettings(exposure_ms=20, focus=5), lines.__setitem__)
    assert controls == dict.fromkeys(switches, 0) | {exposure_mode: 3, exposure: 200}
    assert [line for line, warning in lines.items() if warning] == [
        "auto exposure was set to 1 but reads back as 3",
        "the camera has no focus control",
    ]


def test_non_camera_file_is_refused(tmp_path):
    (tmp_path / "video0").touch()
    with pytest.raises(NlosError, match="video0 as a V4L2 camera"):
        next(capture_frames(str(tmp_path / "video0"), CaptureSettings(), print))
