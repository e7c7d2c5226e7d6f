"""N-MNIST's and N-Caltech101's files: five bytes per event, and no header."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.columns import events_from_columns
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.truncation import warn_truncated_file
from event_recon_ros.recording_options import RecordingOptions

_EVENT_BYTES = 5
_MAX_BYTES = 64 << 20
_SIDE_PX = 34
# A record with this y marks a timestamp overflow.
_OVERFLOW_ROW, _OVERFLOW_US = 240, 1 << 13


class NmnistRecording(Recording):
    """A .bin or .bs2 file, which is loaded whole."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        count, extra = divmod(path.stat().st_size, _EVENT_BYTES)
        if count * _EVENT_BYTES > _MAX_BYTES:
            raise InputError(f"{path} is over the limit of 64 MiB for an N-MNIST file")
        rows = np.fromfile(path, np.uint8, count * _EVENT_BYTES).reshape(count, _EVENT_BYTES)
        x, y, high, middle, low = rows.T.astype(np.int64)
        t_us = ((high & 0x7F) << 16 | middle << 8 | low) + _OVERFLOW_US * np.cumsum(
            y == _OVERFLOW_ROW
        )
        self._events = events = events_from_columns(t_us * 1000, x, y, high >> 7)[
            y != _OVERFLOW_ROW
        ]
        if np.count_nonzero(np.diff(events.t) < 0) > 0.05 * count:
            raise InputError(f"{path} is not an N-MNIST file: its timestamps are not ascending")
        if extra:
            warn_truncated_file(path)
        is_digit = max(events.x.max(initial=0), events.y.max(initial=0)) < _SIDE_PX
        super().__init__(path, options, (_SIDE_PX, _SIDE_PX) if is_digit else None)

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        yield Events.concatenate([self._events])

    def _read_last_event_ns(self) -> int:
        return self._events.end_ns()
