"""The rules for names, order and time unit, which every column container shares."""

import gzip

import h5py
import numpy as np
import pyarrow
import pytest
import scipy.io
from builders import MS, S, assert_same_events, concatenate_events, create_random_events
from pyarrow import csv, parquet

from event_recon_ros import InputError, open_recording
from event_recon_ros.formats import sensor_size

EVENTS = create_random_events(3000, 20 * MS, start_ns=5 * MS)


def write_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        file.create_group("events").update(columns)


def write_matrix(path, columns):
    np.save(path, np.array(list(columns.values()), float).T)


WRITERS = {
    "a.csv": lambda path, columns: csv.write_csv(pyarrow.table(columns), path),
    "a.h5": write_hdf5,
    "a.npz": lambda path, columns: np.savez_compressed(path, **columns),
    "a.mat": lambda path, columns: scipy.io.savemat(path, {"data": columns}),
    "a.parquet": lambda path, columns: parquet.write_table(pyarrow.table(columns), path, 50_000),
    "records.npy": lambda path, columns: np.save(
        path, np.rec.fromarrays(columns.values(), names=list(columns))
    ),
    "matrix.npy": write_matrix,
}


def write_events(path, events, ns_per_unit=1000, time_name="t"):
    times = events.t // ns_per_unit if ns_per_unit <= 1000 else events.t / ns_per_unit
    WRITERS[path.name](path, {"x": events.x, "y": events.y, time_name: times, "p": events.p})
    return path


def read_events(path, **options):
    return concatenate_events(open_recording(path, **options).events())


def sort_events(events):
    return events[np.lexsort((events.p, events.y, events.x, events.t))]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("ns_per_unit", [1000, S])
def test_microseconds_and_seconds_need_no_option(tmp_path, name, ns_per_unit):
    assert_same_events(read_events(write_events(tmp_path / name, EVENTS, ns_per_unit)), EVENTS)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("unit", "ns_per_unit", "count", "span_ns"),
    [
        ("ns", 1, 900, 5 * MS),
        ("ns", 1, 40_000, 8 * MS),
        ("ms", MS, 3000, 20 * MS),
        ("ms", MS, 40_000, 8 * MS),
    ],
)
def test_another_unit_needs_the_option(tmp_path, name, unit, ns_per_unit, count, span_ns):
    events = create_random_events(count, span_ns, start_ns=5 * MS)
    path = write_events(tmp_path / name, events, ns_per_unit)
    with pytest.raises(InputError, match="set time_unit"):
        open_recording(path)
    assert_same_events(read_events(path, time_unit=unit), events)


def test_integers_that_fit_two_units_need_the_option(tmp_path):
    events = create_random_events(50_000, 10 * S)
    with pytest.raises(InputError, match=r"us gives [45],\d+, ns gives [45],\d+,\d+"):
        open_recording(write_events(tmp_path / "a.npz", events))


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "matrix.npy"])
def test_a_column_name_states_the_unit(tmp_path, name):
    assert_same_events(read_events(write_events(tmp_path / name, EVENTS, 1, "time_ns")), EVENTS)


@pytest.mark.parametrize("name", ["a.csv", "matrix.npy"])
@pytest.mark.parametrize("order", ["shuffled", "reversed", "x", "polarity", "raster"])
def test_unsorted_rows_are_sorted(tmp_path, name, order):
    events = create_random_events(140_000, 600 * MS)
    keys = {
        "shuffled": np.random.default_rng(0).random(len(events)),
        "reversed": -events.t,
        "x": events.x,
        "polarity": events.p,
        "raster": events.t // (100 * MS) * 64 + events.y,
    }
    actual = read_events(write_events(tmp_path / name, events[keys[order].argsort(kind="stable")]))
    assert (np.diff(actual.t) >= 0).all()
    assert_same_events(sort_events(actual), sort_events(events))


def test_rows_that_become_unsorted_later_are_rejected(tmp_path):
    events = create_random_events(150_000, S)
    events[140_000:] = events[np.random.default_rng(0).permutation(np.arange(140_000, 150_000))]
    with pytest.raises(InputError, match="sort it by time"):
        read_events(write_events(tmp_path / "a.h5", events))


def test_a_clock_reset_keeps_the_row_order(tmp_path):
    events = concatenate_events([EVENTS, EVENTS])
    assert_same_events(read_events(write_events(tmp_path / "a.csv", events)), events)


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "records.npy"])
def test_start_and_duration_are_exact(tmp_path, name):
    events = create_random_events(300_000, 2 * S)
    age_ns = events.t - events.t[0]
    actual = read_events(write_events(tmp_path / name, events), start=1.5, duration=0.3)
    assert_same_events(actual, events[(age_ns >= 1500 * MS) & (age_ns < 1800 * MS)])


def test_one_outlier_does_not_set_the_sensor_size(tmp_path):
    events = concatenate_events([EVENTS])
    events.x[500], events.y[500] = 4000, 3000
    path = write_events(tmp_path / "a.csv", events)
    with pytest.raises(InputError, match="4001x3001: set width and height"):
        open_recording(path)
    assert open_recording(path, width=96, height=64).width == 96


def test_an_event_outside_the_inferred_size_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sensor_size, "_SAMPLE_EVENT_COUNT", 1000)
    events = create_random_events(140_000, S)
    events.x[-1] = 300
    with pytest.raises(InputError, match=r"x=300.*128x128: set width and height"):
        read_events(write_events(tmp_path / "a.h5", events))


def test_topic_selects_one_of_several_tables(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, events in (("first", EVENTS[:100]), ("second", EVENTS)):
            file[f"{name}/events"] = np.array([events.t / S, events.x, events.y, events.p])
    with pytest.raises(InputError, match=r"set topic to one of .*first/events, second/events"):
        open_recording(tmp_path / "a.h5")
    assert_same_events(read_events(tmp_path / "a.h5", topic="second/events"), EVENTS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_missing_value_is_rejected(tmp_path, name):
    columns = {"t": EVENTS.t / S, "x": EVENTS.x.astype(float), "y": EVENTS.y, "p": EVENTS.p}
    columns["x"][7] = np.nan
    WRITERS[name](tmp_path / name, columns)
    with pytest.raises(InputError, match="nan"):
        read_events(tmp_path / name)


def test_epoch_times_in_float32_are_rejected(tmp_path):
    matrix = np.array([EVENTS.t / S + 1.5e9, EVENTS.x, EVENTS.y, EVENTS.p], np.float32).T
    np.save(tmp_path / "a.npy", matrix)
    with pytest.raises(InputError, match="float32 resolves"):
        open_recording(tmp_path / "a.npy")


def test_pickles_are_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"t": 1}]))
    with pytest.raises(InputError, match="pickled"):
        open_recording(tmp_path / "a.npy")


def test_truncated_gzip_gives_the_rows_before_the_cut(tmp_path, caplog):
    content = gzip.compress(write_events(tmp_path / "a.csv", EVENTS).read_bytes())
    (tmp_path / "a.csv.gz").write_bytes(content[: len(content) // 2])
    actual = read_events(tmp_path / "a.csv.gz")
    assert len(actual) > 0.4 * len(EVENTS)
    assert_same_events(actual, EVENTS[: len(actual)])
    assert "cut short" in caplog.text
