"""Training data from a user's own recordings."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.evaluation.metrics import compute_brisque
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.readers.registry import open_recording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame
from event_recon_ros.formats.slicing import slice_events
from event_recon_ros.simulation.batch_kernels import SUBSTEP_COUNT
from event_recon_ros.time_units import NOMINAL_STEP_S, NS_PER_S
from event_recon_ros.training.recipe import RecordedData

_CLIPPED_BELOW, _CLIPPED_ABOVE = 2 / 255, 254 / 255


class RecordedStep(NamedTuple):
    """Int8 polarity sums in equal substeps, and the channel x H x W target at the step's end.

    The target is an image, the displacement in px or the depth in metres, with NaN where unknown.
    """

    counts: np.ndarray
    duration_s: float
    target: np.ndarray


class RecordedDataset:
    """Random square crops of one recording. `target_name` is image, flow or depth."""

    def __init__(self, entry: RecordedData, output: str) -> None:
        self._entry, self.target_name = entry, output.removeprefix("relative_")
        try:
            self._recording = recording = open_recording(entry.path, **entry.source)
        except TypeError as error:
            raise InputError(f"invalid source for {entry.path}: {error}") from error
        self._times_ns = [frame.t for frame in self._read_frames(recording)]
        if len(self._times_ns) < 3:
            kind = "greyscale frames" if output == "image" else self.target_name
            raise InputError(f"{entry.path} has no {kind} to train on")
        self._row_count = min(recording.height, entry.rows or recording.height)
        self.max_size_px = min(recording.width, self._row_count)
        self._is_sharp: dict[int, bool] = {}

    def generate_steps(self, rng: np.random.Generator, size_px: int) -> Iterator[RecordedStep]:
        """Start at a random time. Past the recording's end, steps have no events and no target."""
        left = rng.integers(self._recording.width - size_px + 1)
        top = rng.integers(self._row_count - size_px + 1)
        start_ns = self._times_ns[rng.integers(len(self._times_ns) * 3 // 4)]
        shape = SUBSTEP_COUNT, size_px, size_px
        for frame, events in self._pair_frames(start_ns):
            duration_ns = max(1, frame.t - start_ns)
            target = self._read_target(frame)[:, top : top + size_px, left : left + size_px]
            x, y = events.x - np.uint16(left), events.y - np.uint16(top)
            events = Events(events.t, x, y, events.p)[np.maximum(x, y) < size_px]
            if self.target_name == "image" and self._entry.drop_clipped:
                levels = target[0, events.y, events.x]
                events = events[~((levels < _CLIPPED_BELOW) | (levels > _CLIPPED_ABOVE))]
            elif self.target_name == "flow":
                target = target * np.float32(duration_ns / NS_PER_S)
            substeps = ((events.t - start_ns) * SUBSTEP_COUNT // duration_ns).clip(0, shape[0] - 1)
            counts = np.zeros(shape, np.int8)
            np.add.at(counts, (substeps, events.y, events.x), events.p)
            start_ns = frame.t
            yield RecordedStep(counts, duration_ns / NS_PER_S, target)
        unknown = np.full((2 if self.target_name == "flow" else 1, *shape[1:]), np.nan, np.float32)
        while True:
            yield RecordedStep(np.zeros(shape, np.int8), NOMINAL_STEP_S, unknown)

    def _pair_frames(self, start_ns: int) -> Iterator[tuple[Frame, Events]]:
        """Each target frame after `start_ns`, with the events since the one before."""
        part = self._recording.seek_to(start_ns)
        times_ns = [t_ns for t_ns in self._times_ns if t_ns >= start_ns]
        frames = islice(self._read_frames(part), 1, None)
        return zip(frames, slice_events(part, times_ns), strict=False)

    def _read_frames(self, recording: Recording) -> Iterator[Frame]:
        if self.target_name == "image":
            return recording.frames()
        return recording.flows() if self.target_name == "flow" else recording.depths()

    def _read_target(self, frame: Frame) -> np.ndarray:
        if self.target_name != "image":
            return np.atleast_3d(frame.read()).transpose(2, 0, 1)
        image, limit = frame.read() / np.float32(255), self._entry.max_brisque
        if frame.t not in self._is_sharp:
            self._is_sharp[frame.t] = limit is None or compute_brisque(image) <= limit
        return (image if self._is_sharp[frame.t] else np.full_like(image, np.nan))[None]
