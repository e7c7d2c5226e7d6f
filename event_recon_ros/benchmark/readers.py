"""Measures each file reader's throughput, and its peak memory on a file ten times as long."""

import multiprocessing
import struct
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow
import scipy.io
from pyarrow import csv, parquet

from event_recon_ros.benchmark.timing import Table, read_memory_mb
from event_recon_ros.formats.codecs.ecf import ECF_FILTER_ID
from event_recon_ros.formats.readers.registry import open_recording

_WIDTH, _HEIGHT = 640, 480
_LENGTH_FACTOR = 10
_REPEAT_COUNT = 3
_CHUNK_EVENTS = 16384
_AEDAT3_PACKET_EVENTS = 1024
# t (int64 µs), x and y (uint16), and p (uint8, 0 or 1).
Columns = dict[str, np.ndarray]


class _Format(NamedTuple):
    """`read_bare` loads the whole file with its container library alone, if there is one."""

    suffix: str
    write: Callable[[Path, Columns], object]
    read_bare: Callable[[Path], object] | None = None


def time_readers(event_count: int = 5_000_000, names: Collection[str] = ()) -> Table:
    """Return one row per format in `names`, or for every format.

    Rates are per second of CPU time, with the file in the page cache. Peak memory is that of a new
    process after reading `event_count` / 10 events, and after reading `event_count`.
    """
    columns, table = _generate_columns(event_count), {}
    short_columns = {
        name: values[: event_count // _LENGTH_FACTOR] for name, values in columns.items()
    }
    for name in names or _FORMATS:
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            paths = [Path(directory, stem + _FORMATS[name].suffix) for stem in ("short", "long")]
            for path, content in zip(paths, (short_columns, columns), strict=True):
                _FORMATS[name].write(path, content)
            table[name] = process.submit(_measure_reader, name, paths, event_count).result()
    return table


def _measure_reader(name: str, paths: list[Path], event_count: int) -> dict[str, float]:
    peaks_mb = []
    for path in paths:
        read_count = _count_events(path)
        peaks_mb.append(read_memory_mb())
    if read_count != event_count:
        raise RuntimeError(f"{name} gave {read_count:,} of {event_count:,} events")
    reader_s = _measure_cpu_s(partial(_count_events, paths[-1]))
    row = {"M events/s": event_count / reader_s / 1e6}
    row["peak MB"], row[f"peak MB, {_LENGTH_FACTOR}x events"] = peaks_mb
    if read_bare := _FORMATS[name].read_bare:
        row["x bare read"] = reader_s / _measure_cpu_s(partial(read_bare, paths[-1]))
    return row


def _count_events(path: Path) -> int:
    return sum(map(len, open_recording(path, width=_WIDTH, height=_HEIGHT).events()))


def _measure_cpu_s(function: Callable[[], object]) -> float:
    durations_s = []
    for _ in range(_REPEAT_COUNT):
        start_s = time.process_time()
        function()
        durations_s.append(time.process_time() - start_s)
    return min(durations_s)


def _generate_columns(count: int) -> Columns:
    """Uniformly random pixels at 1 million events/s, the worst case for compression."""
    rng = np.random.default_rng(0)
    return {
        "t": rng.integers(3, size=count).cumsum(),
        "x": rng.integers(_WIDTH, size=count, dtype=np.uint16),
        "y": rng.integers(_HEIGHT, size=count, dtype=np.uint16),
        "p": rng.integers(2, size=count, dtype=np.uint8),
    }


def _widen_columns(columns: Columns) -> list[np.ndarray]:
    return [values.astype(np.int64) for values in columns.values()]


def _write_evt4(path: Path, columns: Columns) -> None:
    t, x, y, p = _widen_columns(columns)
    words = np.stack([0xE << 28 | t >> 6, 0xA + p << 28 | (t & 63) << 22 | x << 11 | y], 1)
    is_needed = np.stack([np.diff(t >> 6, prepend=-1) > 0, np.ones(len(t), bool)], 1)
    path.write_bytes(b"% format EVT4\n% end\n" + words[is_needed].astype("<u4").tobytes())


def _write_aedat2(path: Path, columns: Columns) -> None:
    t, x, y, p = _widen_columns(columns)
    records = np.stack([_HEIGHT - 1 - y << 22 | _WIDTH - 1 - x << 12 | p << 11, t], 1)
    path.write_bytes(b"#!AER-DAT2.0\r\n#End Of ASCII Header\r\n" + records.astype(">u4").tobytes())


def _write_aedat3(path: Path, columns: Columns) -> None:
    t, x, y, p = _widen_columns(columns)
    records = np.stack([x << 17 | y << 2 | p << 1 | 1, t], 1).astype("<u4")
    with path.open("wb") as file:
        file.write(b"#!AER-DAT3.1\r\n#Source 1: DAVIS640\r\n#!END-HEADER\r\n")
        for start in range(0, len(records), _AEDAT3_PACKET_EVENTS):
            packet = records[start : start + _AEDAT3_PACKET_EVENTS]
            file.write(struct.pack("<hh6i", 1, 1, 8, 4, 0, *[len(packet)] * 3) + packet.tobytes())


def _write_ecf(path: Path, columns: Columns) -> None:
    """In the mode that packs y, x and p, with one time byte per event."""
    options = {
        "chunks": (_CHUNK_EVENTS,),
        "compression": ECF_FILTER_ID,
        "allow_unknown_filter": True,
    }
    wide_columns = _widen_columns(columns)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("CD/events", columns["t"].shape, "u2,u2,i2,i8", **options)
        for start in range(0, len(dataset), _CHUNK_EVENTS):
            t, x, y, p = (values[start : start + _CHUNK_EVENTS] for values in wide_columns)
            a, b, c, d = np.pad(y << 12 | x << 1 | p, (0, -len(t) % 4)).reshape(-1, 4).T
            words = np.stack([a << 8 | b & 0xFF, b >> 8 << 16 | c & 0xFFFF, c >> 16 << 24 | d], 1)
            time_bytes = (np.diff(t, prepend=t[0]) << 4 | 1).astype(np.uint8).tobytes()
            chunk = struct.pack("<Iq", len(t) << 2 | 2, t[0]) + time_bytes
            dataset.id.write_direct_chunk((start,), chunk + words.astype("<u4").tobytes())


def _write_hdf5_columns(path: Path, columns: Columns, compression: str | None = None) -> None:
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            chunks = (min(_CHUNK_EVENTS, len(values)),) if compression else None
            file.create_dataset(name, data=values, chunks=chunks, compression=compression)


def _write_hdf5_matrix(path: Path, columns: Columns) -> None:
    with h5py.File(path, "w") as file:
        matrix = np.stack(_widen_columns(columns), 1).astype(np.uint32)
        file.create_dataset("events", data=matrix, compression="gzip", compression_opts=1)


def _read_hdf5(path: Path) -> list[np.ndarray]:
    with h5py.File(path) as file:
        return [dataset[:] for dataset in file.values()]


def _write_npz(path: Path, columns: dict[str, Any]) -> None:
    np.savez(path, **columns)


def _write_records(path: Path, columns: Columns) -> None:
    records = np.empty(len(columns["t"]), [(name, v.dtype) for name, v in columns.items()])
    for name, values in columns.items():
        records[name] = values
    np.save(path, records)


_FORMATS = {
    "EVT4": _Format(".raw", _write_evt4),
    "AEDAT 2.0": _Format(".aedat", _write_aedat2),
    "AEDAT 3.1": _Format(".aedat", _write_aedat3),
    "HDF5, ECF": _Format(".h5", _write_ecf),
    "HDF5 columns": _Format(".h5", _write_hdf5_columns, _read_hdf5),
    "HDF5 columns, LZF": _Format(
        ".h5", partial(_write_hdf5_columns, compression="lzf"), _read_hdf5
    ),
    "HDF5 matrix, gzip": _Format(".h5", _write_hdf5_matrix, _read_hdf5),
    "NumPy records": _Format(".npy", _write_records, np.load),
    "NumPy matrix": _Format(
        ".npy", lambda path, columns: np.save(path, np.array([*columns.values()], float).T), np.load
    ),
    "NumPy archive": _Format(".npz", _write_npz, lambda path: dict(np.load(path))),
    "MATLAB 5": _Format(".mat", scipy.io.savemat, scipy.io.loadmat),
    "Parquet": _Format(
        ".parquet",
        lambda path, columns: parquet.write_table(pyarrow.table(columns), path),
        partial(parquet.read_table, use_threads=False),
    ),
    "CSV": _Format(
        ".csv",
        lambda path, columns: csv.write_csv(pyarrow.table(columns), path),
        partial(csv.read_csv, read_options=csv.ReadOptions(use_threads=False)),
    ),
}
