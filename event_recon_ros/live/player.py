"""Feeds a recording to a worker at its recorded rate, on a thread of its own."""

import logging
import threading
import time
from typing import Protocol

from event_recon_ros.counters import Counters
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.recording import Recording
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.live.frame_grid import FrameGrid, get_time_span_ns
from event_recon_ros.live.worker import Worker
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.playback import interleave_streams, read_frame_times
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_PACKET_DURATION_NS = 4 * NS_PER_MS
_MAX_PACKET_EVENTS = 1 << 18
# A longer interval between packets is a clock jump, and is skipped.
_MAX_WAIT_NS = 10 * NS_PER_S
# A larger delay, as after a disk stall, is not recovered: the burst would overload the worker.
_MAX_DELAY_S = 0.25
# DDS discovery of existing subscribers may take this long, and they would miss the first frames.
_DISCOVERY_TIMEOUT_S = 4.0
_DISCOVERY_GRACE_S, _POLL_PERIOD_S = 0.1, 0.02
_log = logging.getLogger(__name__)


class PlayerListener(Protocol):
    """Its methods are called on the player's thread."""

    def is_ready(self, is_discovery_over: bool) -> bool:
        """Whether playback may start. `is_discovery_over` once subscribers have had time."""

    def on_start(self, recording: Recording) -> None:
        """Playback starts, loops or seeks."""

    def on_time(self, t_ns: int) -> None:
        """Playback has reached `t_ns`."""

    def on_pose(self, pose: Pose) -> None: ...


class Player:
    """Plays from `start` to `stop`. `failure` holds the exception that ended the thread."""

    def __init__(
        self,
        recording: Recording,
        worker: Worker,
        counts: Counters,
        options: NodeOptions,
        listener: PlayerListener,
    ) -> None:
        self.failure: Exception | None = None
        self.is_finished = False
        self.is_paused = options.start_paused
        self._recording, self._worker, self._counts = recording, worker, counts
        self._options, self._listener = options, listener
        self._condition = threading.Condition()
        self._is_stopping = self._is_seeking = False
        self._pending_step_count = 0
        self._thread = threading.Thread(target=self._run, name="replay", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """The thread is not joined, because it may be in a long read."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()

    def set_paused(self, is_paused: bool) -> None:
        with self._condition:
            self.is_paused, self._pending_step_count = is_paused, 0
            self._condition.notify_all()

    def step(self) -> None:
        """Pause, and play until one more frame is published."""
        with self._condition:
            self.is_paused = True
            self._pending_step_count += 1
            self._condition.notify_all()

    def seek(self, recording: Recording) -> None:
        """Continue with `recording`, which is the same file opened at another start time."""
        with self._condition:
            self._recording, self._is_seeking, self.is_finished = recording, True, False
            self._condition.notify_all()

    def _is_interrupted(self) -> bool:
        return self._is_stopping or self._is_seeking

    def _sleep(self, duration_s: float | None) -> bool:
        """Return False if `stop` or `seek` interrupted the wait."""
        with self._condition:
            return not self._condition.wait_for(self._is_interrupted, duration_s)

    def _run(self) -> None:
        try:
            self._wait_until_ready()
            while not self._is_stopping:
                with self._condition:
                    recording, self._is_seeking = self._recording, False
                self._play_recording(recording)
                self._worker.finish_stream()
                self._counts.add_counts(recording.counts)
                with self._condition:
                    if not (self._options.loop or self._is_interrupted()):
                        _log.info("the replay has ended: %s", self._counts)
                        self.is_finished = True
                        self._sleep(None)
        except Exception as error:
            self.failure = error

    def _wait_until_ready(self) -> None:
        deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        while not self._is_stopping:
            if self._listener.is_ready(time.monotonic() >= deadline_s):
                self._sleep(_DISCOVERY_GRACE_S)
                return
            time.sleep(_POLL_PERIOD_S)

    def _play_recording(self, recording: Recording) -> None:
        sync, grid = self._options.sync, FrameGrid()
        times_ns = read_frame_times(recording, sync) if sync in ("frames", "triggers") else ()
        due_s, previous_ns = None, recording.start_ns
        self._listener.on_start(recording)
        for item in interleave_streams(recording, True, times_ns):
            if self._is_interrupted():
                return
            if isinstance(item, Pose):
                self._worker.add_pose(item)
                self._listener.on_pose(item)
            elif isinstance(item, AngularVelocity):
                self._worker.add_angular_velocity(item)
            elif isinstance(item, Events):
                for packet in item.split_packets(_PACKET_DURATION_NS, _MAX_PACKET_EVENTS):
                    due_s = self._compute_due_time(due_s, packet.end_ns() - previous_ns)
                    previous_ns = packet.end_ns()
                    if not self._wait_until_due(due_s):
                        return
                    self._send_packet(packet, recording, grid)
            else:
                self._worker.request_frame(item)

    def _compute_due_time(self, previous_due_s: float | None, interval_ns: int) -> float:
        now_s = time.monotonic()
        if previous_due_s is None or self.is_paused:
            return now_s
        interval_s = interval_ns / NS_PER_S if 0 < interval_ns <= _MAX_WAIT_NS else 0
        return max(previous_due_s, now_s - _MAX_DELAY_S) + interval_s / self._options.rate

    def _wait_until_due(self, due_s: float) -> bool:
        """Return False if `stop` or `seek` interrupted the wait."""
        with self._condition:
            self._condition.wait_for(
                lambda: not self.is_paused or self._pending_step_count or self._is_interrupted()
            )
        return self._sleep(max(0, due_s - time.monotonic()))

    def _send_packet(self, packet: Events, recording: Recording, grid: FrameGrid) -> None:
        worker, is_stepping = self._worker, self._pending_step_count > 0
        if is_stepping:
            worker.wait_until_idle()
        frame_count = self._counts.frames
        self._listener.on_time(packet.end_ns())
        if self._options.sync == "clock":
            for t_ns in grid.advance(*get_time_span_ns(packet), worker.settings.shift_ms):
                worker.request_frame(t_ns)
        worker.add_events(packet, recording.width, recording.height)
        if is_stepping or self._options.is_lockstep:
            worker.wait_until_idle()
        if is_stepping and self._counts.frames > frame_count:
            with self._condition:
                self._pending_step_count = max(0, self._pending_step_count - 1)
