"""The inference thread, fed through a ring buffer that any other thread may fill."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from event_recon_ros.counters import Counters
from event_recon_ros.errors import USER_ERRORS, InferenceError, InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.events.ring_buffer import EventRingBuffer
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.reconstructor import Reconstructor
from event_recon_ros.results import Result
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS

# If computing all due frames would take longer than this, some are skipped.
_MAX_CATCH_UP_S = 0.05
_MAX_SPLIT_STEP_S = 0.025
# Longer than the interval between any driver's messages.
_IDLE_TIMEOUT_S = 0.25
# Waking the thread for every small message would cost more than processing its events.
_WAKE_EVENT_COUNT = 20_000
# The producer releases the GIL for this long when a frame becomes due, so that it starts at once.
_GIL_YIELD_S = 0.0007
# With requested frame times, events stay buffered this long, because requests arrive late.
_MAX_REQUEST_DELAY_NS = 250 * NS_PER_MS
_MAX_QUEUE_LENGTH = 10_000


@dataclass(frozen=True)
class WorkerMode:
    """`is_on_request`: frames are computed only at the times given to `request_frame`.

    `has_idle_timeout`: the pending frame is published when no events arrive for 250 ms.
    `may_skip_frames`: due frames are skipped when inference is behind.
    """

    is_on_request: bool = False
    has_idle_timeout: bool = True
    may_skip_frames: bool = True


class Worker:
    """Runs a `Reconstructor` on its own thread, from `start` to `stop`.

    `publish` and `get_requested_outputs` are called on that thread. Public attributes are
    read-only for callers.
    """

    def __init__(
        self,
        settings: Settings,
        counts: Counters,
        publish: Callable[[Result], None],
        get_requested_outputs: Callable[[], Collection[str]],
        mode: WorkerMode,
    ) -> None:
        self.settings = settings
        self.failure: Exception | None = None
        self.latency_s = 0.0
        self.sensor_size_error = ""
        self.has_poses = False
        self._counts, self._publish = counts, publish
        self._get_requested_outputs, self._mode = get_requested_outputs, mode
        self._calibration: Calibration | None = None
        self._reconstructor: Reconstructor | None = None
        self._rejected_size: tuple[int, int] | None = None
        self._frame_duration_s = 0.0
        self._recent_durations_s: deque[float] = deque(maxlen=4)
        self._poses: deque[Pose] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._angular_velocities: deque[AngularVelocity] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._requests_ns: deque[int] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._condition = threading.Condition()
        self._buffer = EventRingBuffer(settings.buffer_events)
        self._size = (0, 0)
        self._arrival_s, self._newest_ns, self._requested_ns = 0.0, 0, 0
        self._due_ns: int | None = None
        self._has_pending_work = self._is_finishing = self._is_stopping = False
        self._is_reset_requested = self._is_busy = False
        self._thread = threading.Thread(target=self._run, name="inference", daemon=True)

    @property
    def backend_name(self) -> str:
        """Empty until the first events have arrived."""
        reconstructor = self._reconstructor
        return reconstructor.backend_name if reconstructor else ""

    @property
    def pose_time_offset_ns(self) -> int | None:
        """See `Reconstructor.pose_time_offset_ns`."""
        reconstructor = self._reconstructor
        return reconstructor.pose_time_offset_ns if reconstructor else None

    @property
    def depth_unavailable_reason(self) -> str:
        """Why there is no metric depth although it is requested, or an empty string."""
        reconstructor, calibration = self._reconstructor, self._calibration
        if reconstructor is None or "depth" not in reconstructor.outputs:
            return ""
        size = reconstructor.width, reconstructor.height
        mismatch = calibration and calibration.describe_size_mismatch(*size)
        return mismatch or reconstructor.depth_unavailable_reason

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Join the thread, and free the model without waiting for the garbage collector."""
        self._signal_stop()
        if self._thread.is_alive():
            self._thread.join()
        with self._condition:
            self._reconstructor, self._buffer = None, EventRingBuffer(1)

    def set_settings(self, settings: Settings) -> None:
        """Restart the reconstruction with `settings`."""
        self.settings = settings

    def set_calibration(self, calibration: Calibration) -> None:
        self._calibration = calibration

    def add_events(self, events: Events, width: int, height: int) -> None:
        """Buffer a non-empty batch from a `width` x `height` sensor."""
        with self._condition:
            if self._is_stopping:
                return
            if self._size != (width, height):
                self._size = (width, height)
                self._counts.lost_events += len(self._buffer.take())
            self._counts.lost_events += self._buffer.append(events)
            previous_ns, self._newest_ns = self._newest_ns, int(events.t[-1])
            self._arrival_s = time.monotonic()
            due_ns = self._due_ns
            is_early = due_ns is not None and previous_ns <= self._newest_ns < due_ns
            wake_count = min(_WAKE_EVENT_COUNT, self._buffer.capacity // 2)
            if not is_early or len(self._buffer) >= wake_count:
                self._wake_thread()
        if due_ns is not None and previous_ns < due_ns <= self._newest_ns:
            time.sleep(_GIL_YIELD_S)

    def add_pose(self, pose: Pose) -> None:
        self._poses.append(pose)
        self.has_poses = True

    def add_angular_velocity(self, sample: AngularVelocity) -> None:
        self._angular_velocities.append(sample)

    def request_frame(self, t_ns: int) -> None:
        with self._condition:
            self._requests_ns.append(t_ns)
            self._requested_ns = t_ns
            self._wake_thread()

    def reset(self) -> None:
        """Clear the reconstruction's state before the next events."""
        self._is_reset_requested = True

    def wait_until_idle(self) -> None:
        """Block until every frame that the buffered events complete is published."""
        with self._condition:
            self._condition.wait_for(
                lambda: not (self._has_pending_work or self._is_busy) or self._is_stopping
            )

    def finish_stream(self) -> None:
        """Block until all buffered events are published, then clear the reconstruction's state."""
        with self._condition:
            self._is_finishing = True
            self._wake_thread()
            self._condition.wait_for(lambda: not self._is_finishing or self._is_stopping)

    def _wake_thread(self) -> None:
        self._has_pending_work = True
        self._condition.notify_all()

    def _signal_stop(self) -> None:
        with self._condition:
            self._is_stopping = True
            self._wake_thread()

    def _run(self) -> None:
        try:
            while not self._is_stopping:
                self._process_pending_work()
        except USER_ERRORS as error:
            self.failure = error
        except Exception as error:
            self.failure = InferenceError(f"inference failed: {type(error).__name__}: {error}")
        self._signal_stop()

    def _process_pending_work(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._has_pending_work, _IDLE_TIMEOUT_S)
            size, arrival_s, is_finishing = self._size, self._arrival_s, self._is_finishing
            is_timed_out = time.monotonic() - arrival_s >= _IDLE_TIMEOUT_S
            is_idle = is_finishing or (is_timed_out and self._mode.has_idle_timeout)
            until_ns = None
            if self._mode.is_on_request and not is_idle:
                until_ns = max(self._requested_ns, self._newest_ns - _MAX_REQUEST_DELAY_NS)
            events, self._has_pending_work = self._buffer.take(until_ns), False
            self._is_busy = True
        if not all(size) or self._is_stopping:
            pass
        elif reconstructor := self._get_reconstructor(size):
            self._configure_reconstructor(reconstructor)
            self._process_events(reconstructor, events, arrival_s)
            for result in reconstructor.finish() if is_idle else ():
                self._publish(result)
            if is_finishing:
                reconstructor.reset()
            self._due_ns = reconstructor.next_step_ns
        else:
            self._counts.events += len(events)
            self._counts.invalid_events += len(events)
        with self._condition:
            self._is_busy = False
            self._is_finishing &= not is_finishing
            self._condition.notify_all()

    def _get_reconstructor(self, size: tuple[int, int]) -> Reconstructor | None:
        """Return None while the sensor has changed to a `size` that the settings do not fit."""
        current, settings = self._reconstructor, self.settings
        if size == self._rejected_size:
            return None
        if not current or (current.width, current.height, current.settings) != (*size, settings):
            frame_times_ns = () if self._mode.is_on_request else None
            try:
                self._reconstructor = Reconstructor(
                    *size, settings, frame_times_ns=frame_times_ns, counts=self._counts
                )
            except InputError as error:
                # Settings that do not fit the first sensor are a configuration error.
                if not current or size == (current.width, current.height):
                    raise
                self._rejected_size, self.sensor_size_error = size, str(error)
                self.reset()
                return None
            self._counts.resets += current is not None
        self._rejected_size, self.sensor_size_error = None, ""
        return self._reconstructor

    def _configure_reconstructor(self, reconstructor: Reconstructor) -> None:
        if self._is_reset_requested:
            self._is_reset_requested = False
            self._counts.resets += 1
            reconstructor.reset()
        calibration, size = self._calibration, (reconstructor.width, reconstructor.height)
        if calibration and not calibration.describe_size_mismatch(*size):
            reconstructor.set_calibration(calibration)
        while self._poses:
            reconstructor.add_pose(self._poses.popleft())
        while self._angular_velocities:
            reconstructor.add_angular_velocity(self._angular_velocities.popleft())
        while self._requests_ns:
            reconstructor.request_frame(self._requests_ns.popleft())
        reconstructor.outputs = tuple(self._get_requested_outputs())

    def _process_events(
        self, reconstructor: Reconstructor, events: Events, arrival_s: float
    ) -> None:
        max_frames = max(1, int(_MAX_CATCH_UP_S / max(self._frame_duration_s, 1e-3)))
        start_s = time.monotonic()
        limit = max_frames if self._mode.may_skip_frames else None
        # Steps that are slower than real time would only grow the backlog, until events are lost.
        split_backlog = min(self._recent_durations_s, default=1) < _MAX_SPLIT_STEP_S
        for result in reconstructor.stream(events, limit, split_backlog) if len(events) else ():
            self._publish(result)
            now_s = time.monotonic()
            self._frame_duration_s += 0.2 * (now_s - start_s - self._frame_duration_s)
            self._recent_durations_s.append(now_s - start_s)
            self.latency_s, start_s = now_s - arrival_s, now_s
            if self._is_stopping:
                return
