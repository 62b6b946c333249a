"""Converts a camera's messages to frames, whether they are still images or video packets."""

from typing import TYPE_CHECKING, Any

from nlos_perception.inputs.messages import get_codec
from nlos_perception.inputs.pending import EncodedFrame

if TYPE_CHECKING:
    from nlos_perception.inputs.packets import PacketDecoder


class MessageDecoder:
    """Each message gives one frame, though a video decoder may delay it by some packets."""

    def __init__(self) -> None:
        self._packets: PacketDecoder | None = None

    def decode_message(self, message: Any, stamp: int, receive_time: int = 0) -> list[EncodedFrame]:
        if not (codec := get_codec(message)):
            return [EncodedFrame(stamp, lambda decoder: decoder.decode_message(message), receive_time)]
        from nlos_perception.inputs.packets import PacketDecoder  # FFmpeg is slow to load

        frames = []
        if self._packets is None or self._packets.codec != codec:
            frames, self._packets = self.flush(), PacketDecoder(codec)
        return frames + self._packets.decode_message(message, stamp, receive_time)

    def flush(self) -> list[EncodedFrame]:
        """Return the frames that a video decoder still holds."""
        return self._packets.flush() if self._packets else []
