"""Events as delimited text, one per line."""

from pathlib import Path

from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.tabular.text import TextTable
from event_recon_ros.recording_options import RecordingOptions


class TextRecording(ColumnRecording):
    """A text or CSV file, optionally compressed. `events_file` is that of a directory `path`."""

    def __init__(
        self, path: Path, options: RecordingOptions, events_file: Path | None = None
    ) -> None:
        table = TextTable(events_file or path)
        unit = "us" if table.is_camera_export else ""
        super().__init__(path, options, table, table.size, conventional_unit=unit)
