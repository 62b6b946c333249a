"""Image files that hold any number of frames: TIFF, NumPy's arrays and animations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Decoder
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.pending import DecodeFunction
from nlos_perception.inputs.tags import Tags, apply_orientation, get_profile_curve
from nlos_perception.storage import read_arrays

TIFF_SUFFIXES, NUMPY_SUFFIXES = {".tif", ".tiff", ".btf", ".tf8"}, {".npy", ".npz"}
WHITE_IS_ZERO, PALETTE, YCBCR, JPEG = 0, 3, 6, 7


class Stack(NamedTuple):
    frame_count: int
    frames: Iterator[DecodeFunction]
    period_s: float = 0.0  # 0 unless the file states it


def open_stack(path: Path) -> Stack:
    with _convert_errors(path):
        return _open_numpy(path) if path.suffix.lower() in NUMPY_SUFFIXES else _open_tiff(path)


def open_animation(path: Path) -> Stack | None:
    """Return the frames of a PNG or a WebP, if it has several."""
    from PIL import Image

    def decode_frame(image: Any, index: int, decoder: Decoder) -> CameraImage:
        with _convert_errors(path):
            image.seek(index)
            pixels = np.asarray(image if image.mode in ("L", "I;16") else image.convert("RGB"))
        return decoder.from_array(pixels, "rgb", Tags(is_lossy=image.format == "WEBP", is_key_frame=True))

    def iterate_frames(frame_count: int) -> Iterator[DecodeFunction]:
        with Image.open(path) as image:
            yield from (partial(decode_frame, image, index) for index in range(frame_count))

    with suppress(NlosError), _convert_errors(path), Image.open(path) as image:
        if image.format in ("PNG", "WEBP") and (frame_count := getattr(image, "n_frames", 1)) > 1:
            check_image_size(*image.size)
            image.load()  # a WebP states its duration only then
            return Stack(frame_count, iterate_frames(frame_count), image.info.get("duration", 0) / 1000)
    return None


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except NlosError:
        raise
    except Exception as error:  # each codec and each kind of damage has an error of its own
        raise NlosError(f"cannot read {path.name}: {str(error)[:100]}") from None


def _open_numpy(path: Path) -> Stack:
    if path.suffix.lower() == ".npy":
        return _create_array_stack(np.load(path, mmap_mode="r", allow_pickle=False), path)
    arrays = {name: array for name, array in read_arrays(path).items() if array.ndim > 2}
    if len(arrays) != 1:
        raise NlosError(f"{path} holds {len(arrays)} stacks of frames; save one alone")
    return _create_array_stack(arrays.popitem()[1], path)


def _create_array_stack(array: Array, path: Path, period_s: float = 0.0) -> Stack:
    """Frames × height × width, with RGB channels before or after the image axes, or MATLAB's order."""
    shape = array.shape
    if array.ndim == 2 or (array.ndim == 3 and shape[2] in (1, 3, 4)):
        array = array[None]
    elif array.ndim == 4 and shape[3] not in (1, 3, 4):
        array = np.moveaxis(array, 3, 0) if shape[2] in (1, 3) else np.moveaxis(array, 1, 3)
    elif array.ndim == 3 and array.size and _is_time_last_axis(array):
        array = np.moveaxis(array, 2, 0)
    if array.ndim not in (3, 4) or array.shape[3:] not in ((), (1,), (3,), (4,)):
        raise NlosError(
            f"{path} has the shape {shape}; expected frames × height × width, with or without RGB"
        )

    def decode_frame(index: int, decoder: Decoder) -> CameraImage:
        check_image_size(array.shape[2], array.shape[1])
        return decoder.from_array(np.array(array[index], order="C"), "rgb")

    return Stack(len(array), (partial(decode_frame, index) for index in range(len(array))), period_s)


def _is_time_last_axis(array: Array) -> bool:
    """A video varies far less along time than along its rows or columns."""
    sample = np.array(array[tuple(slice(None, None, max(size // 16, 1)) for size in array.shape)], float)
    row_std, column_std, last_std = (np.nan_to_num(sample).std(axis).mean() for axis in range(3))
    return bool(3 * last_std < min(row_std, column_std))


def _open_tiff(path: Path) -> Stack:
    import tifffile  # only TIFF files pay for the import

    logging.getLogger("tifffile").setLevel(logging.ERROR)
    with tifffile.TiffFile(path) as file:
        imagej = file.imagej_metadata or {}
        period_s = 1 / imagej["fps"] if imagej.get("fps") else float(imagej.get("finterval", 0))
        if file.is_imagej or file.is_ome or len(file.pages) == 1:
            series = file.series[0]
            stack_axes = [axis for axis in series.axes if axis not in "YXS"]
            if len(stack_axes) > 1:
                raise NlosError(f"{path} has the axes {series.axes}; save one channel and one slice alone")
            if series.is_truncated:  # past 4 GiB, ImageJ lists only the first page
                return _create_array_stack(tifffile.memmap(path, mode="r"), path, period_s)
        frame_count = sum(not (page.is_reduced or page.is_mask) for page in _iterate_pages(file))

    def iterate_frames() -> Iterator[DecodeFunction]:
        with tifffile.TiffFile(path) as file:
            yield from (
                partial(_decode_page, p, path)
                for p in _iterate_pages(file)
                if not (p.is_reduced or p.is_mask)
            )

    return Stack(frame_count, iterate_frames(), period_s)


def _iterate_pages(file: Any) -> Iterator[Any]:
    file.pages.useframes = file.pages.cache = False
    return (page.aspage() for page in file.pages)


def _decode_page(page: Any, path: Path, decoder: Decoder) -> CameraImage:
    with _convert_errors(path):
        check_image_size(page.imagewidth, page.imagelength)
        pixels = page.asarray(maxworkers=1)
        pixels = np.moveaxis(pixels, 0, 2) if page.axes == "SYX" else pixels
        if page.photometric == PALETTE:
            pixels = _apply_palette(pixels, page.colormap)
        elif page.photometric == WHITE_IS_ZERO and pixels.dtype.kind == "u":
            pixels = 2**page.bitspersample - 1 - pixels
        elif page.photometric > PALETTE and (page.photometric, page.compression) != (YCBCR, JPEG):
            raise NlosError(f"{path.name} is {page.photometric.name}; save it as grey or RGB")
        pixels = pixels[..., 0] if pixels.shape[2:] == (2,) else pixels  # grey with alpha
        tags = Tags(get_profile_curve(page.tags.valueof("InterColorProfile")), page.compression == JPEG, True)
        pixels = apply_orientation(pixels, page.tags.valueof("Orientation", 1))
    return decoder.from_array(pixels, "rgb", tags)


def _apply_palette(indices: Array, colours: Array) -> Array:
    return np.asarray(colours.T >> (8 if colours.max() > 255 else 0), np.uint8)[indices]
