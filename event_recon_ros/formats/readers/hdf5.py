"""HDF5 recordings: MVSEC, Metavision, and any file with event columns or an event matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import Events
from event_recon_ros.formats import mvsec
from event_recon_ros.formats.calibration_file import build_kalibr_calibration
from event_recon_ros.formats.codecs.ecf import ECF_FILTER_ID, decode_ecf_chunk
from event_recon_ros.formats.columns import to_nanoseconds
from event_recon_ros.formats.containers.hdf5 import (
    list_datasets,
    open_hdf5_file,
    read_timed_frames,
    read_timed_rows,
)
from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, Imu, to_gray_frame
from event_recon_ros.formats.tabular.arrays import ArrayTable, find_event_table, find_stated_size
from event_recon_ros.formats.tabular.table import BLOCK_ROW_COUNT, IndexedTable
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.recording_options import RecordingOptions

# Files modelled on DSEC's and M3ED's have one of these indices, and usually their microseconds.
_MILLISECOND_INDICES = ("ms_to_idx", "ms_map_idx")


def open_hdf5(path: Path, options: RecordingOptions) -> Recording:
    """Open an HDF5 file with the reader for its layout."""
    file = open_hdf5_file(path)
    with wrap_input_errors(path, KeyError, OSError, RuntimeError, TypeError, ValueError):
        if any(f"davis/{side}/events" in file for side in ("left", "right")):
            return MvsecRecording(path, options, file)
        if "CD/events" in file:
            return MetavisionRecording(path, options, file)
        return Hdf5Recording(path, options, file)


class Hdf5Recording(ColumnRecording):
    """DSEC, M3ED, event_utils, v2e, MATLAB 7.3 and similar layouts."""

    def __init__(self, path: Path, options: RecordingOptions, file: h5py.File) -> None:
        table = find_event_table(list_datasets(file), options)
        self._file, self._node = file, file[table.location or "/"]
        is_group = isinstance(self._node, h5py.Group)
        self._group = group = self._node if is_group else self._node.parent
        sources = group.get("calib", {}), self._node.attrs, group, file.attrs, file
        size = next(filter(None, map(find_stated_size, sources)), None)
        is_v2e = not is_group and self._node.dtype == np.uint32
        has_index = any(name in group or name in file for name in _MILLISECOND_INDICES)
        super().__init__(
            path,
            options,
            table,
            size,
            time_unit="us" if is_v2e or "t_offset" in file else "",
            conventional_unit="us" if size or has_index else "",
            time_offset=np.ravel(file.get("t_offset", 0))[0],
        )

    @property
    def camera(self) -> str:
        """DSEC stores each camera in a directory named after its side."""
        side = self.path.absolute().parent.name
        return side if side in ("left", "right") else self.options.camera

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        yield from read_timed_frames(self._file, "frame", to_gray_frame, self._time_unit)
        if isinstance(images := self._file.get("images"), h5py.Group):
            for image in images.values():
                if "timestamp" in image.attrs:
                    t_ns = to_nanoseconds(np.ravel(image.attrs["timestamp"]), self._time_unit)[0]
                    yield Frame(int(t_ns), partial(to_gray_frame, image))

    def _read_calibration(self) -> Calibration | None:
        if "calib/intrinsics" not in self._group:
            return None
        with wrap_input_errors(self.path, KeyError, TypeError, ValueError):
            values = {name: _read_value(item) for name, item in self._group["calib"].items()}
            calibration = build_kalibr_calibration(values)
            to_left = values.get("T_to_prophesee_left")
        is_right = self._group.name.endswith("right")
        return replace(calibration, to_left_camera=to_left) if is_right else calibration


class MvsecRecording(ColumnRecording):
    """`<sequence>_data.hdf5`, with the calibration and ground truth files beside it."""

    def __init__(self, path: Path, options: RecordingOptions, file: h5py.File) -> None:
        if f"davis/{options.camera}/events" not in file:
            raise InputError(f"{path} has no {options.camera} camera")
        self._group = file["davis"][options.camera]
        events = self._group["events"]
        if events.shape[1:] != (4,) or events.dtype != np.float64:
            raise InputError(f"{path}: its events must be rows of x, y, t and p as float64")
        table = ArrayTable({"": events})
        table.names = ["x", "y", "t", "p"]
        super().__init__(path, options, table, time_unit="s", may_be_unsorted=False)

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        return read_timed_frames(self._group, "image_raw")

    def _read_imus(self, from_ns: int | None) -> Iterator[Imu]:
        for t_ns, row in read_timed_rows(self._group, "imu"):
            yield Imu(t_ns, tuple(row[:3]), tuple(row[3:]))

    def _read_calibration(self) -> Calibration | None:
        return mvsec.find_calibration(self.path, self.options.camera)

    def _find_ground_truth_files(self) -> list[Path]:
        return mvsec.find_ground_truth(self.path)


class MetavisionRecording(ColumnRecording):
    """Prophesee's HDF5 format, with or without ECF compression."""

    def __init__(self, path: Path, options: RecordingOptions, file: h5py.File) -> None:
        self._file, size = file, find_stated_size(file.attrs)
        table = _open_metavision_table(file["CD/events"])
        super().__init__(path, options, table, size, time_unit="us", may_be_unsorted=False)

    def _read_triggers(self, from_ns: int | None) -> Iterator[int]:
        with wrap_input_errors(self.path, OSError, ValueError):
            if dataset := self._file.get("EXT_TRIGGER/events"):
                rows = dataset[:]
                yield from to_nanoseconds(rows["t"][rows["p"] == 1], "us").tolist()


class _EcfTable(IndexedTable):
    """Reads chunks undecoded, because HDF5 has no ECF filter without Metavision's plugin."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, (self._chunk_row_count,) = dataset, dataset.chunks
        block_row_count = max(1, BLOCK_ROW_COUNT // self._chunk_row_count) * self._chunk_row_count
        super().__init__(["t", "x", "y", "p"], len(dataset), block_row_count)

    def read_rows(self, start: int, stop: int) -> Sequence[np.ndarray]:
        columns = Events.empty(stop - start).columns()
        for row in range(start, stop, self._chunk_row_count):
            with wrap_input_errors(f"the ECF chunk at event {row}", RuntimeError):
                is_unfiltered, chunk = self._dataset.id.read_direct_chunk((row,))
                if is_unfiltered:
                    records = np.frombuffer(chunk, self._dataset.dtype)
                    decoded = [records[name] for name in self.names]
                else:
                    decoded = decode_ecf_chunk(chunk)
                count = min(self._chunk_row_count, stop - row)
                if len(decoded[0]) < count:
                    raise InputError(f"it has {len(decoded[0])} events, not {count}")
            for column, values in zip(columns, decoded, strict=True):
                column[row - start : row - start + count] = values[:count]
        return columns


def _open_metavision_table(dataset: h5py.Dataset) -> IndexedTable:
    properties = dataset.id.get_create_plist()
    filter_ids = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    return _EcfTable(dataset) if filter_ids == [ECF_FILTER_ID] else ArrayTable({"": dataset})


def _read_value(dataset: h5py.Dataset) -> Any:
    value = dataset[()]
    return value.decode() if isinstance(value, bytes) else value
