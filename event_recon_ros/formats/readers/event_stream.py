"""Event Stream (.es) files."""

from collections.abc import Iterator
from pathlib import Path

import faery

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.columns import events_from_structured
from event_recon_ros.formats.recording import Recording
from event_recon_ros.recording_options import RecordingOptions


class EventStreamRecording(Recording):
    """An .es file, read through Faery."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        with wrap_input_errors(path, Exception):  # the library raises plain exceptions
            self._stream = faery.events_stream_from_file(path, file_type="es")
        super().__init__(path, options, self._stream.dimensions())

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        with wrap_input_errors(self.path, RuntimeError):
            yield from map(events_from_structured, self._stream)
