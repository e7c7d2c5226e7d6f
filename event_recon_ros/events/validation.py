"""Drops events with invalid coordinates or timestamps, and enforces time order."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.events.batch import MAX_TIME_NS, Events, to_events
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

# A timestamp jump above _TOLERANCE_NS is accepted only if half of the next _LOOKAHEAD_COUNT events
# confirm it.
_TOLERANCE_NS = 50 * NS_PER_MS
_LOOKAHEAD_COUNT = 16
# The longest gap that is accepted next to the first or last event of a stream.
_MAX_UNCONFIRMED_GAP_NS = 10 * NS_PER_S
_NO_TIME = -(2**63)
# Microseconds that are read as nanoseconds multiply a typical 1 to 50 Hz by 1,000.
_MAX_PLAUSIBLE_PIXEL_RATE_HZ = 500
_UNIT_CHECK_EVENT_COUNT = 1000


class EventValidator:
    """Validates the stream of a `width` x `height` sensor, and adds rejections to `counts`.

    It delays up to `_LOOKAHEAD_COUNT` events, so that packet boundaries do not affect the result.
    """

    def __init__(self, width: int, height: int, counts: Counters) -> None:
        self._width, self._height, self._counts = width, height, counts
        self._pending = Events.empty()
        self._latest_ns = _NO_TIME
        self._first_times_ns: list[int] = []

    def validate_batch(
        self, events: Events | np.ndarray, final: bool = False
    ) -> Iterator[Events | None]:
        """Yield batches in time order, and None where the stream jumps back in time.

        `events` is not modified, and is itself yielded if valid. `final` flushes delayed events.
        """
        events = to_events(events)
        if len(self._first_times_ns) < _UNIT_CHECK_EVENT_COUNT:
            self._check_time_unit(events)
        if not len(self._pending) and _is_valid_batch(
            *events.columns(), self._width, self._height, self._latest_ns
        ):
            self._latest_ns = int(events.t[-1])
            yield events
            return
        valid = Events.empty(len(events))
        count, first_invalid_index = _copy_valid_events(
            *events.columns(), self._width, self._height, *valid.columns()
        )
        if count < len(events) and not self._counts.invalid_events:
            t_ns, x, y, p = (column[first_invalid_index] for column in events.columns())
            logging.getLogger(__name__).warning(
                f"dropping events that are invalid for a {self._width}x{self._height} sensor, "
                f"such as x={x}, y={y}, polarity {p}, t={t_ns} ns"
            )
        self._counts.invalid_events += len(events) - count
        remaining = (
            Events.concatenate([self._pending, valid[:count]])
            if len(self._pending)
            else valid[:count]
        )
        has_jumped_back = True
        while has_jumped_back:
            read_count, kept_count, late_count, self._latest_ns, has_jumped_back = (
                _enforce_time_order(*remaining.columns(), self._latest_ns, final)
            )
            self._counts.stray_events += read_count - kept_count
            self._counts.late_events += late_count
            ordered, remaining = remaining[:kept_count], remaining[read_count:]
            self._pending = remaining
            if kept_count:
                yield ordered
            if has_jumped_back:
                yield None

    def validate_stream(self, batches: Iterable[Events]) -> Iterator[Events]:
        """Yield the valid events of a whole stream, without marking jumps back in time."""
        for events in batches:
            yield from filter(None, self.validate_batch(events))
        yield from filter(None, self.validate_batch(Events.empty(), final=True))

    def _check_time_unit(self, events: Events) -> None:
        """Warn once if the first events are too dense and too finely resolved for nanoseconds."""
        times_ns = self._first_times_ns
        times_ns += events.t[: _UNIT_CHECK_EVENT_COUNT - len(times_ns)].tolist()
        if len(times_ns) < _UNIT_CHECK_EVENT_COUNT:
            return
        span_ns = max(times_ns) - min(times_ns)
        max_rate_hz = _MAX_PLAUSIBLE_PIXEL_RATE_HZ * self._width * self._height
        is_finer_than_camera = any((t_ns - times_ns[0]) % 1000 for t_ns in times_ns)
        if is_finer_than_camera and len(times_ns) * NS_PER_S > max_rate_hz * span_ns:
            logging.getLogger(__name__).warning(
                f"the first {len(times_ns)} events span only {span_ns} ns: "
                "if t holds microseconds, use Events(t, x, y, p, time_unit='us')"
            )


@kernel
def _is_valid_batch(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    width: int,
    height: int,
    latest_ns: int,
) -> bool:
    """The fast path for nearly every batch: a read-only check, which vectorizes."""
    if len(t) == 0 or latest_ns == _NO_TIME or not latest_ns <= t[0] <= latest_ns + _TOLERANCE_NS:
        return False
    is_invalid = t[-1] >= MAX_TIME_NS
    for i in range(len(t)):
        is_invalid |= (x[i] >= width) | (y[i] >= height) | ((p[i] != 1) & (p[i] != -1))
    for i in range(len(t) - 1):
        is_invalid |= np.uint64(t[i + 1] - t[i]) > np.uint64(_TOLERANCE_NS)
    return not is_invalid


@kernel
def _copy_valid_events(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    width: int,
    height: int,
    t_out: np.ndarray,
    x_out: np.ndarray,
    y_out: np.ndarray,
    p_out: np.ndarray,
) -> tuple[int, int]:
    """Return the number of valid events, and the index of the first invalid one."""
    count = first_invalid_index = 0
    for i in range(len(t)):
        t_out[count], x_out[count], y_out[count] = t[i], x[i], y[i]
        p_out[count] = 2 * (p[i] > 0) - 1
        is_on_sensor = (x[i] < width) & (y[i] < height)
        count += is_on_sensor & (p[i] >= -1) & (p[i] <= 1) & (-MAX_TIME_NS < t[i] < MAX_TIME_NS)
        first_invalid_index += count > i
    return count, first_invalid_index


@kernel
def _enforce_time_order(
    t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, latest_ns: int, final: bool
) -> tuple[int, int, int, int, bool]:
    """Drop outlier timestamps and raise late ones in place, until the stream jumps back.

    Return the counts of read, kept and late events, the latest timestamp, and whether it jumped.
    """
    kept_count = late_count = 0
    for i in range(len(t)):
        if latest_ns == _NO_TIME or abs(t[i] - latest_ns) > _TOLERANCE_NS:
            lookahead_ns = t[i + 1 : i + 1 + _LOOKAHEAD_COUNT]
            if len(lookahead_ns) < _LOOKAHEAD_COUNT and not final:
                return i, kept_count, late_count, latest_ns, False
            if not _is_time_jump_confirmed(t[i], latest_ns, lookahead_ns):
                continue
            if t[i] < latest_ns:
                return i, kept_count, late_count, t[i], True
        late_count += t[i] < latest_ns
        latest_ns = max(latest_ns, t[i])
        t[kept_count] = latest_ns
        if kept_count != i:
            x[kept_count], y[kept_count], p[kept_count] = x[i], y[i], p[i]
        kept_count += 1
    return len(t), kept_count, late_count, latest_ns, False


@kernel
def _is_time_jump_confirmed(t_ns: int, latest_ns: int, lookahead_ns: np.ndarray) -> bool:
    if len(lookahead_ns) == 0:
        return latest_ns == _NO_TIME or 0 < t_ns - latest_ns <= _MAX_UNCONFIRMED_GAP_NS
    confirmation_count = 0
    for next_ns in lookahead_ns:
        if latest_ns == _NO_TIME:
            confirmation_count += -_TOLERANCE_NS <= next_ns - t_ns <= _MAX_UNCONFIRMED_GAP_NS
        else:
            confirmation_count += abs(next_ns - t_ns) <= abs(next_ns - latest_ns)
    return 2 * confirmation_count >= len(lookahead_ns)
