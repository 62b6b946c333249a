"""A frame whose decoding is deferred, so that one damaged frame does not end its recording."""

from collections.abc import Callable
from typing import NamedTuple

from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Decoder

# Frames per second of image directories, and of videos without timestamps.
DEFAULT_RATE = 30

type DecodeFunction = Callable[[Decoder], CameraImage]


class EncodedFrame(NamedTuple):
    stamp: int  # nanoseconds
    decode: DecodeFunction
    receive_time: int = 0  # on the recorder's clock; 0 if unknown


def create_failing_decode(error_message: str) -> DecodeFunction:
    """Return the decode function of a frame that is known to be missing but keeps its index."""

    def raise_error(_: Decoder) -> CameraImage:
        raise NlosError(error_message)

    return raise_error
