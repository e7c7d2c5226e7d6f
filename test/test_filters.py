import numpy as np
import pytest
from builders import (
    MS,
    S,
    assert_same_events,
    concatenate_events,
    create_random_events,
    get_stream_events,
    merge_events,
    shift_events,
    split_events,
)
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import Calibration, Events, InputError, Reconstructor, Settings
from event_recon_ros.counters import Counters
from event_recon_ros.events.filters import EventFilter, FilterOptions


def create_hot_pixel_events(span_ns, start_ns=0):
    """Return the events of three pixels at 5 kHz, two of them adjacent."""
    t = np.arange(start_ns, start_ns + span_ns, 200_000).repeat(3)
    return Events(
        t, np.resize([10, 11, 70], len(t)), np.resize([20, 20, 50], len(t)), np.ones(len(t), "i1")
    )


def filter_batches(batches, **options):
    event_filter = EventFilter(
        96, 64, Settings(**options).select_options(FilterOptions), Counters()
    )
    return concatenate_events(event_filter.filter_events(batch) for batch in batches)


def test_hot_pixel_events_are_dropped_and_scene_events_kept(small_stream):
    events = get_stream_events(small_stream)
    assert len(filter_batches([events])) > 0.995 * len(events)
    assert len(filter_batches([create_hot_pixel_events(2 * S)])) <= 3 * 16
    assert len(filter_batches([merge_events(events, create_hot_pixel_events(S))])) < 1.01 * len(
        events
    )


def test_hot_pixel_count_follows_the_mask():
    counts = Counters()
    event_filter = EventFilter(96, 64, FilterOptions(), counts)
    event_filter.filter_events(create_hot_pixel_events(100 * MS))
    assert counts.hot_pixel_count == 3
    event_filter.filter_events(create_hot_pixel_events(S, 100 * MS))
    assert str(counts).endswith(", 3 hot pixels")
    event_filter.filter_events(Events([9 * S], [0], [0], [1]))
    assert counts.hot_pixel_count == 0
    event_filter.filter_events(create_hot_pixel_events(100 * MS, 10 * S))
    event_filter.reset()
    assert counts.hot_pixel_count == 0


def test_an_inactive_hot_pixel_is_unmasked():
    later = Events([5 * S], [70], [50], [1])
    assert filter_batches([create_hot_pixel_events(S), later]).t[-1] == 5 * S


@pytest.mark.parametrize("stacking", ["sbt", "sbn"])
def test_a_static_scene_with_hot_pixels_keeps_its_image(small_stream, stacking):
    moving = shift_events(get_stream_events(small_stream), 200 * MS)
    results = Reconstructor(96, 64, Settings(stacking=stacking)).push(
        merge_events(moving, create_hot_pixel_events(6 * S))
    )
    stopped = next(result for result in results if result.t > 1.25 * S).image
    assert stopped.std() > 10
    assert np.abs(results[-1].image.astype(int) - stopped).max() < 12


def test_the_background_filter_keeps_only_supported_events():
    events = Events(np.array([0, 1, 2, 3, 20]) * MS, [5, 5, 6, 40, 6], [5, 5, 6, 40, 5], [1] * 5)
    assert filter_batches([events], background_ms=5).t.tolist() == [2 * MS]


@given(st.lists(st.integers(0, 9000), max_size=9))
def test_filters_do_not_depend_on_packets(edges):
    events = merge_events(
        create_random_events(3000, 600 * MS), create_hot_pixel_events(400 * MS, 100 * MS)
    )
    options = {"roi": (4, 2, 81, 60), "downscale": 2, "background_ms": 50}
    unsplit = filter_batches([events], **options)
    assert len(unsplit) > 50
    assert_same_events(filter_batches(split_events(events, edges), **options), unsplit)


@pytest.mark.parametrize(
    "options", [{}, {"roi": (4, 2, 81, 60)}, {"downscale": 2}, {"background_ms": 5}]
)
def test_filters_do_not_modify_their_input(options):
    events = merge_events(create_random_events(3000, 600 * MS), create_hot_pixel_events(400 * MS))
    original = concatenate_events([events])
    assert len(filter_batches([events], **options)) < len(events)
    assert_same_events(events, original)


def test_roi_and_downscale_transform_the_image_and_the_calibration(small_stream):
    def compute_last_result(**options):
        reconstructor = Reconstructor(96, 64, Settings(**options))
        reconstructor.set_calibration(Calibration(96, 64, 100, 100, 47.5, 31.5))
        return reconstructor.push(get_stream_events(small_stream))[-1]

    cropped = compute_last_result(roi="16 0 64 48", downscale=2)
    assert cropped.calibration == Calibration(32, 24, 50, 50, 15.5, 15.5)
    expected = compute_last_result().image[:48, 16:80].reshape(24, 2, 32, 2).mean((1, 3))
    assert np.corrcoef(cropped.image.ravel(), expected.ravel())[0, 1] > 0.6


@pytest.mark.parametrize(
    "options", [{"roi": "90 0 10 10"}, {"roi": "1 2 3"}, {"downscale": 2, "bayer": "rggb"}]
)
def test_an_invalid_roi_or_downscale_is_named_in_the_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Reconstructor(96, 64, Settings(**options))
