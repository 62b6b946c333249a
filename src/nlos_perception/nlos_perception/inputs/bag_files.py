"""The storage files of bags.

`mcap` and `rosbags` parse the indices and records. Their readers stop at the first damage and need the
index, which a killed recorder never writes, so the chunks are located and decompressed here.
"""

import bz2
import io
import sqlite3
import struct
import zlib
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, override

import lz4.frame
import numpy as np
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Schema
from mcap.stream_reader import MAGIC_SIZE, StreamReader
from rosbags import rosbag1
from rosbags.rosbag1.reader import Header, RecordType, read_uint32

from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import MAX_RECORD_BYTES

# What the libraries raise at the damaged part of a file.
DAMAGE_ERRORS = (
    *(McapError, rosbag1.ReaderError, sqlite3.DatabaseError, zstandard.ZstdError),
    *(struct.error, EOFError, OSError, ValueError, KeyError, RuntimeError, AssertionError, OverflowError),
)
MCAP_RECORD_PREFIX = struct.Struct("<BQ")  # opcode and length
# The size of a batch in a file that has no chunks.
BATCH_BYTES, BATCH_ROWS = 2**20, 256

type TopicNames = Collection[str] | None  # None selects all topics


class Topic(NamedTuple):
    name: str
    message_type: str  # such as sensor_msgs/msg/Image
    serialization: str  # cdr or ros1
    definition: str = ""  # the text of the message type, if the bag has it


class Record(NamedTuple):
    topic: Topic
    receive_time: int  # nanoseconds on the recorder's clock
    data: bytes


class Batch(NamedTuple):
    """Messages that are stored together. `read` returns them sorted by `receive_time`."""

    start_time: int
    read: Callable[[], Iterable[Record]]


