"""A ROS 1 or ROS 2 bag of any layout, as one sequence of messages."""

import heapq
import logging
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import zstandard
from natsort import natsorted
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from nlos_perception.errors import NlosError
from nlos_perception.inputs.bag_files import DAMAGE_ERRORS, BagFile, Record, Topic, TopicNames, open_bag_file
from nlos_perception.inputs.encodings import ZSTD_MAGIC
from nlos_perception.inputs.limits import MAX_RECORD_BYTES
from nlos_perception.inputs.messages import CAMERA_TYPES, POSE_TYPES, VIDEO_DEFINITIONS
from nlos_perception.inputs.text import read_yaml
from nlos_perception.inputs.transforms import TF_TYPES

SUFFIXES = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd", ".mcap.zst", ".db3.zst")

# How often a topic may alternate between two files, as when a recorder splits a bag with frames queued.
MAX_FILE_SWITCHES = 8

log = logging.getLogger(__name__)
get_cached_typestore = cache(get_typestore)


def find_storage_files(path: Path) -> list[Path]:
    """Return the storage files of the bag at `path`, or an empty list if it is not a bag."""
    if path.name == "metadata.yaml":
        path = path.parent
    if not path.is_dir():
        return [path] if path.name.lower().endswith(SUFFIXES) else []
    files_by_name = {file.name: file for file in path.iterdir() if file.name.lower().endswith(SUFFIXES)}
    # `ros2 bag play` leaves unpacked copies beside compressed files, and macOS leaves "._" files.
    names = [
        name for name in files_by_name if Path(name).stem not in files_by_name and not name.startswith(".")
    ]
    listed_names: list[str] = []
    with suppress(NlosError, KeyError, TypeError):
        metadata: Any = read_yaml(path / "metadata.yaml")
        listed_names = [
            Path(name).name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        ]
    if listed_names and set(listed_names) <= set(files_by_name):
        return [files_by_name[name] for name in listed_names]
    if missing := [
        name for name in listed_names if name not in files_by_name and Path(name).stem not in files_by_name
    ]:
        log.warning("%s lacks %s, which its metadata.yaml lists", path, ", ".join(missing))
    return [files_by_name[name] for name in natsorted(names)]


