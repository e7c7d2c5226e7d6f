"""The Event Camera Dataset's directory of text files. Only events.txt is required."""

import logging
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from event_recon_ros.formats.ground_truth.npz import ReferenceArchive
from event_recon_ros.formats.readers.text import TextRecording
from event_recon_ros.formats.samples import Frame, GroundTruthSource, Imu, read_gray_image
from event_recon_ros.formats.tables import parse_row, read_rows
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.time_units import NS_PER_S

_IMU_COLUMNS = ["t", "ax", "ay", "az", "gx", "gy", "gz"]
_log = logging.getLogger(__name__)


class TextDirectoryRecording(TextRecording):
    """events.txt, with images.txt, imu.txt, groundtruth.txt, calib.txt and reference.npz."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self._files = {child.name.lower(): child for child in path.iterdir()}
        super().__init__(path, options, self._files["events.txt"])

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        for t_ns, file in self._frame_list:
            if file:
                yield Frame(t_ns, partial(read_gray_image, file))

    def _read_imus(self, from_ns: int | None) -> Iterator[Imu]:
        if file := self._files.get("imu.txt"):
            for row in read_rows(file):
                seconds, *numbers = parse_row(file, row, _IMU_COLUMNS)
                values = tuple(map(float, numbers))
                yield Imu(round(seconds * NS_PER_S), values[:3], values[3:])

    @cached_property
    def _frame_list(self) -> list[tuple[int, Path | None]]:
        """The time (ns) and file of each row of images.txt, with None for a missing file."""
        frames: list[tuple[int, Path | None]] = []
        if listing := self._files.get("images.txt"):
            for row in read_rows(listing):
                (seconds,) = parse_row(listing, row._replace(fields=row.fields[:1]), ["t"])
                file = self.path / " ".join(row.fields[1:]).replace("\\", "/")
                frames.append((round(seconds * NS_PER_S), file if file.is_file() else None))
        if missing_count := sum(file is None for _, file in frames):
            _log.warning(
                "%d of the %d images in %s are missing", missing_count, len(frames), listing
            )
        return frames

    def _find_ground_truth_files(self) -> list[Path]:
        return [file for name, file in self._files.items() if name == "groundtruth.txt"]

    def _open_embedded_ground_truth(self) -> GroundTruthSource:
        if "reference.npz" not in self._files:
            return GroundTruthSource()
        times_ns = [t_ns for t_ns, _ in self._frame_list]
        return ReferenceArchive(self._files["reference.npz"], times_ns)

    def _read_calibration(self) -> Calibration | None:
        file = self._files.get("calib.txt")
        return self._load_calibration(file) if file else None
