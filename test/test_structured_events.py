import numpy as np
import pytest
from builders import assert_same_events, get_stream_events

from event_recon_ros import Events, InputError, Reconstructor

TONIC = [("x", "<i2"), ("y", "<i2"), ("p", "?"), ("t", "<i8")]
FAERY = [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), (("p", "on"), "?")]
DV = [("timestamp", "<i8"), ("x", "<i2"), ("y", "<i2"), ("polarity", "i1")]


@pytest.fixture(scope="module")
def events(small_stream):
    events = get_stream_events(small_stream)[:20_000]
    return Events(events.t // 1000 * 1000, events.x, events.y, events.p)


def build_array(events, dtype=TONIC, ns_per_unit=1000):
    array = np.zeros(len(events), dtype)
    columns = {"t": events.t // ns_per_unit, "x": events.x, "y": events.y}
    for name in array.dtype.names:
        array[name] = columns.get(name[0], events.p > 0)
    return array


@pytest.mark.parametrize("dtype", [TONIC, FAERY, DV])
def test_push_reads_a_structured_array_as_microseconds(events, dtype, caplog):
    expected = Reconstructor(96, 64).push(events)
    actual = Reconstructor(96, 64).push(build_array(events, dtype))
    assert [result.t for result in actual] == [result.t for result in expected] != []
    assert np.array_equal(actual[-1].image, expected[-1].image)
    assert "microseconds" not in caplog.text


def test_time_unit_overrides_the_default(events):
    assert np.array_equal(Events(build_array(events, ns_per_unit=1), time_unit="ns").t, events.t)
    assert_same_events(Events(events.t // 1000, *events.columns()[1:], time_unit="us"), events)
    with pytest.raises(InputError, match=r"time_unit must be .* not 'ms'"):
        Events(build_array(events), time_unit="ms")


def test_nanoseconds_in_a_structured_array_are_rejected(events):
    array = build_array(events, ns_per_unit=1)
    with pytest.raises(InputError, match="multiples of 1000"):
        Events(array)
    array["t"] += 17 * 10**17 + np.arange(len(array))
    with pytest.raises(InputError, match="out of range in microseconds"):
        Events(array)


def test_microseconds_in_columns_give_one_warning(events, caplog):
    reconstructor = Reconstructor(96, 64)
    misread = Events(events.t // 1000, *events.columns()[1:])
    for start in range(0, 3000, 300):
        reconstructor.push(misread[start : start + 300])
    assert caplog.text.count("time_unit='us'") == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("events.raw", "not str"),
        ({"t": [1]}, "not dict"),
        (np.zeros((5, 4)), r"not ndarray of float64, shape \(5, 4\)"),
        (np.zeros(5, [("t", int), ("x", int)]), r"not \(t, x\)"),
        (np.zeros(5, [*TONIC[:3], ("t", float)]), "not float64"),
    ],
)
def test_a_wrong_type_is_named(value, message):
    for function in (Events, Reconstructor(96, 64).push):
        with pytest.raises(InputError, match=message):
            function(value)


@pytest.mark.parametrize("y", [None, ["top"], [[1], [2, 3]]])
def test_a_wrong_column_is_named(y):
    with pytest.raises(InputError, match=r"^y must"):
        Events([1], [1], y, [1])