class Bag:
    """Needs neither metadata.yaml nor embedded definitions of the standard message types."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Topic] = Counter()
        self._files: list[BagFile] = []
        self._reported_paths: set[Path] = set()
        paths = find_storage_files(path)
        if not paths:
            raise NlosError(f"{path} is not a bag: expected a directory or file of .mcap, .db3 or .bag")
        is_indexed = True
        for file_path in paths:
            if self._files and not file_path.stat().st_size:
                log.warning("%s is empty: the recording was cut off there", file_path)
                continue
            self._files.append(file := open_bag_file(self._decompress_file(file_path)))
            try:
                self.counts.update(file.read_index())
            except DAMAGE_ERRORS:
                is_indexed = False
        if not is_indexed or self._has_overlap():
            self.counts = Counter(record.topic for record in self.read_records(None))

    def read_records(self, names: TopicNames) -> Iterator[Record]:
        """Yield the messages of these topics in the order of their receive times, without duplicates."""
        latest: dict[str, tuple[BagFile, Record]] = {}
        frame_counts, switch_counts = Counter[BagFile](), Counter[str]()
        for file, record in self._merge_files(names):
            name = record.topic.name
            source, previous = latest.get(name, (file, None))
            if previous and _is_duplicate(record, previous):
                continue
            latest[name] = file, record
            if record.topic.message_type in CAMERA_TYPES:
                frame_counts[file] += 1
                switch_counts[name] += file is not source
                if switch_counts[name] > MAX_FILE_SWITCHES * (len(self._files) - 1):
                    raise NlosError(
                        f"{source.path.name} and {file.path.name} in {self.path} are different recordings "
                        "of the same time; name one of them"
                    )
            yield record
        for file in self._files:
            if file.first_error and file.path not in self._reported_paths and (frame_counts or names is None):
                cause = f" ({file.first_error})" if "past the limit" in str(file.first_error) else ""
                message = "%s is cut off or damaged%s: recovered the %d frames that could be read"
                log.warning(message, file.path.name, cause, frame_counts[file])
                self._reported_paths.add(file.path)

    def list_topics(self, message_types: Collection[str]) -> list[str]:
        """Return the names of the topics of these types that hold messages."""
        return sorted(
            {
                topic.name
                for topic, count in self.counts.items()
                if topic.message_type in message_types and count
            }
        )

    def count_messages(self, name: str) -> int:
        return sum(count for topic, count in self.counts.items() if topic.name == name)

    def find_pose_topic(self, requested: str | None = None) -> str | None:
        """Return `requested`, or else the only pose topic. "" selects none."""
        names = self.list_topics(POSE_TYPES)
        if requested and (name := "/" + requested.lstrip("/")) in names:
            return name
        if requested:
            raise NlosError(
                f"{self.path} has no poses on {requested}; its pose topics: {', '.join(names) or 'none'}"
            )
        return names[0] if len(names) == 1 and requested is None else None

    def _has_overlap(self) -> bool:
        """Whether files cover the same time, as copies do."""
        if len(self._files) < 2:
            return False
        spans = []
        for batches in filter(None, (file.list_batches(None) for file in self._files)):
            last = max(batches, key=lambda batch: batch.start_time)
            end = max((record.receive_time for record in last.read()), default=last.start_time)
            spans.append((min(batch.start_time for batch in batches), end))
        return any(end >= start for (_, end), (start, _) in pairwise(sorted(spans)))

    def _merge_files(self, names: TopicNames) -> Iterator[tuple[BagFile, Record]]:
        """A batch is read only when its start time is reached, so few are in memory at once."""
        batches = [(file, batch) for file in self._files for batch in file.list_batches(names)]
        heap: list[tuple[int, int, Record | None, Iterator[Record]]]
        heap = [(batch.start_time, index, None, iter(())) for index, (_, batch) in enumerate(batches)]
        heapq.heapify(heap)
        while heap:
            _, index, record, remaining = heapq.heappop(heap)
            file, batch = batches[index]
            if record:
                yield file, record
            else:
                remaining = iter(batch.read())
            if record := next(remaining, None):
                heapq.heappush(heap, (record.receive_time, index, record, remaining))

    def _decompress_file(self, path: Path) -> Path:
        """Return `path` or, for a zstd file, a temporary copy that lives as long as this object."""
        if path.suffix not in (".zstd", ".zst"):
            return path
        directory = Path(tempfile.mkdtemp(prefix="nlos-bag-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        # After an error, what was unpacked before it is still read.
        with (
            path.open("rb") as source,
            (directory / path.stem).open("wb") as target,
            suppress(zstandard.ZstdError),
        ):
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return directory / path.stem


def _is_duplicate(first: Record, second: Record) -> bool:
    if first.receive_time != second.receive_time:
        return False
    # ROS 1 and ROS 2 serialize the header and the padding differently, but the samples identically.
    is_converted = first.topic.serialization != second.topic.serialization
    if is_converted or 0 < abs(len(first.data) - len(second.data)) < 4:
        return bytes(first.data[-1024:-4]) in bytes(second.data[-1032:])
    return bytes(first.data) == bytes(second.data)


@cache
def _get_topic_typestore(topic: Topic) -> Typestore:
    """For types that rosbags lacks, the bag's own definition comes first, since they have changed."""
    standard = Stores.ROS1_NOETIC if topic.serialization == "ros1" else Stores.ROS2_JAZZY
    definitions = VIDEO_DEFINITIONS | dict.fromkeys(TF_TYPES, "geometry_msgs/TransformStamped[] transforms")
    if topic.message_type not in definitions or topic.message_type in get_cached_typestore(standard).types:
        return get_cached_typestore(standard)
    store = get_typestore(standard)
    parsed_types = get_types_from_msg(topic.definition or definitions[topic.message_type], topic.message_type)
    store.register({topic.message_type: parsed_types[topic.message_type]})
    return store


def deserialize(record: Record) -> Any:
    """Return the message in a record of a standard, TF or video type."""
    topic, _, data = record
    try:
        if topic.serialization == "ros1":
            return _get_topic_typestore(topic).deserialize_ros1(data, topic.message_type)
        if topic.serialization != "cdr":
            raise NlosError(f"{topic.name} is serialized as {topic.serialization}, not as ROS messages")
        if data[:4] == ZSTD_MAGIC:
            if zstandard.frame_content_size(data) > MAX_RECORD_BYTES:
                raise NlosError(
                    f"a message on {topic.name} is past the limit of {MAX_RECORD_BYTES >> 30} GiB"
                )
            data = zstandard.decompress(data, MAX_RECORD_BYTES)
        return _get_topic_typestore(topic).deserialize_cdr(data, topic.message_type)
    except (SerdeError, TypesysError, IndexError, *DAMAGE_ERRORS):
        raise NlosError(f"a message on {topic.name} is damaged") from None
