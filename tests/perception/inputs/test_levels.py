import numpy as np
import pytest

from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.levels import Levels

V, U = np.mgrid[-1:1:120j, -1:1:160j]
SPOT = 0.1 + 1.2 * np.exp(-4 * (U * U + V * V))


def simulate_counts(light, white_level, dtype=np.uint16, black=0):
    noisy = light * np.random.default_rng(0).normal(1, 0.005, light.shape)
    return np.rint(black + (white_level - black) * np.minimum(noisy, 1)).astype(dtype)


@pytest.mark.parametrize(
    ("white_level", "shift", "dtype"),
    [
        *((white_level, 0, np.uint16) for white_level in (1000, 2047, 3839, 4080, 15_500, 40_000, 64_000)),
        (3900, 4, np.uint16),
        (960, 6, np.uint16),
        (240, 0, np.uint8),
        (4080, 0, np.float32),
        (4080, 0, np.int32),
    ],
)
@pytest.mark.parametrize("hot_pixel_count", [0, 2])
def test_clipping_is_found_at_any_level(white_level, shift, dtype, hot_pixel_count):
    pixels = simulate_counts(SPOT, white_level, dtype)
    pixels[:hot_pixel_count, 0] = white_level + 5
    fractions = Decoder().from_array(pixels * 2**shift).get_clipped_fraction()
    assert fractions[SPOT > 1.02].all()
    assert fractions[SPOT < 0.97].sum() <= hot_pixel_count


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("light", [SPOT / 1.4, np.full_like(SPOT, 0.93)])
def test_bright_image_is_not_clipped(light, dtype):
    white_level = np.iinfo(dtype).max
    for pixels in (simulate_counts(light, white_level, dtype), np.rint(light * white_level).astype(dtype)):
        assert not Decoder().from_array(pixels).get_clipped_fraction().any()


def test_clipping_level_is_reset_when_exceeded():
    decoder = Decoder()
    assert decoder.from_array(simulate_counts(SPOT, 3000)).get_clipped_fraction().any()
    assert not decoder.from_array(simulate_counts(SPOT / 1.4, 4095)).get_clipped_fraction().any()


@pytest.mark.parametrize(("white_level", "dtype"), [(16383, np.uint16), (255, np.float32), (4095, np.int16)])
def test_white_is_one_in_any_type(white_level, dtype):
    light = Decoder().from_array(simulate_counts(SPOT, white_level, dtype)).to_linear()
    assert light == pytest.approx(np.minimum(SPOT, 1), abs=0.03)


def test_untagged_video_range_is_stretched():
    light = np.maximum(SPOT - 0.11, 0)
    decoded = Decoder("linear").from_array(simulate_counts(light, 235, np.uint8, black=16))
    assert decoded.to_linear() == pytest.approx(np.minimum(light, 1), abs=0.03)


@pytest.mark.parametrize("levels", [Levels(256), Levels(256, 4095)])
def test_configured_black_level_is_subtracted(levels):
    decoded = Decoder("auto", levels).from_array(simulate_counts(SPOT / 2, 4095, black=256))
    assert decoded.to_linear() == pytest.approx(SPOT / 2, abs=0.02)


def test_scale_does_not_step_while_the_light_rises_slowly():
    decoder = Decoder()
    gains = [
        decoder.from_array(simulate_counts(SPOT * brightness, 4095)).to_linear().mean() / brightness
        for brightness in np.geomspace(0.1, 0.7, 20)
    ]
    assert gains == pytest.approx([gains[0]] * 20, rel=0.01)
