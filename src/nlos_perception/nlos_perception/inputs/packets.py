"""Video topics, with one packet in each message."""

from itertools import count
from typing import Any

import av

from nlos_perception.inputs.pending import EncodedFrame, create_failing_decode
from nlos_perception.inputs.tags import get_encoding_curve
from nlos_perception.inputs.video import create_frame_decode

# No codec delays a frame by more packets than this.
MAX_DELAY_PACKETS = 32
DECODE_MISSING = create_failing_decode("a packet of video is damaged, or comes before the first key frame")


class PacketDecoder:
    def __init__(self, codec: str) -> None:
        self.codec = codec
        self._context: Any = av.CodecContext.create(codec, "r") if codec in av.codecs_available else None
        self._packet_indices, self._curve = count(), ""
        self._pending: dict[int, EncodedFrame] = {}  # by index, the packets not yet decoded

    def decode_message(self, message: Any, stamp: int, receive_time: int) -> list[EncodedFrame]:
        if not self._context:
            return [
                EncodedFrame(
                    stamp,
                    create_failing_decode(f"the video codec `{self.codec}` is not supported"),
                    receive_time,
                )
            ]
        # ffmpeg_image_transport writes "CODEC;PIXEL FORMAT;CONVERTED;ORIGINAL".
        self._curve = get_encoding_curve("".join(getattr(message, "encoding", "").split(";")[3:]))
        packet = av.Packet(bytes(message.data))
        packet.pts = index = next(self._packet_indices)
        self._pending[index] = EncodedFrame(stamp, DECODE_MISSING, receive_time)
        try:
            # To FFmpeg an empty packet is the end of the stream.
            return (
                self._decode_packet(packet) + self._pop_undecoded(index - MAX_DELAY_PACKETS)
                if packet.size
                else []
            )
        except av.FFmpegError:
            return [self._pending.pop(index)]

    def flush(self) -> list[EncodedFrame]:
        try:
            frames = self._decode_packet(None) if self._context else []
        except av.FFmpegError:
            frames = []
        return frames + self._pop_undecoded(next(self._packet_indices))

    def _decode_packet(self, packet: Any) -> list[EncodedFrame]:
        frames = []
        for frame in self._context.decode(packet):
            if frame.pts not in self._pending:
                continue
            if frame.key_frame or not self._context.has_b_frames:
                frames += self._pop_undecoded(frame.pts)
            # Frames are decoded in presentation order, whatever the order of their packets' stamps.
            earliest_index = min(self._pending, key=lambda index: self._pending[index].stamp)
            next_frame, self._pending[earliest_index] = (
                self._pending[earliest_index],
                self._pending[frame.pts],
            )
            del self._pending[frame.pts]
            frames.append(
                next_frame._replace(decode=create_frame_decode(frame, self._context.codec.lossy, self._curve))
            )
        return frames

    def _pop_undecoded(self, end_index: int) -> list[EncodedFrame]:
        return [self._pending.pop(index) for index in list(self._pending) if index < end_index]