class BagFile(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.first_error: Exception | None = None

    @abstractmethod
    def read_index(self) -> Counter[Topic]:
        """Return the message count of each topic. Raise one of `DAMAGE_ERRORS` if there is no index."""

    @abstractmethod
    def list_batches(self, names: TopicNames) -> list[Batch]:
        """Return the batches that may hold messages of these topics."""

    def _stop_at_damage[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        try:
            yield from items
        except DAMAGE_ERRORS as error:
            self.first_error = self.first_error or error


class ChunkedFile(BagFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._topics: dict[int, Topic] = {}
        # The start time, byte range and topic names (empty if unknown) of each chunk.
        self._chunks: list[tuple[int, range, set[str]]] = []

    @override
    def list_batches(self, names: TopicNames) -> list[Batch]:
        if not self._chunks:
            for byte_range in self._stop_at_damage(self._scan_chunks()):
                if records := self._select_records(byte_range, None):
                    self._chunks.append(
                        (records[0].receive_time, byte_range, {r.topic.name for r in records})
                    )
        return [
            Batch(start_time, partial(self._select_records, byte_range, names))
            for start_time, byte_range, chunk_names in self._chunks
            if names is None or not chunk_names or not chunk_names.isdisjoint(names)
        ]

    def _select_records(self, byte_range: range, names: TopicNames) -> list[Record]:
        return [r for r in _read_sorted_chunk(self, byte_range) if names is None or r.topic.name in names]

    @abstractmethod
    def _scan_chunks(self) -> Iterator[range]:
        """Yield the byte ranges of the chunks of a file without an index."""

    @abstractmethod
    def _read_chunk(self, byte_range: range) -> Iterator[Record]:
        """Yield the messages of the records that start in `byte_range`."""


@lru_cache(maxsize=6)
def _read_sorted_chunk(file: ChunkedFile, byte_range: range) -> list[Record]:
    """Cached, since the images, the poses and TF are read in step by separate iterators."""
    return sorted(file._stop_at_damage(file._read_chunk(byte_range)), key=lambda record: record.receive_time)


def _create_topic(name: str, message_type: str, serialization: str, definition: str) -> Topic:
    parts = message_type.split("/")
    return Topic("/" + name.lstrip("/"), f"{parts[0]}/msg/{parts[-1]}", serialization, definition)


def _check_size(size: int) -> int:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"a record is past the limit of {MAX_RECORD_BYTES >> 30} GiB")
    return size


def _decompress(data: bytes, compression: str, size: int) -> bytes:
    """Return as many of `size` bytes as `data` holds, even if it is truncated."""
    _check_size(size)
    if compression == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(data).read(size)
    if compression == "lz4":
        return bytes(lz4.frame.LZ4FrameDecompressor().decompress(data, size))
    if compression == "bz2":
        return bz2.BZ2Decompressor().decompress(data, size)
    return data


class _ExactReader(io.BytesIO):
    """Raises `EOFError` instead of returning part of a message."""

    @override
    def read(self, size: int | None = -1) -> bytes:
        if len(data := super().read(size)) < (size or 0):
            raise EOFError
        return data


class McapFile(ChunkedFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schemas: dict[int, Schema] = {}

    @override
    def read_index(self) -> Counter[Topic]:
        with self.path.open("rb") as file:
            summary = SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
        if not (summary and summary.statistics and summary.statistics.channel_message_counts):
            raise ValueError("no index")
        self._schemas = summary.schemas
        self._topics = {key: self._parse_channel(channel) for key, channel in summary.channels.items()}
        counts = Counter[Topic]()
        for key, count in summary.statistics.channel_message_counts.items():
            counts[self._topics[key]] += count
        self._chunks = [
            (
                chunk.message_start_time,
                range(chunk.chunk_start_offset, chunk.chunk_start_offset + 1),
                {self._topics[key].name for key in chunk.message_index_offsets},
            )
            for chunk in summary.chunk_indexes
        ]
        return counts

    def _parse_channel(self, channel: Channel) -> Topic:
        schema = self._schemas[channel.schema_id] if channel.schema_id else Schema(0, b"", "", "unknown")
        definition = schema.data.decode(errors="replace") if schema.encoding.endswith("msg") else ""
        return _create_topic(channel.topic, schema.name, channel.message_encoding, definition)

    @override
    def _scan_chunks(self) -> Iterator[range]:
        with self.path.open("rb") as file:
            start = file.seek(MAGIC_SIZE)
            try:
                while True:
                    opcode, length = MCAP_RECORD_PREFIX.unpack(file.read(MCAP_RECORD_PREFIX.size))
                    if opcode == Opcode.DATA_END:
                        break
                    end = file.seek(_check_size(length), io.SEEK_CUR)
                    if opcode == Opcode.CHUNK or end - start > BATCH_BYTES:
                        yield range(start, end)
                        start = end
            except DAMAGE_ERRORS as error:
                self.first_error = error
            yield range(start, file.tell() - MCAP_RECORD_PREFIX.size)

    @override
    def _read_chunk(self, byte_range: range) -> Iterator[Record]:
        with self.path.open("rb") as file:
            end = byte_range.start
            while file.seek(end) in byte_range:
                opcode, length = MCAP_RECORD_PREFIX.unpack(prefix := file.read(MCAP_RECORD_PREFIX.size))
                end = file.tell() + _check_size(length)
                if opcode == Opcode.CHUNK:
                    chunk = Chunk.read(ReadDataStream(io.BytesIO(file.read(length))))
                    content = _decompress(chunk.data, chunk.compression, chunk.uncompressed_size)
                    is_complete = len(content) == chunk.uncompressed_size
                    if (
                        chunk.uncompressed_crc
                        and is_complete
                        and zlib.crc32(content) != chunk.uncompressed_crc
                    ):
                        raise ValueError("wrong checksum")
                    yield from self._parse_records(content, chunk.uncompressed_size)
                elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE):
                    yield from self._parse_records(prefix + file.read(length), len(prefix) + length)

    def _parse_records(self, content: bytes, expected_size: int) -> Iterator[Record]:
        stream = _ExactReader(content)
        records = StreamReader(stream, skip_magic=True, record_size_limit=MAX_RECORD_BYTES).records
        while stream.tell() < expected_size:
            record = next(records)
            if isinstance(record, Message):
                yield Record(self._topics[record.channel_id], record.log_time, record.data)
            elif isinstance(record, Schema):
                self._schemas[record.id] = record
            elif isinstance(record, Channel):
                self._topics[record.id] = self._parse_channel(record)


class SqliteFile(BagFile):
    @override
    def read_index(self) -> Counter[Topic]:
        with closing(self._connect()) as database:
            topics, counts = self._read_topics(database), Counter[Topic]()
            for key, count in database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"):
                counts[topics[key]] += count
            return counts

    @override
    def list_batches(self, names: TopicNames) -> list[Batch]:
        values = array("q")
        for row in self._stop_at_damage(self._read_times(names)):
            values.extend(row)
        row_ids, times = np.array(values).reshape(-1, 2).T
        order = np.argsort(times, kind="stable")
        # The last row is a batch of its own, so that finding the end time of the file is quick.
        parts = np.split(order, [*range(BATCH_ROWS, len(order) - 1, BATCH_ROWS), -1])
        return [Batch(int(times[p[0]]), partial(self._read_rows, row_ids[p])) for p in parts if len(p)]

    def _read_times(self, names: TopicNames) -> Iterator[tuple[int, int]]:
        with closing(self._connect()) as database:
            topics = self._read_topics(database)
            keys = [key for key, topic in topics.items() if names is None or topic.name in names]
            yield from database.execute(
                "SELECT id, CAST(ifnull(timestamp, 0) AS INTEGER) FROM messages "
                f"WHERE topic_id IN ({','.join('?' * len(keys))}) ORDER BY id",
                keys,
            )

    def _read_rows(self, row_ids: Iterable[int]) -> Iterator[Record]:
        def read_row(row_id: int) -> Iterator[Record]:
            query = "SELECT topic_id, timestamp, data FROM messages WHERE id = ?"
            for key, receive_time, data in database.execute(query, [int(row_id)]):
                yield Record(topics[key], receive_time, data)

        with closing(self._connect()) as database:
            topics = self._read_topics(database)
            for row_id in row_ids:
                yield from self._stop_at_damage(read_row(row_id))

    def _connect(self) -> sqlite3.Connection:
        # A killed recorder leaves its last messages in the write-ahead log, which `immutable` would skip.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        uri = f"{self.path.resolve().as_uri()}?{mode}"
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        # Without this, SQLite refuses a file that is shorter than its header says. It stays read-only.
        database.execute("PRAGMA writable_schema = ON")
        return database

    @staticmethod
    def _read_topics(database: sqlite3.Connection) -> dict[int, Topic]:
        definitions: dict[str, str] = {}
        with suppress(sqlite3.DatabaseError):  # bags from before Iron have no such table
            query = (
                "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding = ?"
            )
            definitions.update(database.execute(query, ["ros2msg"]))
        rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
        return {row[0]: _create_topic(row[1], row[2], row[3], definitions.get(row[2], "")) for row in rows}


class Ros1File(ChunkedFile):
    @override
    def read_index(self) -> Counter[Topic]:
        with rosbag1.Reader(self.path) as bag:
            counts = Counter[Topic]()
            for connection in bag.connections:
                topic = _create_topic(connection.topic, connection.msgtype, "ros1", connection.msgdef.data)
                self._topics[connection.id] = topic
                counts[topic] += connection.msgcount
            self._chunks = [
                (
                    c.start_time,
                    range(c.pos, c.pos + 1),
                    {self._topics[key].name for key in c.connection_counts},
                )
                for c in bag.chunk_infos
            ]
            return counts

    @override
    def _scan_chunks(self) -> Iterator[range]:
        with self.path.open("rb") as file:
            end = self.path.stat().st_size
            file.readline()
            while (start := file.tell()) < end:
                header, size = Header.read(file), _check_size(read_uint32(file))
                if header.get_uint8("op") == RecordType.CHUNK:
                    yield range(start, start + 1)
                    if not size:
                        return
                file.seek(size, io.SEEK_CUR)

    @override
    def _read_chunk(self, byte_range: range) -> Iterator[Record]:
        with self.path.open("rb") as file:
            file.seek(byte_range.start)
            header, size = Header.read(file), _check_size(read_uint32(file))
            # The chunk that was open when the recorder was killed still has a size of zero.
            length = header.get_uint32("size") or min(self.path.stat().st_size, MAX_RECORD_BYTES)
            chunk = _ExactReader(
                _decompress(file.read(size or length), header.get_string("compression"), length)
            )
        while chunk.tell() < length:
            header, data = Header.read(chunk), chunk.read(_check_size(read_uint32(chunk)))
            if header.get_uint8("op") == RecordType.CONNECTION:
                fields = Header.read(io.BytesIO(struct.pack("<I", len(data)) + data))
                message_type, definition = fields.get_string("type"), fields.get_string("message_definition")
                topic = _create_topic(header.get_string("topic"), message_type, "ros1", definition)
                self._topics[header.get_uint32("conn")] = topic
            elif header.get_uint8("op") == RecordType.MSGDATA:
                yield Record(self._topics[header.get_uint32("conn")], header.get_time("time"), data)


def open_bag_file(path: Path) -> BagFile:
    """Return the reader that matches the file's magic bytes."""
    with path.open("rb") as file:
        start = file.read(16)
    readers: dict[bytes, Callable[[Path], BagFile]]
    readers = {b"\x89MCAP": McapFile, b"SQLite format": SqliteFile, b"#ROSBAG V2": Ros1File}
    for magic, reader in readers.items():
        if start.startswith(magic):
            return reader(path)
    raise NlosError(f"{path} is {'not an MCAP, sqlite3 or ROS 1 bag' if start else 'empty'}")
