"""Image files as one sequence: a directory of them, or a single one."""

import filecmp
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path

from natsort import natsorted, ns

from nlos_perception.errors import NlosError
from nlos_perception.inputs.clock import MIN_INTERVAL_NS
from nlos_perception.inputs.images import CameraImage, Decoder
from nlos_perception.inputs.limits import MAX_RECORD_BYTES
from nlos_perception.inputs.pending import DEFAULT_RATE, EncodedFrame, create_failing_decode
from nlos_perception.inputs.stacks import NUMPY_SUFFIXES, TIFF_SUFFIXES, Stack, open_animation, open_stack

# Where a frame is there in several forms, the first is read.
IMAGE_SUFFIXES = [*sorted(TIFF_SUFFIXES), ".png", ".pgm", ".ppm", ".pnm", ".bmp", ".webp", ".jpg", ".jpeg"]
IMAGE_SUFFIXES += sorted(NUMPY_SUFFIXES)
# What file managers add to the name of a copy.
COPY_PATTERN = re.compile(
    r"^copy of |( -)?[ _]\(?(another )?copy( \d+)?\)?( \(\d+\))?$| ?\(\d+\)$| \d+$", re.I
)
# Seconds since 1970 and their fraction: after a point, run on as ms, µs or ns, or as a number of their own.
EPOCH_PATTERN = re.compile(r"(?<![\d.])(1\d{9}|2[1-9]\d{8})(?:\.(\d+)|((?:\d{3}){1,3})|[_-](\d{1,9}))?(?!\d)")
SECONDS_PATTERN = re.compile(r"(?:.*[_= ]|t)?(\d+\.\d+)s?")
EXIF_IFD, DATE_TIME_ORIGINAL, SUBSEC_TIME_ORIGINAL = 34665, 36867, 37521


class ImageFiles:
    """Sorted by the times in their names or their EXIF data, or else by name."""

    def __init__(self, path: Path) -> None:
        files = _list_files(path)
        times = (
            _parse_name_times([file.stem for file in files]) or _read_exif_times(files) or [0] * len(files)
        )
        ordered = sorted(zip(times, files, strict=True), key=lambda pair: pair[0])
        self._files = [file for _, file in ordered]
        self.frame_count = sum(self._open_file(file).frame_count for file in self._files)
        # Times that nearly repeat, such as whole seconds, give the order but not the stamps.
        has_stamps = self.frame_count == len(files) > 1 and all(
            b - a > MIN_INTERVAL_NS for (a, _), (b, _) in pairwise(ordered)
        )
        self._stamps = [time for time, _ in ordered] if has_stamps else []

    def read_frames(self) -> Iterator[EncodedFrame]:
        index = 0
        for file in self._files:
            stack = self._open_file(file)
            for decode in stack.frames:
                nominal_stamp = (
                    round(index * stack.period_s * 1e9) if stack.period_s else index * 10**9 // DEFAULT_RATE
                )
                yield EncodedFrame(self._stamps[index] if self._stamps else nominal_stamp, decode)
                index += 1

    def _open_file(self, file: Path) -> Stack:
        is_single_file = len(self._files) == 1
        if file.suffix.lower() not in TIFF_SUFFIXES | NUMPY_SUFFIXES:
            return (is_single_file and open_animation(file)) or Stack(1, iter([partial(_decode_still, file)]))
        try:
            return open_stack(file)
        except NlosError as error:
            if is_single_file:
                raise
            return Stack(1, iter([create_failing_decode(str(error))]))


def _decode_still(file: Path, decoder: Decoder) -> CameraImage:
    if file.stat().st_size > MAX_RECORD_BYTES:
        raise NlosError(f"{file.name} is past the limit of {MAX_RECORD_BYTES >> 30} GiB")
    return decoder.from_file(file.read_bytes(), file.name)


def _list_files(path: Path) -> list[Path]:
    """Return the image files in natural order, without duplicates."""
    files = [f for f in path.iterdir() if f.is_file() and f.name[0] != "."] if path.is_dir() else [path]
    files = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    # Beside images, an array is more likely their ground truth or their stamps.
    files = [file for file in files if file.suffix.lower() not in NUMPY_SUFFIXES] or files
    if not files:
        raise NlosError(f"{path} holds neither a bag (.mcap, .db3, .bag) nor images (.png, .tif, .jpg, .npy)")
    files.sort(key=lambda file: IMAGE_SUFFIXES.index(file.suffix.lower()), reverse=True)
    files_by_stem = {file.stem: file for file in files}

    def is_copy(file: Path) -> bool:
        original = files_by_stem.get(COPY_PATTERN.sub("", file.stem), file)
        return original != file and filecmp.cmp(file, original, shallow=False)

    return natsorted(
        (f for f in files_by_stem.values() if not is_copy(f)), key=lambda f: f.name, alg=ns.IGNORECASE
    )


def _parse_name_times(stems: list[str]) -> list[int]:
    """Return the stamp in each name, or an empty list unless all have one."""
    if len(epochs := [match for match in map(EPOCH_PATTERN.search, stems) if match]) == len(stems):
        # After an underscore, a fraction has a fixed width of 3, 6 or 9; nanoseconds may go unpadded.
        widths = {len(match[4]) for match in epochs if match[4]}
        unit = 10 ** (9 - max(widths)) if widths in ({3}, {6}) else 1
        times = [int(Decimal(f"{m[1]}.{m[2] or m[3] or 0}") * 10**9) + unit * int(m[4] or 0) for m in epochs]
    elif len(decimals := [match for match in map(SECONDS_PATTERN.fullmatch, stems) if match]) == len(stems):
        times = [int(Decimal(match[1]) * 10**9) for match in decimals]
    else:
        return []
    # Consecutive numbers are a counter, whatever precedes them.
    last_numbers = sorted(int(re.findall(r"\d+", stem)[-1]) for stem in stems)
    return [] if last_numbers == list(range(last_numbers[0], last_numbers[0] + len(last_numbers))) else times


def _read_exif_times(files: list[Path]) -> list[int]:
    """Return the capture time of each JPEG, or an empty list unless all have one."""
    from PIL import Image

    def read_capture_time(file: Path) -> int:
        with Image.open(file) as image:
            tags = image.getexif().get_ifd(EXIF_IFD)
        second = (
            datetime.strptime(tags[DATE_TIME_ORIGINAL], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
        )
        return int(Decimal(f"{second:.0f}.{tags.get(SUBSEC_TIME_ORIGINAL, '').strip() or 0}") * 10**9)

    with suppress(OSError, KeyError, ValueError, TypeError, ArithmeticError, Image.DecompressionBombError):
        return (
            [read_capture_time(file) for file in files]
            if files[0].suffix.lower() in (".jpg", ".jpeg")
            else []
        )
    return []
