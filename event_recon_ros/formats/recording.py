"""The base class of all readers."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import Events, check_sensor_size
from event_recon_ros.formats.calibration_file import load_calibration
from event_recon_ros.formats.ground_truth.registry import open_ground_truth
from event_recon_ros.formats.samples import LEFT_CAMERA, Frame, GroundTruthSource, Imu
from event_recon_ros.formats.sensor_size import has_plausible_coordinates, infer_sensor_size
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.time_units import NS_PER_S

_log = logging.getLogger(__name__)
Sample = TypeVar("Sample")


class Recording(ABC):
    """One camera's streams, limited to `options.start` and `options.duration`.

    Every stream is lazy and can be read repeatedly. Times are integer nanoseconds on the
    recording's clock. `width` and `height` are in pixels, with the origin at the top left. With
    `camera="stereo"`, these are the left camera's streams, and `right` holds the right camera's.

    A subclass sets up what its `_read_*` methods need, then calls this constructor with the
    (width, height) that the file states, if any.
    """

    frame_id = ""
    right: "Recording | None" = None

    def __init__(
        self, path: Path, options: RecordingOptions, size: tuple[int, int] | None = None
    ) -> None:
        self.path, self.options = path, options
        self.counts = Counters()
        first = next(filter(len, self._read_events(None)), None)
        if first is None:
            raise InputError(f"{path} holds no events")
        is_outlier = abs(int(first.t[0]) - first.start_ns()) > NS_PER_S
        self.first_event_ns = first.start_ns() if is_outlier else int(first.t[0])
        self.start_ns = self.first_event_ns + round(options.start * NS_PER_S)
        self._from_ns = self.start_ns if options.start else None
        self._until_ns = (
            self.start_ns + round(options.duration * NS_PER_S) if options.duration else None
        )
        self._is_size_inferred = not size and not (options.width and options.height)
        if self._is_size_inferred:
            size = self._infer_size()
        self.width, self.height = options.width or size[0], options.height or size[1]  # type: ignore[index]
        check_sensor_size(self.width, self.height)

    @property
    def camera(self) -> str:
        """The stereo side that is read: "left" or "right"."""
        return self.options.camera

    @cached_property
    def calibration(self) -> Calibration | None:
        """The calibration of `options.calibration`, or else the recording's own, if any."""
        if self.options.calibration:
            return self._load_calibration(Path(self.options.calibration))
        return self._read_calibration()

    def get_optional_calibration(self) -> Calibration | None:
        """Return `calibration`, or None with a warning if the recording's own is unusable."""
        try:
            if calibration := self.calibration:
                if mismatch := calibration.describe_size_mismatch(self.width, self.height):
                    raise InputError(mismatch)
                return calibration
        except InputError as error:
            if self.options.calibration:
                raise
            _log.warning("continuing without a calibration: %s", error)
        return None

    def events(self) -> Iterator[Events]:
        """Yield non-empty batches of events."""
        self.counts.clear()
        is_empty = True
        for events in filter(len, self._read_events(self._from_ns)):
            if self._from_ns is None and self._until_ns is None:
                kept = events
            else:
                kept = events[self._is_in_range(events.t)]
            if len(kept):
                is_empty = False
                if self._is_size_inferred:
                    self._check_inferred_size(kept)
                yield kept
            if self._until_ns is not None and events.start_ns() >= self._until_ns:
                break
        if is_empty:
            raise InputError(f"{self.path} has no events at a start of {self.options.start:g} s")

    def frames(self) -> Iterator[Frame]:
        """Yield the intensity frames, each H x W uint8."""
        return self._clip_samples(self._read_frames(self._from_ns))

    def imus(self) -> Iterator[Imu]:
        """Yield the IMU samples."""
        return self._clip_samples(self._read_imus(self._from_ns))

    def angular_velocities(self) -> Iterator[AngularVelocity]:
        """Yield the gyroscope's samples, if the recording states its axes in the optical frame."""
        return self._clip_samples(self._read_angular_velocities(self._from_ns))

    def triggers(self) -> Iterator[int]:
        """Yield the times (ns) of the external trigger's rising edges."""
        return self._clip_samples(self._read_triggers(self._from_ns), int)

    def flows(self) -> Iterator[Frame]:
        """Yield ground truth flow, each H x W x 2 float32 in px/s with x first."""
        return self._clip_samples(
            self._read_ground_truth(lambda source: source.flows(self._from_ns))
        )

    def depths(self) -> Iterator[Frame]:
        """Yield ground truth depth, each H x W float32 in metres along the optical axis."""
        return self._clip_samples(
            self._read_ground_truth(lambda source: source.depths(self._from_ns))
        )

    def poses(self) -> Iterator[Pose]:
        """Yield the poses from one second before the start to one second after the end."""
        from_ns = None if self._from_ns is None else self._from_ns - NS_PER_S
        for pose in self._read_ground_truth(lambda source: source.poses(from_ns)):
            if self._until_ns is not None and pose.t > self._until_ns + NS_PER_S:
                break
            if pose.body_frame == LEFT_CAMERA and self.calibration:
                pose = pose.to_optical_frame(self.calibration.to_left_camera) or pose
            if from_ns is None or pose.t >= from_ns:
                yield pose

    def seek_to(self, t_ns: int | None) -> "Recording":
        """Return a view that starts at `t_ns`, or at the first event for None."""
        part = copy.copy(self)
        part.start_ns, part._from_ns = t_ns or self.first_event_ns, t_ns
        part.right = self.right and self.right.seek_to(t_ns)
        return part

    def attach_right_camera(self, right: "Recording") -> None:
        """Set `right`, and give it this camera's time range."""
        first, right_first = (next(filter(len, each._read_events(None))) for each in (self, right))
        if all(map(np.array_equal, first.columns(), right_first.columns())):
            raise InputError(f"camera=stereo needs two cameras, but {self.path} holds one")
        self.right = right.seek_to(self._from_ns)
        self.right._until_ns = self._until_ns

    @property
    def duration_s(self) -> float | None:
        """The approximate duration of `events`, or None if that needs a full read."""
        last_ns = self._read_last_event_ns()
        if last_ns is None:
            return self.options.duration or None
        return max(0, min(last_ns, self._until_ns or last_ns) - self.start_ns) / NS_PER_S

    @abstractmethod
    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        """Events from `from_ns` on, or from any earlier time if the format cannot seek."""

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        return iter(())

    def _read_imus(self, from_ns: int | None) -> Iterator[Imu]:
        return iter(())

    def _read_angular_velocities(self, from_ns: int | None) -> Iterator[AngularVelocity]:
        return iter(())

    def _read_triggers(self, from_ns: int | None) -> Iterator[int]:
        return iter(())

    def _open_embedded_ground_truth(self) -> GroundTruthSource:
        return GroundTruthSource()

    def _find_ground_truth_files(self) -> list[Path]:
        return []

    def _read_calibration(self) -> Calibration | None:
        return None

    def _read_last_event_ns(self) -> int | None:
        return None

    def _load_calibration(self, path: Path) -> Calibration:
        return load_calibration(path, self.camera, self.width, self.height)

    @cached_property
    def _ground_truth_sources(self) -> list[GroundTruthSource]:
        given = [Path(self.options.ground_truth)] if self.options.ground_truth else []
        files = [
            open_ground_truth(file, self.camera)
            for file in [*given, *self._find_ground_truth_files()]
        ]
        return [*files, self._open_embedded_ground_truth()]

    def _read_ground_truth(
        self, read: Callable[[GroundTruthSource], Iterator[Sample]]
    ) -> Iterator[Sample]:
        for samples in map(read, self._ground_truth_sources):
            if (first := next(samples, None)) is not None:
                return chain([first], samples)
        return iter(())

    def _clip_samples(
        self, samples: Iterator[Sample], get_time_ns: Callable[..., int] = lambda sample: sample.t
    ) -> Iterator[Sample]:
        for sample in samples:
            if self._until_ns is not None and get_time_ns(sample) >= self._until_ns:
                break
            if self._from_ns is None or get_time_ns(sample) >= self._from_ns:
                yield sample

    def _is_in_range(self, t_ns: np.ndarray) -> np.ndarray:
        inside = np.ones(len(t_ns), bool) if self._from_ns is None else t_ns >= self._from_ns
        return inside if self._until_ns is None else inside & (t_ns < self._until_ns)

    def _infer_size(self) -> tuple[int, int]:
        if frame := next(self._read_frames(None), None):
            height, width = frame.read().shape
            evidence = "frames"
        else:
            with wrap_input_errors(self.path):
                width, height = infer_sensor_size(self._read_events(None))
            evidence = "coordinates"
        _log.info("%s states no sensor size; its %s give %dx%d", self.path, evidence, width, height)
        return width, height

    def _check_inferred_size(self, events: Events) -> None:
        """An inferred size that is too small would otherwise drop valid events."""
        if events.x.max() < self.width and events.y.max() < self.height:
            return
        is_outside = (events.x >= self.width) | (events.y >= self.height)
        if len(outside := events[is_outside & has_plausible_coordinates(events)]):
            raise InputError(
                f"{self.path} has an event at x={outside.x[0]}, y={outside.y[0]}, outside the "
                f"inferred sensor size {self.width}x{self.height}: set width and height"
            )
