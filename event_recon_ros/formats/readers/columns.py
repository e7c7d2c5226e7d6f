"""The reader for every format that stores events as columns."""

import bisect
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import MAX_SENSOR_SIDE_PX, Events
from event_recon_ros.formats.columns import events_from_columns, parse_time_unit, to_nanoseconds
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.tabular import roles, sorting
from event_recon_ros.formats.tabular.table import ColumnTable
from event_recon_ros.formats.tabular.time_unit import infer_time_unit
from event_recon_ros.recording_options import RecordingOptions

_SAMPLE_ROW_COUNT = 30_000
_log = logging.getLogger(__name__)


class ColumnRecording(Recording):
    """Reads a `ColumnTable`, resolving its column order, time unit and row order.

    Options take precedence over column names, and names over inference. `time_unit` is a unit that
    the format defines, and `conventional_unit` one that it merely suggests for integer times.
    `time_offset`, in the same unit, is added to every time. `may_be_unsorted` is false for a
    sensor's own output, whose order is kept.
    """

    def __init__(
        self,
        path: Path,
        options: RecordingOptions,
        table: ColumnTable,
        size: tuple[int, int] | None = None,
        *,
        time_unit: str = "",
        conventional_unit: str = "",
        time_offset: float = 0,
        may_be_unsorted: bool = True,
    ) -> None:
        self.path, self._table, self._may_be_unsorted = path, table, may_be_unsorted
        self._watermarks_ns: list[int] | None = None
        with wrap_input_errors(path, OSError, ValueError):
            if options.columns:
                self._indices = roles.parse_columns_option(options.columns, len(table.names))
            else:
                self._indices = roles.find_named_columns(table.names) or roles.infer_columns(
                    self._read_sample(range(len(table.names)))
                )
            sample = self._read_sample(self._indices)
            self._time_unit = (
                options.time_unit.removesuffix("auto")
                or parse_time_unit(table.names[self._indices[0]])
                or _get_dtype_unit(sample[0])
                or time_unit
                or self._infer_time_unit(sample, conventional_unit)
            )
            self._offset_ns = int(to_nanoseconds(np.array([time_offset]), self._time_unit)[0])
            if may_be_unsorted and sorting.is_unsorted(self._to_events(sample)):
                _log.info("%s may not be in time order: sorting its events", path)
                self._watermarks_ns = sorting.compute_watermarks(self._read_blocks(0))
        super().__init__(path, options, size)

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        with wrap_input_errors(self.path, OSError, ValueError):
            if self._watermarks_ns is not None:
                yield from sorting.sort_batches(self._read_blocks(0), self._watermarks_ns)
                return
            batches = self._read_blocks(0 if from_ns is None else self._find_block(from_ns))
            yield from map(sorting.check_order, batches) if self._may_be_unsorted else batches

    def _read_last_event_ns(self) -> int | None:
        if self._watermarks_ns is not None or not self._table.can_seek:
            return None
        with suppress(OSError, ValueError):  # `events` reports a damaged last block
            batches = self._read_blocks(self._table.block_count - 1)
            return max((events.end_ns() for events in batches), default=None)
        return None

    def _find_block(self, t_ns: int) -> int:
        def read_start_ns(block: int) -> int:
            events = next(self._read_blocks(block), None)
            return t_ns if events is None else events.start_ns()

        return bisect.bisect_left(range(1, self._table.block_count), t_ns, key=read_start_ns)

    def _read_blocks(self, first_block: int) -> Iterator[Events]:
        blocks = self._table.read_blocks(self._indices, first_block)
        return (self._to_events(columns) for columns in blocks if len(columns[0]))

    def _to_events(self, columns: Sequence[np.ndarray]) -> Events:
        times, x, y, p = columns
        if times.dtype.kind in "mM":
            t_ns = times.astype(f"{times.dtype.kind}8[ns]").view(np.int64)
        else:
            t_ns = to_nanoseconds(times, self._time_unit)
        if self._offset_ns:
            t_ns += self._offset_ns
        return events_from_columns(t_ns, x, y, p)

    def _read_sample(self, indices: Sequence[int], first_block: int = 0) -> list[np.ndarray]:
        blocks, row_count = [], 0
        for columns in self._table.read_blocks(indices, first_block):
            if any(column.dtype.kind not in "biufmM" for column in columns):
                raise InputError("its columns t, x, y and p must be numeric")
            if len(columns[0]):
                blocks.append(columns)
                row_count += len(columns[0])
            if row_count >= _SAMPLE_ROW_COUNT:
                break
        if not blocks:
            raise InputError("it holds no events")
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _infer_time_unit(self, sample: list[np.ndarray], conventional_unit: str) -> str:
        times, x, y, _ = sample
        samples = [times]
        if self._table.block_count > 2:  # the camera may be at rest at the start
            with suppress(InputError):
                samples += self._read_sample(self._indices[:1], self._table.block_count // 2)
        if times.dtype.kind in "iu" and times.dtype.itemsize <= 4:  # nanoseconds would overflow
            conventional_unit = conventional_unit or "us"
        width, height = (min(float(values.max()) + 1, MAX_SENSOR_SIDE_PX) for values in (x, y))
        return infer_time_unit(samples, self._table.row_count, width * height, conventional_unit)


def _get_dtype_unit(times: np.ndarray) -> str:
    """Durations and datetimes carry their unit, and `_to_events` casts them to nanoseconds."""
    return "ns" if times.dtype.kind in "mM" else ""
