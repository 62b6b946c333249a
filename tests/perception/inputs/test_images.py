import gzip
import io
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Decoder, linear_to_srgb

RAMP = np.linspace(0.02, 0.9, 24 * 32).reshape(24, 32)


def create_image(pixels, encoding, is_bigendian=False, padding=0, **fields):
    rows = (
        pixels.astype(pixels.dtype.newbyteorder(">" if is_bigendian else "<"))
        .reshape(len(pixels), -1)
        .view(np.uint8)
    )
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    sizes = {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "step": rows.shape[1],
        "data": rows.tobytes(),
    }
    return SimpleNamespace(encoding=encoding, is_bigendian=is_bigendian, **sizes | fields)


def to_counts(light, bits, shift=0):
    return np.rint(light * (2**bits - 1)).astype(np.uint16) << shift


def to_srgb8(light):
    return np.rint(255 * linear_to_srgb(light)).astype(np.uint8)


@given(
    st.sampled_from([(10, 0), (10, 6), (12, 0), (12, 4), (14, 2), (16, 0)]), st.booleans(), st.integers(0, 9)
)
def test_depth_byte_order_and_padding_change_nothing(depth, is_bigendian, padding):
    light = RAMP.copy()
    light[0, :2] = 1
    decoded = Decoder().decode_message(
        create_image(to_counts(light, *depth), "mono16", is_bigendian, padding)
    )
    assert decoded.to_linear() == pytest.approx(light, abs=2e-3)
    assert decoded.to_linear((8, 6)) == pytest.approx(light.reshape(6, 4, 8, 4).mean((1, 3)), abs=2e-3)
    assert decoded.get_clipped_fraction((16, 12)).sum() == decoded.get_clipped_fraction((16, 12))[0, 0] == 0.5


@given(st.integers(1, 48), st.integers(1, 64), st.integers(0, 47), st.integers(0, 47))
def test_clipped_fraction_is_the_area_mean_at_any_size(height, width, first, second):
    pixels = np.zeros((48, 64), np.uint8)
    pixels[first, 3:9] = pixels[second, 40] = 255
    expected = cv2.resize(pixels / np.float32(255), (width, height), interpolation=cv2.INTER_AREA)
    assert CameraImage(pixels, 255).get_clipped_fraction((width, height)) == pytest.approx(
        expected, abs=0.005
    )


def test_white_level_is_constant_through_darkness_and_highlights():
    left_aligned, right_aligned = Decoder(), Decoder()
    assert left_aligned.decode_message(
        create_image(to_counts(RAMP / 100, 12, 4), "mono16")
    ).to_linear() == pytest.approx(RAMP / 100, abs=2e-4)
    right_aligned.decode_message(
        create_image(np.full((24, 32), 64, np.uint16), "mono16")
    )  # a blank frame at the black level
    before = right_aligned.decode_message(create_image(to_counts(RAMP / 4, 12), "mono16")).to_linear()
    glint = RAMP / 4
    glint[0, 0] = 0.5
    after = right_aligned.decode_message(create_image(to_counts(glint, 12), "mono16"))
    assert (after.to_linear()[1:] == before[1:]).all()
    assert not after.get_clipped_fraction().any()
    for light in (RAMP, RAMP / 100):
        assert right_aligned.decode_message(
            create_image(to_counts(light, 12), "mono16")
        ).to_linear() == pytest.approx(light, abs=2e-4)


