"""Formats other than bags and text, as constructed files and as real samples."""

import json
import tarfile
from contextlib import suppress

import h5py
import hdf5plugin
import numpy as np
import packers
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    assert_same_events,
    concatenate_events,
    create_clustered_events,
    create_random_events,
    get_stream_events,
    shift_events,
    write_mvsec_hdf5,
)
from hypothesis import given
from hypothesis import strategies as st

from event_recon_ros import InputError, Settings, open_recording, reconstruct
from event_recon_ros.formats.codecs.evt3 import encode_evt3

EVENTS = create_clustered_events(3000, 200 * MS, 2 * S, 0)


def write_raw(header, pack):
    def write(directory, events):
        (directory / "a.raw").write_bytes(header + pack(events).tobytes())
        return directory / "a.raw"

    return write


def write_bytes(name, pack):
    def write(directory, events):
        (directory / name).write_bytes(pack(events))
        return directory / name

    return write


def write_dsec(directory, events):
    offset_us = int(events.t[0]) // 1000
    columns = {
        "t": (events.t // 1000 - offset_us).astype("u4"),
        "x": events.x,
        "y": events.y,
        "p": (events.p > 0).astype("u1"),
    }
    with h5py.File(directory / "events.h5", "w") as file:
        file["t_offset"] = offset_us
        for name, values in columns.items():
            file.create_dataset(f"events/{name}", data=values, **hdf5plugin.Blosc("zstd"))
    return directory / "events.h5"


def write_prophesee_hdf5(directory, events):
    rows = np.rec.fromarrays(
        [events.x, events.y, (events.p > 0).astype("i2"), events.t // 1000], names="x,y,p,t"
    )
    with h5py.File(directory / "a.hdf5", "w") as file:
        file["CD/events"], file.attrs["geometry"] = rows, "96x64"
    return directory / "a.hdf5"


def write_ecf_hdf5(directory, events):
    options = {"chunks": (900,), "compression": 36559, "allow_unknown_filter": True}
    with h5py.File(directory / "a.hdf5", "w") as file:
        dataset = file.create_dataset("CD/events", (len(events),), "u2,u2,i2,i8", **options)
        for index, start in enumerate(range(0, len(events), 900)):
            chunk = packers.pack_ecf(events[start : start + 900], mode=index % 3)
            dataset.id.write_direct_chunk((start,), chunk)
    return directory / "a.hdf5"


def write_npy(directory, events):
    arrays = {
        "ts": events.t / S,
        "xy": np.stack([events.x, events.y], 1).astype("i2"),
        "p": events.p > 0,
    }
    for name, values in arrays.items():
        np.save(directory / f"events_{name}.npy", values)
    return directory


WRITERS = {
    "evt3": write_raw(b"% format EVT3;height=64;width=96\n% end\n", packers.pack_evt3),
    "evt2": write_raw(b"% evt 2.0\r\n% geometry 96x64\r\n", packers.pack_evt2),
    "evt21": write_raw(b"% format EVT21;height=64;width=96\n", packers.pack_evt21),
    "evt4": write_raw(b"% format EVT4;height=64;width=96\n", packers.pack_evt4),
    "aedat2": write_bytes("a.aedat", packers.pack_aedat2),
    "aedat3": write_bytes("a.aedat", packers.pack_aedat3),
    "ecf": write_ecf_hdf5,
    "dat": write_bytes("a.DAT", packers.pack_dat),
    "nmnist": write_bytes("a.bin", packers.pack_nmnist),
    "dsec": write_dsec,
    "prophesee_hdf5": write_prophesee_hdf5,
    "npy": write_npy,
}
SIZES = {"aedat2": (240, 180), "aedat3": (128, 128)}
BINARY = ("evt3", "evt2", "evt21", "evt4", "aedat2", "aedat3", "dat", "nmnist")


@pytest.mark.parametrize("format_name", WRITERS)
def test_every_format_gives_the_same_events(tmp_path, format_name):
    recording = open_recording(WRITERS[format_name](tmp_path, EVENTS))
    assert_same_events(concatenate_events(recording.events()), EVENTS)
    assert (recording.width, recording.height) == SIZES.get(format_name, (96, 64))


@pytest.mark.parametrize("format_name", ["evt3", "evt2", "evt4", "dat", "dsec", "npy"])
def test_a_late_start_is_exact_across_wraps_of_the_time(tmp_path, format_name):
    start_s = 2**32 // 10**6 - 20 if format_name == "dat" else 3
    events = create_random_events(300_000, 40 * S, start_ns=start_s * S)
    write = (
        write_raw(b"% evt 3.0\n", encode_evt3) if format_name == "evt3" else WRITERS[format_name]
    )
    part = open_recording(write(tmp_path, events), start=36, duration=2)
    age_ns = events.t - events.t[0]
    assert_same_events(
        concatenate_events(part.events()), events[(age_ns >= 36 * S) & (age_ns < 38 * S)]
    )


@pytest.mark.parametrize("format_name", BINARY)
def test_a_file_cut_short_gives_what_came_before(tmp_path, caplog, format_name):
    path = WRITERS[format_name](tmp_path, EVENTS)
    path.write_bytes(path.read_bytes()[:-1001])
    actual = concatenate_events(open_recording(path).events())
    assert len(actual) > 0.8 * len(EVENTS)
    assert_same_events(actual, EVENTS[: len(actual)])
    assert "cut short" in caplog.text


@given(st.sampled_from(BINARY), st.binary(max_size=300))
def test_any_bytes_after_a_good_start_are_read_or_rejected(tmp_path_factory, format_name, garbage):
    path = WRITERS[format_name](tmp_path_factory.mktemp("garbage"), EVENTS[:5])
    path.write_bytes(path.read_bytes() + garbage)
    with suppress(InputError):
        assert_same_events(concatenate_events(open_recording(path).events())[:5], EVENTS[:5])


@pytest.mark.parametrize(
    "suffix",
    [
        ".raw",
        ".dat",
        ".bin",
        ".h5",
        ".aedat",
        ".aedat4",
        ".es",
        ".npy",
        ".npz",
        ".mat",
        ".parquet",
        ".gz",
        ".mcap.zstd",
    ],
)
@pytest.mark.parametrize("size", [0, 5000])
def test_a_file_of_another_kind_is_named(tmp_path, suffix, size):
    (path := tmp_path / f"garbage{suffix}").write_bytes(np.random.default_rng(0).bytes(size))
    with pytest.raises(InputError, match=path.name):
        open_recording(path)


def test_a_polarity_of_three_is_named(tmp_path):
    np.save(write_npy(tmp_path, EVENTS) / "events_p.npy", np.full(len(EVENTS), 3))
    with pytest.raises(InputError, match=r"polarity.*not 3"):
        open_recording(tmp_path)


def test_an_npy_directory_has_its_height_first_and_its_frames(tmp_path):
    (write_npy(tmp_path, EVENTS) / "metadata.json").write_text(
        json.dumps({"sensor_resolution": [70, 100]})
    )
    np.save(tmp_path / "images.npy", np.full((2, 70, 100, 1), 9, np.uint8))
    np.save(tmp_path / "images_ts.npy", [[2.05], [2.1]])
    recording = open_recording(tmp_path)
    assert (recording.width, recording.height) == (100, 70)
    assert [(frame.t, frame.read()[69, 99]) for frame in recording.frames()] == [
        (2050 * MS, 9),
        (2100 * MS, 9),
    ]


@pytest.mark.parametrize("camera", ["left", "right"])
def test_one_mvsec_hdf5_path_gives_depth(tmp_path, small_stream, camera):
    recording = open_recording(write_mvsec_hdf5(tmp_path, small_stream), camera=camera)
    expected = shift_events(get_stream_events(small_stream), EPOCH_NS)
    assert np.abs(concatenate_events(recording.events()).t - expected.t).max() <= 1000
    offset_m = np.linalg.inv(small_stream[1][0][0].matrix) @ next(recording.poses()).matrix
    assert offset_m[0, 3] == pytest.approx(0.1 * (camera == "right"), abs=1e-6)
    assert next(recording.imus())[1:] == ((0, 0, 9.8), (0.1, 0, 0))
    assert 1.4 < np.nanmedian(list(reconstruct(recording, Settings(outputs="depth")))[-1].depth) < 5


def test_mvsec_flow_is_a_velocity_with_holes(tmp_path, small_stream):
    path, flow_x = write_mvsec_hdf5(tmp_path, small_stream), np.full((3, 64, 96), 2.0)
    flow_x[:, 0] = 0
    times_s = EPOCH_NS / S + np.array([0.5, 0.55, 0.6])
    np.savez(
        tmp_path / "indoor_flying1_gt_flow_dist.npz",
        timestamps=times_s,
        x_flow_dist=flow_x,
        y_flow_dist=0 * flow_x,
    )
    _, last = open_recording(path).flows()
    assert (last.t, last.span_ns) == (EPOCH_NS + 600 * MS, 50 * MS)
    assert last.read()[1, 0].tolist() == [40, 0]
    assert np.isnan(last.read()[0]).all()


@pytest.mark.parametrize(
    ("name", "size", "count", "on", "sum_x", "sum_y"),
    [
        ("formats/evt3_ros1.bag", (640, 480), 343_474, 125_183, 116_731_888, None),
        ("formats/evt3_ros2", (640, 480), 343_474, 125_183, 116_731_888, None),
        ("formats/libcaer_cmp_mcap", (346, 260), 571_266, 211_043, 118_469_679, 78_763_572),
        ("formats/libcaer_rollover", (640, 480), 334_331, 181_908, 111_651_612, 82_801_007),
        ("formats/mono", None, 100, 50, 34_450, 26_450),
        ("formats/evt2_no_geometry.raw", (640, 480), 521_252, 185_861, 128_979_953, 216_346_680),
        ("formats/evt3_hd.raw", (1280, 720), 219_596, 115_532, 159_113_225, 85_638_051),
        ("formats/dvs.es", (320, 240), 473_225, 270_001, 72_946_016, 56_007_796),
        ("formats/ncars.dat", (78, 42), 2_009, None, None, None),
        ("recordings/newtons_cradle.aedat4", (346, 260), 319_512, None, None, None),
        ("recordings/slider_depth", (240, 180), 1_078_541, None, None, None),
    ],
)
def test_real_samples_decode_to_their_known_sums(data, caplog, name, size, count, on, sum_x, sum_y):
    recording = open_recording(data / name)
    events = concatenate_events(recording.events())
    actual = (
        (recording.width, recording.height),
        len(events),
        (events.p > 0).sum(),
        events.x.sum(),
        events.y.sum(),
    )
    for value, expected in zip(actual, (size, count, on, sum_x, sum_y), strict=True):
        assert expected in (None, value)
    assert (np.diff(events.t) >= 0).all()
    assert "cut short" not in caplog.text


def test_a_real_aedat4_file_has_frames_and_imu_and_survives_truncation(data, tmp_path, caplog):
    path = data / "recordings" / "newtons_cradle.aedat4"
    recording = open_recording(path)
    assert [frame.read().shape for frame in recording.frames()] == [(260, 346)] * 13
    assert next(recording.imus()).angular_velocity_rad_per_s[0] == pytest.approx(
        np.radians(-1.3275145)
    )
    (tmp_path / "cut.aedat4").write_bytes(path.read_bytes()[:2_000_000])
    assert len(concatenate_events(open_recording(tmp_path / "cut.aedat4").events())) > 100_000
    assert "cut short" in caplog.text


def test_a_real_nmnist_sample_opens(data, tmp_path):
    with tarfile.open(data / "nmnist.tar.gz") as archive:
        member = next(member for member in archive if member.name.endswith(".bin"))
        (tmp_path / "digit.bin").write_bytes(archive.extractfile(member).read())
    recording = open_recording(tmp_path / "digit.bin")
    assert (recording.width, len(concatenate_events(recording.events()))) == (34, member.size // 5)
    assert recording.duration_s == pytest.approx(0.3, abs=0.03)


def test_damage_inside_a_real_aedat4_file_is_an_error(data, tmp_path):
    content = bytearray((data / "recordings" / "newtons_cradle.aedat4").read_bytes())
    content[1_000_000:1_200_000] = bytes(200_000)
    (tmp_path / "a.aedat4").write_bytes(content)
    with pytest.raises(InputError, match=r"corrupt before its end, and [\d,]+ bytes"):
        list(open_recording(tmp_path / "a.aedat4").events())


def test_damage_inside_an_aedat3_file_is_an_error(tmp_path):
    content = bytearray(packers.pack_aedat3(EVENTS))
    content[10_000:11_000] = bytes(1000)
    (tmp_path / "a.aedat").write_bytes(content)
    with pytest.raises(InputError, match="corrupt before its end"):
        list(open_recording(tmp_path / "a.aedat").events())


def test_aedat2_without_a_chip_needs_an_unambiguous_size(tmp_path):
    (path := tmp_path / "a.aedat2").write_bytes(packers.pack_aedat2(EVENTS, (346, 260), ""))
    assert_same_events(concatenate_events(open_recording(path).events()), EVENTS)
    events = EVENTS[EVENTS.x > 20]
    path.write_bytes(packers.pack_aedat2(events, (346, 260), ""))
    with pytest.raises(InputError, match="set width and height"):
        open_recording(path)
    actual = concatenate_events(open_recording(path, width=346, height=260).events())
    assert_same_events(actual, events)


@pytest.mark.parametrize(
    "name",
    [
        "prophesee_ecf.hdf5",
        "m3ed_data.h5",
        "columns_us.npz",
        "tonic_structured.npy",
        "columns_v5.mat",
        "evlib_columns.parquet",
        "events.txt.gz",
        "ros2_mcap_file_zstd.mcap.zstd",
    ],
)
def test_random_damage_gives_events_or_an_error_that_names_the_file(data, tmp_path, name):
    original, rng = np.fromfile(data / "field_inputs" / name, np.uint8), np.random.default_rng(0)
    for attempt in range(12):
        content = original.copy()
        content[rng.integers(len(content) >> attempt % 8, size=4)] = rng.integers(256, size=4)
        content.tofile(path := tmp_path / f"{attempt}_{name}")
        try:
            assert sum(map(len, open_recording(path).events())) > 0
        except InputError as error:
            assert path.stem in str(error)
