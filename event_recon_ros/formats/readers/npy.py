"""NumPy files, and the directories of EVREAL, EVIMO2 and vid2e."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.formats.calibration_file import build_calibration
from event_recon_ros.formats.containers.npy import NpyArray, open_npz_arrays
from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, iterate_indexed_frames, to_gray_frame
from event_recon_ros.formats.tabular.arrays import ArrayTable, find_event_table, find_stated_size
from event_recon_ros.formats.tabular.table import ColumnTable
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.recording_options import RecordingOptions


def open_npy(path: Path, options: RecordingOptions) -> Recording:
    """Open a structured array or an N x 4 matrix."""
    with wrap_input_errors(path):
        array = NpyArray(path)
        if array.dtype.hasobject:
            raise InputError("it holds pickled objects, which are not loaded")
        table = find_event_table({"events": array}, options)
    # Tonic, expelliarmus and Metavision all use microseconds in structured arrays.
    return ColumnRecording(
        path, options, table, conventional_unit="us" if array.dtype.names else ""
    )


def open_npz(path: Path, options: RecordingOptions) -> Recording:
    """Open an archive with one array per column, or with one array of events."""
    with wrap_input_errors(path, ValueError, TypeError):
        archive = open_npz_arrays(path)
        table, size = find_event_table(archive, options), find_stated_size(archive)
    return ColumnRecording(path, options, table, size)


def open_npz_sequence(path: Path, options: RecordingOptions) -> Recording:
    """Open a directory of numbered archives as one stream."""
    with wrap_input_errors(path):
        return ColumnRecording(path, options, _SequenceTable(path, options))


class NpyDirectoryRecording(ColumnRecording):
    """One `*events_*.npy` file per column, with EVREAL's frames or EVIMO2's calibration."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        size = None
        if (file := path / "metadata.json").exists():
            with wrap_input_errors(file, ValueError, TypeError, AttributeError):
                size = find_stated_size(json.loads(file.read_bytes()))
        with wrap_input_errors(path):
            arrays = {file.stem: NpyArray(file) for file in sorted(path.glob("*events_*.npy"))}
            table = find_event_table(arrays, options)
        super().__init__(path, options, table, size, conventional_unit="s")

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        files = self.path / "images.npy", self.path / "images_ts.npy"
        if not all(file.exists() for file in files):
            return iter(())
        images, times = map(NpyArray, files)
        return iterate_indexed_frames(
            times[:], lambda index: to_gray_frame(images[index]), self._time_unit
        )

    def _read_calibration(self) -> Calibration | None:
        if not (file := self.path / "dataset_info.npz").exists():
            return None
        with wrap_input_errors(file, KeyError):
            info = open_npz_arrays(file)
            return build_calibration(self.width, self.height, info["K"][:], info["D"][:])


class _SequenceTable(ColumnTable):
    def __init__(self, directory: Path, options: RecordingOptions) -> None:
        files = list(directory.glob("*.npz"))
        patterns = {re.sub(r"\d+", "#", file.name) for file in files}
        if len(patterns) != 1 or "#" not in patterns.pop():
            raise InputError("its .npz files are not one numbered sequence: open one of them")
        self._files = sorted(files, key=lambda file: list(map(int, re.findall(r"\d+", file.name))))
        self._options, self.block_count = options, len(files)
        table = self._open_table(self._files[len(files) // 2])
        self.names, self.row_count = table.names, table.row_count * len(files)

    def read_blocks(self, indices: Sequence[int], first_block: int) -> Iterator[list[np.ndarray]]:
        for file in self._files[first_block:]:
            table = self._open_table(file)
            if table.names != self.names:
                raise InputError(f"{file} has the columns {table.names}, not {self.names}")
            yield from table.read_blocks(indices, 0)

    def _open_table(self, file: Path) -> ArrayTable:
        with wrap_input_errors(file):
            return find_event_table(open_npz_arrays(file), self._options)
