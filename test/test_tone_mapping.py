import numpy as np
import pytest
from builders import get_stream_events

from event_recon_ros import InputError, Reconstructor, Settings
from event_recon_ros.tone_mapping import ToneMapper


def create_ramp(low, high):
    return np.tile(np.linspace(low, high, 200, dtype=np.float32), (50, 1))


def test_the_first_image_is_stretched_monotonically_and_its_midtones_are_raised():
    row = ToneMapper(33).map_image(create_ramp(0.2, 0.6))[0].astype(int)
    assert (row[0], row[-1], np.diff(row).min()) == (0, 255, 0)
    assert row[100] == pytest.approx(255 * 0.5**0.7, abs=2)
    assert np.isin(row, (0, 255)).mean() < 0.04


@pytest.mark.parametrize("shift_ms", [5, 30])
def test_the_curve_follows_a_highlight_with_the_same_time_constant_at_any_shift(shift_ms):
    mapper, image = ToneMapper(shift_ms), create_ramp(0.2, 0.6)
    for _ in range(1500 // shift_ms):
        before = int(mapper.map_image(image)[-1, 100])
    image[:10] = 1
    levels = [int(mapper.map_image(image)[-1, 100]) for _ in range(1500 // shift_ms)]
    final = int(ToneMapper(shift_ms).map_image(image)[-1, 100])
    assert before - levels[30 // shift_ms - 1] < 0.2 * (before - final)
    assert levels[-1] == pytest.approx(final, abs=1)


def test_the_noise_of_a_blank_image_is_not_stretched_over_the_output_range():
    image = np.random.default_rng(0).normal(0.5, 0.004, (60, 80)).astype(np.float32)
    assert ToneMapper(33).map_image(image).std() < 4 * 255 * 0.004


@pytest.mark.parametrize("bayer", ["none", "rggb"])
def test_the_setting_uses_the_full_range_and_restarts_on_reset(small_stream, bayer):
    events = get_stream_events(small_stream)
    linear = Reconstructor(96, 64, Settings(bayer=bayer)).push(events)[-1].image
    reconstructor = Reconstructor(96, 64, Settings(bayer=bayer, tone_mapping=True))
    results = reconstructor.push(events)
    mapped = results[-1].image
    assert (mapped.shape, mapped.dtype) == (linear.shape, np.uint8)
    assert np.ptp(mapped) > 240
    assert np.corrcoef(mapped.ravel(), linear.ravel())[0, 1] > 0.95
    reconstructor.reset()
    np.testing.assert_array_equal(reconstructor.push(events)[2].image, results[2].image)


def test_other_bit_depths_are_rejected():
    with pytest.raises(InputError, match="bits must be 8 while tone_mapping is true, not 16"):
        Settings(tone_mapping=True, bits="16")
