"""Decides the event times of frames, and of the model's steps between them."""

import math
from collections import deque
from collections.abc import Iterable

from event_recon_ros.time_units import NOMINAL_STEP_NS, NS_PER_MS

_MAX_PENDING_TIMES = 100_000
# A longer step loses near, fast objects, and saturates the model's input.
_MAX_STEP_NS = 50 * NS_PER_MS
_MAX_BACKLOG_STEPS = 8


class PeriodicScheduler:
    """A frame every `shift_ns`, counted from the first event."""

    is_frame_requested = True

    def __init__(self, shift_ns: int, first_event_ns: int) -> None:
        self._shift_ns = shift_ns
        self.next_ns = first_event_ns + shift_ns

    def advance(self) -> None:
        self.next_ns += self._shift_ns

    def skip_idle_interval(self, until_ns: int) -> None:
        self.skip_frames(until_ns, 1)

    def skip_frames(self, until_ns: int, frame_count: int) -> int:
        """Skip frames so that about `frame_count` remain up to `until_ns`. Return how many."""
        due = (until_ns - self.next_ns) // self._shift_ns + 1
        skipped = max(0, math.ceil(due / max(1, frame_count)) - 1)
        self.next_ns += skipped * self._shift_ns
        return skipped


class FrameTimeQueue:
    """Requested frame times: listed in advance, or added as they become known."""

    def __init__(self, listed_ns: Iterable[int]) -> None:
        self.pending_ns: deque[int] = deque(maxlen=_MAX_PENDING_TIMES)
        self._listed_ns = map(int, listed_ns)

    def add(self, t_ns: int) -> None:
        if self.pending_ns and t_ns < self.pending_ns[-1]:  # their clock has jumped back
            self.pending_ns.clear()
        self.pending_ns.append(t_ns)

    def peek_next_ns(self) -> int | None:
        if not self.pending_ns and (t_ns := next(self._listed_ns, None)) is not None:
            self.pending_ns.append(t_ns)
        return self.pending_ns[0] if self.pending_ns else None


class TimestampScheduler:
    """A frame at each given time, with intermediate steps about `shift_ns` apart."""

    def __init__(self, shift_ns: int, first_event_ns: int, times: FrameTimeQueue) -> None:
        self._shift_ns, self._last_ns, self._times = shift_ns, first_event_ns, times

    @property
    def next_ns(self) -> int:
        t_ns = self._times.peek_next_ns()
        if t_ns is None:
            return self._last_ns + self._shift_ns
        steps = round((t_ns - self._last_ns) / self._shift_ns)
        return t_ns if steps <= 1 else self._last_ns + (t_ns - self._last_ns) // steps

    @property
    def is_frame_requested(self) -> bool:
        return self.next_ns == self._times.peek_next_ns()

    def advance(self) -> None:
        t_ns = self.next_ns
        if self.is_frame_requested:
            self._times.pending_ns.popleft()
        self._last_ns = max(self._last_ns, t_ns)

    def skip_idle_interval(self, until_ns: int) -> None:
        t_ns = self._times.peek_next_ns()
        until_ns = until_ns if t_ns is None else min(t_ns, until_ns)
        self._last_ns = max(self._last_ns, until_ns - self._shift_ns)

    def skip_frames(self, until_ns: int, frame_count: int) -> int:
        pending_ns, kept, skipped = self._times.pending_ns, max(1, frame_count), 0
        while len(pending_ns) > kept and pending_ns[kept] <= until_ns:
            pending_ns.popleft()
            skipped += 1
        self.skip_idle_interval(until_ns - (kept - 1) * self._shift_ns)
        return skipped


class StepSplitter:
    """Divides a long interval between two frames into equal steps of about 33 ms.

    An interval that is long because frames were skipped gets at most `_MAX_BACKLOG_STEPS`, and is
    divided only while the backlog shrinks: on an overloaded machine, more steps only add latency.
    """

    def __init__(self, start_ns: int) -> None:
        self._start_ns = self._last_step_ns = start_ns
        self._backlog_limit = self._max_step_count = math.inf

    def start_interval(self, start_ns: int) -> None:
        self._start_ns = self._last_step_ns = max(self._last_step_ns, start_ns)
        self._max_step_count = math.inf

    def set_backlog(self, skipped_count: int, may_split: bool = True) -> None:
        """Report how many frames are skipped in the current interval."""
        if not skipped_count:
            self._backlog_limit = math.inf
        elif may_split and skipped_count < self._backlog_limit:
            self._backlog_limit, self._max_step_count = skipped_count, _MAX_BACKLOG_STEPS
        else:
            self._backlog_limit, self._max_step_count = 0, 1

    def pop_step_times(self, frame_ns: int, until_ns: int) -> range:
        """Return the new step times before the frame at `frame_ns`, up to `until_ns` inclusive."""
        span_ns = frame_ns - self._start_ns
        if span_ns <= _MAX_STEP_NS:
            return range(0)
        step_ns = -(-span_ns // int(min(round(span_ns / NOMINAL_STEP_NS), self._max_step_count)))
        first_ns = self._last_step_ns + step_ns - (self._last_step_ns - self._start_ns) % step_ns
        times_ns = range(first_ns, min(frame_ns, until_ns + 1), step_ns)
        self._last_step_ns = times_ns[-1] if times_ns else self._last_step_ns
        return times_ns
