"""The streaming interface that the node, the command line and the benchmark share."""

from collections.abc import Iterable, Iterator

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events, check_sensor_size, to_events
from event_recon_ros.events.filters import EventFilter, FilterOptions
from event_recon_ros.events.scheduler import (
    FrameTimeQueue,
    PeriodicScheduler,
    StepSplitter,
    TimestampScheduler,
)
from event_recon_ros.events.validation import EventValidator
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.pipeline import FramePipeline
from event_recon_ros.results import Result
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS

# A longer idle interval produces no more frames, since they would be identical.
_MAX_IDLE_FRAMES = 30
# In chunks, a long backlog takes no more memory than a frame does.
_CHUNK_EVENTS = 1 << 16
_Scheduler = PeriodicScheduler | TimestampScheduler


class Reconstructor:
    """Holds the state of one camera's stream. Use it from one thread at a time.

    Frames come every `shift_ms`. With `frame_times_ns`, which may be empty, they come at those
    times and at any given to `request_frame`. With `align_frames`, they come at multiples of
    `shift_ms`, and not counted from the first event. `outputs` may be changed between calls.
    """

    def __init__(
        self,
        width: int,
        height: int,
        settings: Settings | None = None,
        *,
        frame_times_ns: Iterable[int] | None = None,
        counts: Counters | None = None,
        align_frames: bool = False,
    ) -> None:
        check_sensor_size(width, height)
        self.width, self.height = width, height
        self.settings = settings or Settings()
        self.outputs = self.settings.outputs
        self.counts = counts or Counters()
        self._frame_times = None if frame_times_ns is None else FrameTimeQueue(frame_times_ns)
        self._align_frames = align_frames
        self._validator = EventValidator(width, height, self.counts)
        self._filters = filters = EventFilter(
            width, height, self.settings.select_options(FilterOptions), self.counts
        )
        self._pipeline = FramePipeline(filters.width, filters.height, self.settings, self.counts)
        self._schedule: _Scheduler | None = None
        self._splitter = StepSplitter(0)
        self._reached_ns = 0
        self._idle_frames = 0
        self._has_input = False

    @property
    def backend_name(self) -> str:
        return self._pipeline.backend_name

    @property
    def depth_unavailable_reason(self) -> str:
        """Why the latest frame has no metric depth, or an empty string."""
        return self._pipeline.depth_unavailable_reason

    @property
    def pose_time_offset_ns(self) -> int | None:
        """The poses' stamps minus the events' stamps of the same instant, or None if unknown."""
        return self._pipeline.pose_time_offset_ns

    @property
    def next_step_ns(self) -> int | None:
        """Earlier events cannot finish a frame."""
        return self._schedule.next_ns if self._schedule else None

    def set_calibration(self, calibration: Calibration) -> Calibration:
        """Set the whole sensor's calibration. Return that of the results' pixels."""
        if mismatch := calibration.describe_size_mismatch(self.width, self.height):
            raise InputError(mismatch)
        roi = self._filters
        return self._pipeline.set_calibration(
            calibration.crop_and_scale(roi.left, roi.top, roi.width, roi.height, roi.downscale)
        )

    def add_pose(self, pose: Pose) -> None:
        """Add poses in time order, on the events' clock, and ahead of the events if possible."""
        self._pipeline.add_pose(pose)

    def add_angular_velocity(self, sample: AngularVelocity) -> None:
        """Add a gyroscope's samples in time order. They refine the rotation of the poses."""
        self._pipeline.add_angular_velocity(sample)

    def request_frame(self, t_ns: int) -> None:
        """Request a frame at `t_ns`. A time before the latest event counts as skipped."""
        if self._frame_times is None:
            raise InputError("request_frame needs a Reconstructor made with frame_times_ns")
        if self._schedule and t_ns <= self._reached_ns:
            self.counts.skipped_frames += 1
        else:
            self._frame_times.add(t_ns)

    def push(self, events: Events | np.ndarray, max_frames: int | None = None) -> list[Result]:
        """Return the frames that these events complete.

        With `max_frames`, the frames beyond that number are skipped, and their events go into the
        frames that remain.
        """
        return list(self.stream(events, max_frames))

    def stream(
        self, events: Events | np.ndarray, max_frames: int | None = None, split_backlog: bool = True
    ) -> Iterator[Result]:
        """`push`, one frame at a time, so that memory stays small. Exhaust the iterator.

        Without `split_backlog`, the interval of the skipped frames is a single step.
        """
        events = to_events(events)
        self.counts.events += len(events)
        batches = self._validator.validate_batch(events)
        return self._process_batches(batches, max_frames, split_backlog)

    def flush(self) -> list[Result]:
        """Finish the last frame without waiting for a later event. The stream may go on after."""
        return list(self.finish())

    def finish(self) -> Iterator[Result]:
        """`flush`, one frame at a time."""
        yield from self._process_batches(self._validator.validate_batch(Events.empty(), final=True))
        schedule = self._schedule
        if schedule and self._frame_times:
            while (t_ns := self._frame_times.peek_next_ns()) is not None:
                schedule.skip_idle_interval(t_ns)
                yield from self._take_step(schedule)
        elif schedule and self._has_input and self._align_frames:
            yield from self._take_step(schedule)
        elif schedule and self._has_input:
            self._reached_ns += 1
            self._has_input = False
            if schedule.next_ns == self._reached_ns:
                schedule.advance()
            self._splitter.start_interval(self._reached_ns)
            yield self._pipeline.compute_result(self._reached_ns, self.outputs)

    def reset(self) -> None:
        """Clear the state, the poses and the time. The calibration stays."""
        self._validator = EventValidator(self.width, self.height, self.counts)
        self._pipeline.clear_poses()
        self._restart()

    def _restart(self) -> None:
        self._filters.reset()
        self._pipeline.reset()
        self._schedule, self._has_input = None, False

    def _process_batches(
        self,
        batches: Iterable[Events | None],
        max_frames: int | None = None,
        split_backlog: bool = True,
    ) -> Iterator[Result]:
        for events in batches:
            if events is None:
                self.counts.resets += 1
                self._restart()
            else:
                yield from self._process_events(events, max_frames, split_backlog)

    def _process_events(
        self, events: Events, max_frames: int | None, split_backlog: bool
    ) -> Iterator[Result]:
        schedule = self._schedule or self._start_schedule(int(events.t[0]))
        last_ns = int(events.t[-1])
        while schedule.next_ns <= last_ns:
            is_live = max_frames is not None
            if not self._has_input and (is_live or self._idle_frames >= _MAX_IDLE_FRAMES):
                self._skip_idle_interval(schedule, int(events.t[0]))
            if max_frames is not None:
                skipped_count = schedule.skip_frames(last_ns, max_frames)
                self._splitter.set_backlog(skipped_count, split_backlog)
                self.counts.skipped_frames += skipped_count
                max_frames -= 1
            events = self._advance_towards(schedule.next_ns, events)
            yield from self._take_step(schedule)
        self._advance_towards(schedule.next_ns, events)
        self._reached_ns = max(self._reached_ns, last_ns)

    def _skip_idle_interval(self, schedule: _Scheduler, until_ns: int) -> None:
        scheduled_ns = schedule.next_ns
        schedule.skip_idle_interval(until_ns)
        if schedule.next_ns != scheduled_ns:
            self._splitter.start_interval(min(until_ns, schedule.next_ns))

    def _advance_towards(self, frame_ns: int, events: Events) -> Events:
        """Add the events before `frame_ns`, with any intermediate steps. Return the others."""
        if self._pipeline.needs_short_steps:
            for step_ns in self._splitter.pop_step_times(frame_ns, int(events.t[-1])):
                events = self._add_events_before(step_ns, events)
                self._pipeline.advance_state(step_ns, self.outputs)
        return self._add_events_before(frame_ns, events)

    def _add_events_before(self, t_ns: int, events: Events) -> Events:
        count = int(events.t.searchsorted(t_ns))
        for start in range(0, count, _CHUNK_EVENTS):
            self._has_input = True
            chunk = events[start : min(count, start + _CHUNK_EVENTS)]
            self._pipeline.add_events(self._filters.filter_events(chunk))
        return events[count:]

    def _start_schedule(self, first_ns: int) -> _Scheduler:
        shift_ns = round(self.settings.shift_ms * NS_PER_MS)
        self._reached_ns, self._idle_frames = first_ns, 0
        self._splitter = StepSplitter(first_ns)
        if self._frame_times is None:
            origin_ns = first_ns - first_ns % shift_ns if self._align_frames else first_ns
            self._schedule = PeriodicScheduler(shift_ns, origin_ns)
        else:
            self._schedule = TimestampScheduler(shift_ns, first_ns, self._frame_times)
        return self._schedule

    def _take_step(self, schedule: _Scheduler) -> list[Result]:
        t_ns, is_frame_requested = schedule.next_ns, schedule.is_frame_requested
        schedule.advance()
        self._splitter.start_interval(t_ns)
        self._idle_frames = 0 if self._has_input else self._idle_frames + 1
        self._has_input = False
        if is_frame_requested:
            return [self._pipeline.compute_result(t_ns, self.outputs)]
        self._pipeline.advance_state(t_ns, self.outputs)
        return []
