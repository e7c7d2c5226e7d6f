import subprocess
import sys

import numpy as np
import pytest
from builders import (
    MS,
    S,
    concatenate_events,
    create_random_events,
    get_stream_events,
    shift_events,
    split_events,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from event_recon_ros import Events, InputError, Reconstructor, Settings
from event_recon_ros.events.scheduler import StepSplitter
from event_recon_ros.settings import OUTPUTS, STACKING_METHODS


def reconstruct_batches(batches, **options):
    reconstructor = Reconstructor(96, 64, Settings(**options))
    return [
        result for batch in batches for result in reconstructor.push(batch)
    ] + reconstructor.flush()


@settings(max_examples=20)
@given(
    edges=st.lists(st.integers(0, 20_000), max_size=40),
    stacking=st.sampled_from(STACKING_METHODS),
    shift_ms=st.sampled_from([7, 33, 80]),
)
def test_results_do_not_depend_on_packets(small_stream, edges, stacking, shift_ms):
    events = get_stream_events(small_stream)[:20_000]
    events.t[9000:] += 2 * S
    events.t[15_000:] -= 5 * S
    events.t[500] += 3600 * S
    options = {"stacking": stacking, "shift_ms": shift_ms, "outputs": ("image", "flow")}
    for whole, split in zip(
        reconstruct_batches([events], **options),
        reconstruct_batches(split_events(events, edges), **options),
        strict=True,
    ):
        assert whole.t == split.t
        np.testing.assert_array_equal(whole.image, split.image)
        np.testing.assert_array_equal(whole.flow, split.flow)


@pytest.mark.parametrize(
    ("default", "changed"),
    [
        ({"window_ms": 33}, {"window_ms": 66}),
        ({"stacking": "sbn", "window_events": 3000}, {"stacking": "sbn", "window_events": 6000}),
        ({"shift_ms": 33}, {"shift_ms": 3}),
    ],
)
def test_overlap_does_not_inflate_contrast(small_stream, default, changed):
    first, second = (
        reconstruct_batches([get_stream_events(small_stream)], **options)[-1].image
        for options in (default, changed)
    )
    assert first.std() > 10
    assert second.std() == pytest.approx(first.std(), rel=0.15)
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.95


def test_frames_come_a_shift_apart_and_flush_gives_the_last():
    events = create_random_events(5000, 105 * MS)
    times = [result.t - events.t[0] for result in reconstruct_batches([events], shift_ms=20)]
    assert times == [*range(20 * MS, 101 * MS, 20 * MS), events.t[-1] - events.t[0] + 1]


def test_listed_times_each_get_one_frame(small_stream):
    expected = [-MS, 40 * MS, 41 * MS, 700 * MS, 3 * S]
    reconstructor = Reconstructor(96, 64, frame_times_ns=expected)
    assert [
        r.t for r in reconstructor.push(get_stream_events(small_stream)) + reconstructor.flush()
    ] == expected


def test_skipping_frames_keeps_their_events(small_stream):
    events = get_stream_events(small_stream)[:9500]
    reconstructor = Reconstructor(96, 64, Settings(shift_ms=33))
    (result,) = reconstructor.push(events, max_frames=1)
    np.testing.assert_array_equal(result.image, reconstruct_batches([events], shift_ms=99)[0].image)
    assert (reconstructor.counts.skipped_frames, reconstructor.counts.lost_events) == (2, 0)


def test_a_jump_back_resets_the_state(small_stream):
    events = get_stream_events(small_stream)
    once, twice = reconstruct_batches([events]), reconstruct_batches([events, events])
    np.testing.assert_array_equal(twice[-1].image, once[-1].image)


def test_an_idle_interval_keeps_the_image_and_gives_few_frames(small_stream):
    events = get_stream_events(small_stream)
    results = reconstruct_batches([events, shift_events(events[:100], 3600 * S)], outputs="flow")
    idle = [result for result in results if 1.1 * S < result.t < 3600 * S]
    assert 0 < len(idle) < 35
    assert all((result.image == idle[0].image).all() for result in idle)
    assert np.abs(idle[-1].flow).max() < 0.01


def test_all_polarity_encodings_give_the_same_image(small_stream):
    events = get_stream_events(small_stream)[:9000]
    encodings = (events.p, events.p > 0, (events.p > 0).astype(np.int8))
    first, *others = (
        reconstruct_batches([Events(events.t, events.x, events.y, p)])[-1].image for p in encodings
    )
    assert all((image == first).all() for image in others)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(0, 120), st.integers(-2, 2)),
        max_size=25,
    )
)
def test_push_is_safe_on_any_values(rows):
    t, x, p = np.array(rows, np.int64).reshape(-1, 3).T
    results = reconstruct_batches([Events(t, x, x // 2, p)])
    assert len(results) <= 32 * len(rows)


@pytest.mark.parametrize("size", [(1, 1), (34, 34), (15, 200), (640, 9), (347, 261)])
def test_any_sensor_size_gives_outputs_of_that_size(size):
    reconstructor = Reconstructor(*size, Settings(outputs=OUTPUTS))
    result = reconstructor.push(concatenate_events([create_random_events(3000, 120 * MS, *size)]))[
        -1
    ]
    assert result.image.shape == result.depth.shape == result.flow.shape[:2] == size[::-1]
    assert np.isnan(result.depth).all()


@pytest.mark.parametrize(
    "options",
    [
        {"shift_ms": 0},
        {"shift_ms": float("nan")},
        {"threads": 1.5},
        {"stacking": "sbx"},
        {"outputs": ("image", "colour")},
        {"outputs": ()},
        {"window_events": 2},
        {"camera_mount": (1, 2, 3)},
        {"model": "nothing"},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Reconstructor(96, 64, Settings(**options))


def test_an_oversized_sensor_is_rejected():
    with pytest.raises(InputError, match="100000x5"):
        Reconstructor(100_000, 5)


def test_the_cpu_path_imports_neither_torch_nor_ros_and_has_telemetry_off():
    program = (
        "import os, sys, event_recon_ros as e; os.environ.pop('ORT_DISABLE_TELEMETRY', 0);"
        "e.Reconstructor(32, 32, e.Settings(device='cpu'));"
        "print(sorted({'torch', 'rclpy'} & set(sys.modules)), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] 1\n"


def test_requested_times_get_frames_unless_they_have_passed(small_stream):
    events, reconstructor = (
        get_stream_events(small_stream),
        Reconstructor(96, 64, frame_times_ns=()),
    )
    assert reconstructor.push(events[:30_000]) == []
    for t_ms in (100, 500, 900):
        reconstructor.request_frame(t_ms * MS)
    assert [result.t for result in reconstructor.push(events[30_000:])] == [500 * MS, 900 * MS]
    assert reconstructor.counts.skipped_frames == 1


def test_an_impossible_polarity_is_counted_and_named(caplog):
    reconstructor = Reconstructor(96, 64)
    reconstructor.push(Events([0, 1], [1, 2], [1, 2], [1, 3]))
    assert reconstructor.counts.invalid_events == 1
    assert "polarity 3" in caplog.text


def test_a_slow_machine_takes_a_backlog_in_one_step(small_stream, monkeypatch):
    step_times_ns = []
    reconstructor = Reconstructor(96, 64)
    monkeypatch.setattr(
        reconstructor._pipeline, "advance_state", lambda t_ns, _: step_times_ns.append(t_ns)
    )
    events = get_stream_events(small_stream)
    assert len(list(reconstructor.stream(events[:20_000], 1, split_backlog=False))) == 1
    assert not step_times_ns
    reconstructor.reset()
    assert len(list(reconstructor.stream(events[:20_000], 1))) == 1
    assert step_times_ns


def test_a_backlog_is_split_only_while_it_shrinks():
    splitter, end_ns, step_counts = StepSplitter(0), 0, []
    for skipped_count in (29, 3, 3, 2, 0, 2):
        splitter.set_backlog(skipped_count)
        end_ns += (skipped_count + 1) * 33 * MS
        step_counts.append(1 + len(splitter.pop_step_times(end_ns, end_ns)))
        splitter.start_interval(end_ns)
    assert step_counts == [8, 4, 1, 1, 1, 3]
