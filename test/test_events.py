import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    assert_same_events,
    concatenate_events,
    create_random_events,
    shift_events,
    split_events,
)
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import Events, InputError
from event_recon_ros.counters import Counters
from event_recon_ros.events.clock import HeaderClock
from event_recon_ros.events.ring_buffer import EventRingBuffer
from event_recon_ros.events.stacking import Stacker, StackingSpec
from event_recon_ros.events.validation import EventValidator


def test_coordinates_that_do_not_fit_never_wrap_onto_the_sensor():
    assert Events([0, 0], [65536 + 5, -1], [0, 0], [1, 1]).x.tolist() == [65535, 65535]


@pytest.mark.parametrize(
    ("columns", "message"),
    [(([0.5], [1], [1], [1]), "nanoseconds"), (([0, 1], [1], [1], [1]), "equally long")],
)
def test_malformed_columns_are_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        Events(*columns)


@given(st.integers(1, 80), st.lists(st.integers(0, 200), max_size=12))
def test_ring_keeps_the_latest_events_and_counts_the_rest(capacity, edges):
    events, ring = create_random_events(200), EventRingBuffer(capacity)
    assert sum(ring.append(segment) for segment in split_events(events, edges)) == 200 - capacity
    ring.keep_since(int(events.t[170]))
    assert_same_events(ring.take(), events[max(170, 200 - capacity) :])
    assert len(ring) == 0


def build_stack(method, reduction):
    stacker = Stacker(
        (1, 2), StackingSpec(method, 3, reduction, window_ns=30, window_events=6), 100
    )
    stacker.add(
        Events(
            [0, 10, 11, 20, 21, 29, 30], [1, 0, 0, 0, 0, 0, 1], [0] * 7, [1, 1, 1, -1, -1, 1, -1]
        )
    )
    return stacker.build_input(40)[:, 0]


@pytest.mark.parametrize(
    ("method", "reduction", "expected"),
    [
        ("sbt", "sum", [[2, 0], [-1, 0], [0, -1]]),
        ("sbt", "latest", [[1, 0], [1, 0], [0, -1]]),
        ("sbn", "sum", [[2, 0], [-2, 0], [1, -1]]),
        ("sbn", "latest", [[1, 0], [-1, 0], [1, -1]]),
        ("voxel", "sum", [[1.9, 0], [-1.7, 0], [0.8, -1]]),
    ],
)
def test_stacks_follow_the_papers(method, reduction, expected):
    np.testing.assert_allclose(build_stack(method, reduction), [*expected, [1, 0]], atol=1e-6)


def validate_batches(batches):
    counts = Counters()
    validator = EventValidator(96, 64, counts)
    accepted = [segment for batch in batches for segment in validator.validate_batch(batch)]
    accepted += validator.validate_batch(Events.empty(), final=True)
    return (
        concatenate_events(segment for segment in accepted if segment),
        accepted.count(None),
        counts,
    )


@pytest.mark.parametrize("error_ns", [-S, 3600 * S, 2**62])
@pytest.mark.parametrize("index", [1, 500, 999])
def test_one_outlier_timestamp_is_dropped_and_counted(error_ns, index):
    events = create_random_events(1000, 100 * MS, start_ns=5 * S)
    events.t[index] += error_ns
    accepted, jump_count, counts = validate_batches([events])
    assert_same_events(accepted, events[np.arange(1000) != index])
    assert (jump_count, counts.stray_events + counts.invalid_events) == (0, 1)


def test_a_sparse_stream_loses_no_events():
    events = create_random_events(40, 30 * S)
    assert_same_events(validate_batches(split_events(events, range(40)))[0], events)


def test_coordinates_off_the_sensor_are_dropped_and_counted():
    accepted, _, counts = validate_batches(
        [Events([1, 2, 3, 4], [96, 65535, 95, 0], [0, 0, 63, 64], [1] * 4)]
    )
    assert (accepted.t.tolist(), counts.invalid_events) == ([3], 3)


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=90), st.lists(st.integers(0, 90)))
def test_validation_is_independent_of_packet_boundaries(steps, edges):
    events = create_random_events(len(steps))
    events.t[:] = np.cumsum(np.power(steps, 5)) * MS
    unsplit, split = validate_batches([events]), validate_batches(split_events(events, edges))
    assert_same_events(split[0], unsplit[0])
    assert split[1:] == unsplit[1:]


@pytest.mark.parametrize("speed", [1.0001, 0.1])
def test_clock_follows_headers_that_jitter_and_drift(speed):
    clock, rng, errors_ns = HeaderClock(), np.random.default_rng(0), []
    events = create_random_events(5, 10_000, start_ns=7 * S)
    for elapsed_ns in range(0, 60 * S, 10 * MS):
        true_ns = EPOCH_NS + round(elapsed_ns * speed)
        clock.observe(
            true_ns + int(rng.integers(-2 * MS, 2 * MS)), shift_events(events, elapsed_ns)
        )
        errors_ns.append(clock.to_header_ns(7 * S + elapsed_ns) - true_ns)
    assert np.abs(errors_ns[200:]).max() < 1.2 * MS
    assert clock.to_sensor_ns(clock.to_header_ns(60 * S)) == pytest.approx(60 * S, abs=20)


@pytest.mark.parametrize("header_ns", [EPOCH_NS + 30 * MS, 0, 1_700_000_000])
def test_epoch_event_timestamps_override_the_header(header_ns):
    clock = HeaderClock()
    clock.observe(header_ns, create_random_events(9, MS, start_ns=EPOCH_NS))
    assert clock.to_header_ns(EPOCH_NS) == EPOCH_NS
