"""Writes results into a directory, as `event-recon run` does."""

import io
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.export.video import VideoWriter
from event_recon_ros.export.visualization import render_preview
from event_recon_ros.results import Result
from event_recon_ros.settings import OUTPUTS

_TIMESTAMPS_NAME, _VIDEO_NAME = "timestamps.txt", "video.mp4"
_TIMESTAMP_PATTERN = re.compile(rb"-?\d+\.\d{9}")
_PNG_OUTPUTS = ("image", "stack", "moving_mask")


class ResultWriter:
    """Writes `<output>/<index>.png` or `.npy`, `timestamps.txt` and optionally `video.mp4`.

    A time is listed only after its files are complete, so an interrupted run stays consistent.
    `overwrite` replaces the files of a previous run, and never any other file.
    """

    def __init__(self, path: Path, outputs: Sequence[str], video: bool, overwrite: bool) -> None:
        self.video_path = path / _VIDEO_NAME if video else None
        self._path, self._outputs = path, outputs
        self._previous_files = _list_previous_files(path)
        targets = [path / _TIMESTAMPS_NAME, *filter(None, [self.video_path])]
        targets += [file for name in outputs for file in _list_frame_files(path / name)]
        for file in targets:
            if file not in self._previous_files and file.exists():
                raise InputError(
                    f"{file} is not listed as an earlier result and could be overwritten: "
                    "move it, or choose another --out"
                )
        if self._previous_files and not overwrite:
            raise InputError(
                f"{path} holds earlier results: choose another --out, or add --overwrite"
            )
        self._video = VideoWriter(self.video_path) if self.video_path else None
        self._frame_count = 0

    def write(self, result: Result) -> None:
        """Write the next frame's files and append its time, in seconds."""
        if self._frame_count == 0:
            self._prepare_directory()
        for name in self._outputs:
            stem = self._path / name / f"{self._frame_count:06d}"
            with wrap_input_errors(self._path, OSError):
                _save_array(stem, getattr(result, name))
        with (
            wrap_input_errors(self._path, OSError),
            (self._path / _TIMESTAMPS_NAME).open("a") as times,
        ):
            print(f"{Decimal(result.t).scaleb(-9):f}", file=times)
        self._frame_count += 1
        if self._video:
            self._video.write_frame(render_preview(result))

    def close(self) -> None:
        """Finalize the video."""
        if self._video:
            self._video.close()

    def _prepare_directory(self) -> None:
        """Runs at the first result, so that a run that fails to start deletes nothing."""
        # The list goes last, so that an interruption leaves no unlisted file.
        for file in self._previous_files - {self._path / _TIMESTAMPS_NAME}:
            file.unlink()
        for name in self._outputs:
            (self._path / name).mkdir(parents=True, exist_ok=True)
        (self._path / _TIMESTAMPS_NAME).write_text("")


def _list_frame_files(directory: Path) -> list[Path]:
    suffixes = "npy|png" if directory.name in _PNG_OUTPUTS else "npy"
    pattern = re.compile(rf"(\d{{6}}|[1-9]\d{{6}})\.({suffixes})")
    return [file for file in directory.glob("*") if pattern.fullmatch(file.name)]


def _list_previous_files(path: Path) -> set[Path]:
    """Return the files that the `timestamps.txt` of a previous run accounts for."""
    listing = path / _TIMESTAMPS_NAME
    if not listing.is_file():
        return set()
    lines = listing.read_bytes().splitlines()
    if not all(map(_TIMESTAMP_PATTERN.fullmatch, lines)):
        return set()
    files = {listing, *path.glob(_VIDEO_NAME)}
    for name in OUTPUTS:
        # An interrupted run may have written one frame that it did not list.
        listed = [file for file in _list_frame_files(path / name) if int(file.stem) <= len(lines)]
        for suffix in (".npy", ".png"):
            series = [file for file in listed if file.suffix == suffix]
            if 2 * len(series) > len(lines):
                files.update(series)
    return files


def _save_array(stem: Path, image: np.ndarray) -> None:
    """Encode in memory, because the libraries' file writers hide why a write failed."""
    if image.dtype == np.float32:
        np.save(content := io.BytesIO(), image)
        stem.with_suffix(".npy").write_bytes(content.getbuffer())
    else:
        bgr = image if image.ndim == 2 else image[..., ::-1]
        stem.with_suffix(".png").write_bytes(cv2.imencode(".png", bgr)[1].data)
