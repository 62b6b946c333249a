"""The kernel's capture interface. OpenCV hides incomplete frames, and linuxpy lacks multi-planar capture."""

import ctypes
import fcntl
import mmap
import select
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import videodev2 as v4l2

from nlos_perception.errors import NlosError

BUFFER_COUNT = 4
FRAME_TIMEOUT_S = 10


class Format(NamedTuple):
    code: str
    width: int
    height: int
    step: int  # bytes from one row to the next, padding included


class Buffer(NamedTuple):
    data: bytes
    is_damaged: bool
    age_s: float  # time since the exposure; 0 if the driver does not report it


class Plane(ctypes.Structure):
    """struct v4l2_plane. The bindings' own is four bytes short on a 64-bit machine."""

    _fields_ = (
        ("bytesused", ctypes.c_uint32),
        ("length", ctypes.c_uint32),
        ("offset", ctypes.c_ulong),
        ("data_offset", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32 * 11),
    )


class Device:
    """Its methods raise `OSError` when the driver refuses."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        capabilities = self._call_ioctl(v4l2.VIDIOC_QUERYCAP, v4l2.v4l2_capability()).device_caps
        if not capabilities & (v4l2.V4L2_CAP_VIDEO_CAPTURE | v4l2.V4L2_CAP_VIDEO_CAPTURE_MPLANE):
            raise NlosError(f"{file.name} does not capture video; try the camera's other /dev/video device")
        # Cameras built into a board often have only the multi-planar interface, even for one plane.
        self._is_multiplanar = not capabilities & v4l2.V4L2_CAP_VIDEO_CAPTURE
        self._type = (
            v4l2.V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE
            if self._is_multiplanar
            else v4l2.V4L2_BUF_TYPE_VIDEO_CAPTURE
        )

    def list_formats(self) -> list[str]:
        codes: list[str] = []
        with suppress(OSError):  # the end of the list
            while True:
                entry = self._call_ioctl(
                    v4l2.VIDIOC_ENUM_FMT, v4l2.v4l2_fmtdesc(index=len(codes), type=self._type)
                )
                codes.append(_decode_fourcc(entry.pixelformat))
        return codes

    def set_format(self, code: str, width: int, height: int) -> Format:
        """Return the nearest format that the camera supports."""
        request = v4l2.v4l2_format(type=self._type)
        pix = request.fmt.pix_mp if self._is_multiplanar else request.fmt.pix
        pix.pixelformat, pix.width, pix.height = v4l2.v4l2_fourcc(*code.ljust(4)), width, height
        self._call_ioctl(v4l2.VIDIOC_S_FMT, request)
        step = (pix.plane_fmt[0] if self._is_multiplanar else pix).bytesperline
        return Format(_decode_fourcc(pix.pixelformat), pix.width, pix.height, step)

    def set_fps(self, fps: float) -> float | None:
        """Return the nearest rate that the camera supports, or None if it cannot be set."""
        request = v4l2.v4l2_streamparm(type=self._type)
        period = request.parm.capture.timeperframe
        period.denominator, period.numerator = Fraction(fps).limit_denominator(1001).as_integer_ratio()
        with suppress(OSError, ZeroDivisionError):
            self._call_ioctl(v4l2.VIDIOC_S_PARM, request)
            return float(period.denominator / period.numerator)
        return None

    def get_control(self, control_id: int) -> int | None:
        with suppress(OSError):
            return int(self._call_ioctl(v4l2.VIDIOC_G_CTRL, v4l2.v4l2_control(control_id)).value)
        return None

    def set_control(self, control_id: int, value: int) -> int | None:
        """Return the value that is read back, or None if the camera has no such control."""
        with suppress(OSError):
            self._call_ioctl(v4l2.VIDIOC_S_CTRL, v4l2.v4l2_control(control_id, value))
        return self.get_control(control_id)

    def read_buffers(self) -> Generator[Buffer, None, None]:
        """Yield buffers until FRAME_TIMEOUT_S passes without one. Closing the file ends the stream."""
        request = v4l2.v4l2_requestbuffers(count=BUFFER_COUNT, type=self._type, memory=v4l2.V4L2_MEMORY_MMAP)
        with ExitStack() as stack:
            mappings = []
            for index in range(self._call_ioctl(v4l2.VIDIOC_REQBUFS, request).count):
                buffer, plane = self._call_buffer_ioctl(v4l2.VIDIOC_QUERYBUF, index)
                offset = plane.offset if self._is_multiplanar else plane.m.offset
                mappings.append(
                    stack.enter_context(mmap.mmap(self._file.fileno(), plane.length, offset=offset))
                )
                self._call_buffer_ioctl(v4l2.VIDIOC_QBUF, index)
            self._call_ioctl(v4l2.VIDIOC_STREAMON, ctypes.c_int(self._type))
            while select.select([self._file], [], [], FRAME_TIMEOUT_S)[0]:
                buffer, plane = self._call_buffer_ioctl(v4l2.VIDIOC_DQBUF)
                data = mappings[buffer.index][
                    plane.data_offset if self._is_multiplanar else 0 : plane.bytesused
                ]
                self._call_buffer_ioctl(v4l2.VIDIOC_QBUF, buffer.index)
                age_s = time.monotonic() - buffer.timestamp.tv_sec - buffer.timestamp.tv_usec / 1e6
                yield Buffer(
                    data, bool(buffer.flags & v4l2.V4L2_BUF_FLAG_ERROR), age_s if 0 < age_s < 1 else 0.0
                )

    def _call_buffer_ioctl(self, request: int, index: int = 0) -> tuple[Any, Any]:
        """Return the driver's result, and the part of it that describes the memory."""
        buffer = plane = v4l2.v4l2_buffer(index=index, type=self._type, memory=v4l2.V4L2_MEMORY_MMAP)
        if self._is_multiplanar:
            plane = Plane()
            buffer.m.planes = ctypes.cast(ctypes.pointer(plane), ctypes.POINTER(v4l2.v4l2_plane))
            buffer.length = 1
        return self._call_ioctl(request, buffer), plane

    def _call_ioctl(self, request: int, argument: Any) -> Any:
        fcntl.ioctl(self._file, request, argument)
        return argument


def _decode_fourcc(fourcc: int) -> str:
    return fourcc.to_bytes(4, "little").decode("latin-1").strip()
