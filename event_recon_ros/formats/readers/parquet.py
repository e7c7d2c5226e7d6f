"""Parquet files with one row per event."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.tabular.table import BLOCK_ROW_COUNT, ColumnTable
from event_recon_ros.recording_options import RecordingOptions


def open_parquet(path: Path, options: RecordingOptions) -> Recording:
    """Open a Parquet file."""
    return ColumnRecording(path, options, _ParquetTable(path))


class _ParquetTable(ColumnTable):
    def __init__(self, path: Path) -> None:
        self._path = path
        with wrap_input_errors(path, pyarrow.ArrowException, OSError):
            self._file = parquet.ParquetFile(path, pre_buffer=False)
        self.names = self._file.schema_arrow.names
        self.row_count, self.block_count = self._file.metadata.num_rows, self._file.num_row_groups
        self.can_seek = self.block_count > 1

    def read_blocks(self, indices: Sequence[int], first_block: int) -> Iterator[list[np.ndarray]]:
        names = [self.names[index] for index in indices]
        with wrap_input_errors(self._path, pyarrow.ArrowException):
            # One iterator over all row groups would keep each group's buffers until it ends.
            for group in range(first_block, self.block_count):
                for batch in self._file.iter_batches(BLOCK_ROW_COUNT, [group], names, False):
                    if incomplete := [name for name in names if batch[name].null_count]:
                        raise InputError(f"the column {incomplete[0]} has null values")
                    yield [batch[name].to_numpy(zero_copy_only=False) for name in names]