@pytest.mark.parametrize("order", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_red_is_red_in_every_bayer_pattern(order, dtype):
    cell = np.array([np.iinfo(dtype).max * (colour == "r") for colour in order], dtype).reshape(2, 2)
    decoded = Decoder().decode_message(
        create_image(np.tile(cell, (8, 8)), f"bayer_{order}{8 * cell.itemsize}")
    )
    assert decoded.to_linear(colour=True)[8, 8] == pytest.approx([1, 0, 0])


@pytest.mark.parametrize(
    ("encoding", "samples"),
    [
        ("rgb8", [255, 0, 0]),
        ("bgr8", [0, 0, 255]),
        ("rgba8", [255, 0, 0, 9]),
        ("bgra8", [0, 0, 255, 9]),
        ("8UC3", [0, 0, 255]),
        ("yuv422", [90, 81, 240, 81]),
        ("yuv422_yuy2", [81, 90, 81, 240]),
    ],
)
def test_red_is_red_in_every_channel_order(encoding, samples):
    pixels = np.resize(np.uint8(samples), (4, 4, 2 if "yuv" in encoding else len(samples)))
    decoded = Decoder().decode_message(create_image(pixels, encoding, padding=3))
    assert decoded.to_linear(colour=True)[1, 1] == pytest.approx([1, 0, 0], abs=0.02)
    assert decoded.to_linear()[1, 1] == pytest.approx(0.21, abs=0.01)


def test_planar_yuv():
    planes = np.vstack([np.full((4, 4), 81), np.tile([240, 90], (2, 2))]).astype(np.uint8)
    assert Decoder().decode_message(create_image(planes, "nv21", height=4)).to_linear(colour=True)[
        1, 1
    ] == pytest.approx([1, 0, 0], abs=0.02)


@pytest.mark.parametrize("fields", [{}, {"step": 12}])
def test_nv24_with_either_meaning_of_step(fields):
    planes = np.vstack([np.full((4, 4), 81), np.tile([90, 240], (8, 2))]).astype(np.uint8)
    decoded = Decoder().decode_message(create_image(planes, "nv24", height=4, **fields))
    assert decoded.to_linear(colour=True)[1, 1] == pytest.approx([1, 0, 0], abs=0.02)


@pytest.mark.parametrize("compress", [zstandard.compress, zlib.compress, gzip.compress])
def test_zstd_transport(compress):
    pixels = to_counts(RAMP, 16)
    data = struct.pack("<IIBII", 24, 32, 0, 64, 6) + b"mono16" + compress(pixels.tobytes())
    assert np.array_equal(Decoder().decode_message(SimpleNamespace(format="zstd", data=data)).pixels, pixels)


@pytest.mark.parametrize(
    ("description", "stored"),
    [
        ("rgb8; tiff compressed ", [188, 0, 0]),
        ("bgr8; tiff compressed ", [0, 0, 188]),
        ("rgb8; png compressed bgr8", [0, 0, 188]),
        ("bgr8; png compressed rgb8", [188, 0, 0]),
        ("rgb16; png compressed bgr8", [0, 0, 128]),
        ("bayer_rggb8; png compressed bgr8", [0, 0, 128]),
        ("bayer_rggb8; png compressed ", [[128, 0], [0, 0]]),
        ("bayer_rggb16; jpeg compressed mono8", [[128, 0], [0, 0]]),
    ],
)
def test_compressed_formats_preserve_colour_and_level(description, stored):
    pixels = np.tile(np.uint8(stored), (8, 8, 1) if np.ndim(stored) == 1 else (8, 8))
    codec = description.split()[1]
    data = cv2.imencode(f".{codec}", pixels, [cv2.IMWRITE_JPEG_QUALITY, 100] if codec == "jpeg" else [])[1]
    decoded = Decoder().decode_message(SimpleNamespace(format=description, data=data))
    assert decoded.to_linear(colour=True)[4, 4] == pytest.approx([0.5, 0, 0], abs=0.01)
    assert decoded.is_lossy == (codec == "jpeg")


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(file_format, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.fromarray(to_srgb8(RAMP * np.linspace(0.2, 1, 32))).save(file, file_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("L"))
    actual = np.atleast_3d(Decoder().from_file(file.getvalue()).pixels)[..., 0]
    assert actual.astype(int) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(
    ("pixels", "chunk"),
    [
        (np.rint(255 * RAMP).astype(np.uint8), (b"gAMA", struct.pack(">I", 100_000))),
        (to_counts(linear_to_srgb(RAMP), 16), (b"sRGB", b"\0")),
    ],
)
def test_png_gamma_and_srgb_chunks_select_the_curve(pixels, chunk):
    chunks, file = PngImagePlugin.PngInfo(), io.BytesIO()
    chunks.add(*chunk)
    Image.fromarray(pixels).save(file, "PNG", pnginfo=chunks)
    assert Decoder().from_file(file.getvalue()).to_linear() == pytest.approx(RAMP, abs=3e-3)


def test_fast_downsampling_matches_the_exact_mean_and_noise():
    noisy = np.random.default_rng(0).normal(120, 2, (240, 320, 3)).round().astype(np.uint8)
    decoded = Decoder().from_array(noisy)
    exact, approximate = (
        decoded.to_linear(colour=True).reshape(60, 4, 80, 4, 3).mean((1, 3)),
        decoded.to_linear((80, 60), True),
    )
    assert approximate.mean() == pytest.approx(exact.mean(), rel=3e-3)
    assert approximate.std() < 1.06 * exact.std()


def test_eight_bits_default_to_srgb():
    assert Decoder().decode_message(create_image(to_srgb8(RAMP), "mono8")).to_linear() == pytest.approx(
        RAMP, abs=5e-3
    )
    assert Decoder("linear").decode_message(
        create_image(to_srgb8(RAMP), "mono8")
    ).to_linear() == pytest.approx(to_srgb8(RAMP) / 255)
    encoded = to_counts(linear_to_srgb(RAMP), 16)
    assert Decoder("srgb").decode_message(create_image(encoded, "mono16")).to_linear() == pytest.approx(
        RAMP, abs=1e-4
    )


def test_compressed_frame_keeps_sixteen_bits_and_its_colours():
    bgr = to_counts(np.dstack([RAMP * 0, RAMP / 2, RAMP]), 16)
    message = SimpleNamespace(format="rgb16; png compressed bgr16", data=cv2.imencode(".png", bgr)[1])
    assert Decoder().decode_message(message).to_linear(colour=True)[..., 0] == pytest.approx(RAMP, abs=1e-4)


@pytest.mark.parametrize(("encoding", "dtype"), [("32FC1", np.float32), ("64FC1", np.float64)])
def test_non_finite_pixels_count_as_clipped(encoding, dtype):
    pixels = RAMP.astype(dtype)
    pixels[0, :4] = np.nan, np.inf, -np.inf, 3e38
    decoded = Decoder().decode_message(create_image(pixels, encoding))
    assert decoded.to_linear((8, 6)).max() < 1
    assert decoded.get_clipped_fraction().sum() == 4


def create_png_with_size(width, height):
    content = bytearray(cv2.imencode(".png", to_srgb8(RAMP))[1])
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return SimpleNamespace(format="png", data=bytes(content))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (create_image(to_srgb8(RAMP), "nv16"), "`nv16` is not supported"),
        (SimpleNamespace(format="16UC1; compressedDepth png", data=b"1234"), "depth maps"),
        (SimpleNamespace(format="zstd", data=b"1234"), "zstd"),
        (create_image(to_srgb8(RAMP), "mono8", data=b"1234"), "needs 768 bytes, and this one has 4"),
        (create_image(to_srgb8(RAMP), "mono8", width=10**5), "past the limit"),
        (create_image(to_srgb8(RAMP), "mono8", height=0), "empty"),
        (SimpleNamespace(format="h264", data=b"1234"), "h264"),
        (create_png_with_size(20_000, 100), "past the limit"),
        (create_png_with_size(50_000, 50_000), "past the size limit"),
    ],
)
def test_refusals_name_the_cause(message, cause):
    with pytest.raises(NlosError, match=cause):
        Decoder().decode_message(message)


@given(
    st.sampled_from(
        [
            "mono8",
            "mono16",
            "bgr16",
            "yuv422",
            "nv12",
            "nv24",
            "16SC1",
            "bayer_rggb16",
            "32FC3",
            "8UC2",
            "8UC0",
            "",
        ]
    ),
    st.tuples(*[st.integers(0, 5)] * 2, st.integers(0, 60)),
    st.binary(min_size=200, max_size=400),
)
def test_any_message_gives_finite_light_or_a_clear_error(encoding, sizes, data):
    width, height, step = sizes
    try:
        decoded = Decoder().decode_message(SimpleNamespace(**locals(), is_bigendian=0))
    except NlosError:
        return
    assert decoded.to_linear().shape == decoded.get_clipped_fraction().shape == (height, width)
    assert np.isfinite(decoded.to_linear()).all()
