"""The frames on one topic of a bag, in the order of their stamps."""

from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from nlos_perception.errors import NlosError
from nlos_perception.inputs.bag import Bag, deserialize
from nlos_perception.inputs.clock import StampValidator
from nlos_perception.inputs.crop import Crop, parse_crop
from nlos_perception.inputs.images import CameraImage, Decoder
from nlos_perception.inputs.messages import parse_header
from nlos_perception.inputs.pending import DecodeFunction, EncodedFrame, create_failing_decode
from nlos_perception.inputs.stream import MessageDecoder
from nlos_perception.inputs.topics import find_info_topic, read_messages

# Frames may reach the recorder out of order, by this many frames and this much time.
REORDER_QUEUE_SIZE, MAX_REORDER_DELAY_NS = 4, 250_000_000


def read_bag_frames(
    bag: Bag, topic: str, uncrop: bool, decode_video: bool, warn: Callable[[str], None]
) -> Iterator[EncodedFrame]:
    """Without `decode_video`, the frames have stamps but cannot be decoded; `topic` may then hold scans."""
    queue: list[EncodedFrame] = []
    info_topic = find_info_topic(bag, topic) if uncrop and decode_video else None
    for frame in _read_in_receive_order(bag, topic, info_topic, decode_video, warn):
        if queue and frame.stamp < queue[-1].stamp - MAX_REORDER_DELAY_NS:  # the clock was reset
            yield from queue
            queue = []
        insort(queue, frame, key=lambda queued: queued.stamp)
        if len(queue) > REORDER_QUEUE_SIZE:
            yield queue.pop(0)
    yield from queue


def _read_in_receive_order(
    bag: Bag, topic: str, info_topic: str | None, decode_video: bool, warn: Callable[[str], None]
) -> Iterator[EncodedFrame]:
    validator, message_decoder, stamp = StampValidator(), MessageDecoder(), 0
    validator.examine_stamps(_read_stamps(bag, topic))
    # The first frames may have been recorded before the first camera_info.
    crop, crop_bytes = (
        next(map(parse_crop, read_messages(bag, info_topic)), None) if info_topic else None,
        b"",
    )
    for record in bag.read_records([topic, info_topic] if info_topic else [topic]):
        try:
            if record.topic.name == info_topic:
                # Binning and the region of interest are the last fields, and rarely change.
                if crop_bytes != (crop_bytes := bytes(record.data[-32:])):
                    crop = parse_crop(deserialize(record))
                continue
            message = deserialize(record)
        except NlosError as error:
            if record.topic.name == topic:
                yield EncodedFrame(stamp, create_failing_decode(str(error)), record.receive_time)
            continue
        stamp = validator.validate_stamp(parse_header(message)[0], record.receive_time)
        if validator.error_message:
            warn(f"image stamps {validator.error_message}; the recorder's times are used")
        if decode_video:
            yield from _undo_crop(message_decoder.decode_message(message, stamp, record.receive_time), crop)
        else:
            yield EncodedFrame(stamp, create_failing_decode("the camera is disabled"), record.receive_time)
    yield from _undo_crop(message_decoder.flush(), crop)


def _read_stamps(bag: Bag, topic: str) -> Iterator[tuple[int, int]]:
    for record in bag.read_records([topic]):
        with suppress(NlosError):
            yield parse_header(deserialize(record))[0], record.receive_time


def _undo_crop(frames: list[EncodedFrame], crop: Crop | None) -> list[EncodedFrame]:
    def decode_full_frame(decode: DecodeFunction, decoder: Decoder) -> CameraImage:
        return crop.restore_full_frame(decode(decoder)) if crop else decode(decoder)

    return [frame._replace(decode=partial(decode_full_frame, frame.decode)) for frame in frames]
