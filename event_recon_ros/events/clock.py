"""Maps a sensor's clock to the clock of its messages' headers."""

import statistics
from collections import deque
from typing import NamedTuple

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

# Events this close to their header are already on its clock, and are more exact than it is.
_SAME_CLOCK_NS = NS_PER_S
_YEAR_2000_NS = 946_684_800 * NS_PER_S
_SAMPLE_SPACING_NS = 50 * NS_PER_MS
_MAX_SAMPLE_COUNT = 200
_MIN_SPAN_FOR_DRIFT_NS = NS_PER_S
# A residual above this is a clock step at once. A smaller outlier needs confirmation.
_IMMEDIATE_STEP_NS = 250 * NS_PER_MS
_MIN_OUTLIER_NS, _OUTLIER_SIGMAS = 10 * NS_PER_MS, 5
_STEP_CONFIRMATION_COUNT, _MAX_OUTLIER_COUNT = 3, 20
# A larger drift comes from playback at another speed, not from an oscillator.
_MAX_OSCILLATOR_DRIFT = 0.01
_SLEW_DIVISOR = 1000
_DEADBAND_NS = 2 * NS_PER_MS
_LOCATOR_PACKET_COUNT = 16


class StampLocator:
    """Determines whether a driver stamps the first or the last event of each packet.

    `is_at_end` is the assumption for packets that give no evidence.
    """

    def __init__(self, is_at_end: bool) -> None:
        self.is_at_end = self._default = is_at_end
        self._previous_offsets_ns: tuple[int, int] | None = None
        self._start_jitter_ns: deque[int] = deque(maxlen=_LOCATOR_PACKET_COUNT)
        self._end_jitter_ns: deque[int] = deque(maxlen=_LOCATOR_PACKET_COUNT)
        self._relative_ages: deque[float] = deque(maxlen=_LOCATOR_PACKET_COUNT)

    def observe(self, header_ns: int, events: Events, arrival_ns: int) -> None:
        """`arrival_ns` is the time of receipt. It is ignored unless it is on the header's clock."""
        first_ns, last_ns = int(events.t[0]), int(events.t[-1])
        offsets_ns = header_ns - first_ns, header_ns - last_ns
        if previous := self._previous_offsets_ns:
            self._start_jitter_ns.append(abs(offsets_ns[0] - previous[0]))
            self._end_jitter_ns.append(abs(offsets_ns[1] - previous[1]))
        self._previous_offsets_ns = offsets_ns
        if 0 <= arrival_ns - header_ns < _SAME_CLOCK_NS and last_ns > first_ns:
            self._relative_ages.append((arrival_ns - header_ns) / (last_ns - first_ns))
        self.is_at_end = self._select_end()

    def _select_end(self) -> bool:
        # The stamped end of a packet keeps a constant offset while packet durations vary.
        if count := len(self._start_jitter_ns):
            start_ns = statistics.median(self._start_jitter_ns)
            end_ns = statistics.median(self._end_jitter_ns)
            ratio = 4 if count == _LOCATOR_PACKET_COUNT else 100
            if max(start_ns, end_ns) > ratio * min(start_ns, end_ns):
                return end_ns < start_ns
        # A packet cannot arrive before its last event, so a stamp at its start has an age of at
        # least its duration.
        if self._relative_ages:
            return min(self._relative_ages) < 1
        return self._default


class _Sample(NamedTuple):
    sensor_ns: int
    offset_ns: int


class HeaderClock:
    """Fits a line to the last ten seconds of offsets, which averages jitter and follows drift.

    `step_count` counts the discontinuities of either clock. Each restarts the fit.
    """

    def __init__(self) -> None:
        self.step_count = 0
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLE_COUNT)
        self._outliers: list[_Sample] = []
        self._is_stamp_at_end = False
        self._jitter_ns = 0.0
        # Anchor, offset and drift in one tuple, so that other threads read them atomically.
        self._line = (0, 0, 0.0)

    @property
    def offset_ns(self) -> int:
        """Header time minus sensor time, at the latest sample."""
        return self._line[1]

    @property
    def is_set(self) -> bool:
        return bool(self._samples)

    @property
    def is_step_suspected(self) -> bool:
        """Whether the latest header contradicts the fit."""
        return bool(self._outliers)

    @property
    def is_steady(self) -> bool:
        """Whether the drift has been measured, and is that of an oscillator."""
        span_ns = self._samples[-1].sensor_ns - self._samples[0].sensor_ns if self._samples else 0
        return span_ns >= _MIN_SPAN_FOR_DRIFT_NS and abs(self._line[2]) < _MAX_OSCILLATOR_DRIFT

    def observe(self, header_ns: int, events: Events, is_stamp_at_end: bool = False) -> None:
        """Add a packet whose header stamps its first event, or with `is_stamp_at_end` its last."""
        if is_stamp_at_end != self._is_stamp_at_end and (self.offset_ns or not self._samples):
            self._is_stamp_at_end = is_stamp_at_end
            self._samples.clear()
            self._outliers.clear()
        sample = self._create_sample(header_ns, events)
        residual_ns = abs(sample.sensor_ns + sample.offset_ns - self.to_header_ns(sample.sensor_ns))
        if self._samples and residual_ns > _IMMEDIATE_STEP_NS:
            self._restart_fit([sample])
        elif self._samples and residual_ns > self._get_outlier_threshold_ns():
            self._add_outlier(sample)
        else:
            self._outliers.clear()
            if not self._samples or _is_spaced(sample, self._samples[-1]):
                self._samples.append(sample)
                self._fit_line()

    def to_header_ns(self, sensor_ns: int) -> int:
        anchor_ns, offset_ns, drift = self._line
        return sensor_ns + offset_ns + round(drift * (sensor_ns - anchor_ns))

    def to_sensor_ns(self, header_ns: int) -> int:
        anchor_ns, offset_ns, drift = self._line
        return anchor_ns + round((header_ns - offset_ns - anchor_ns) / (1 + drift))

    def _create_sample(self, header_ns: int, events: Events) -> _Sample:
        start_ns, end_ns = events.start_ns(), events.end_ns()
        sensor_ns = end_ns if self._is_stamp_at_end else start_ns
        is_header_unset = header_ns == 0 or header_ns < _YEAR_2000_NS < sensor_ns
        is_same_clock = start_ns - _SAME_CLOCK_NS < header_ns < end_ns + _SAME_CLOCK_NS
        if is_header_unset or (is_same_clock and not self.offset_ns):
            return _Sample(sensor_ns, 0)
        return _Sample(sensor_ns, header_ns - sensor_ns)

    def _get_outlier_threshold_ns(self) -> float:
        if len(self._samples) < _STEP_CONFIRMATION_COUNT:
            return _IMMEDIATE_STEP_NS
        minimum_ns = _MIN_OUTLIER_NS if self.is_steady else _SAMPLE_SPACING_NS
        return max(minimum_ns, _OUTLIER_SIGMAS * self._jitter_ns)

    def _add_outlier(self, sample: _Sample) -> None:
        """A step gives outliers with equal offsets. Those of a delayed burst differ."""
        if self._outliers and not _is_spaced(sample, self._outliers[-1]):
            return
        self._outliers.append(sample)
        latest = self._outliers[-_STEP_CONFIRMATION_COUNT:]
        offsets_ns = [outlier.offset_ns for outlier in latest]
        is_constant = max(offsets_ns) - min(offsets_ns) <= self._get_outlier_threshold_ns()
        is_confirmed = is_constant and len(latest) == _STEP_CONFIRMATION_COUNT
        if is_confirmed or len(self._outliers) >= _MAX_OUTLIER_COUNT:
            self._restart_fit(latest)

    def _restart_fit(self, samples: list[_Sample]) -> None:
        self._samples.clear()
        self._samples.extend(samples)
        self._outliers.clear()
        self._fit_line()
        self.step_count += 1

    def _fit_line(self) -> None:
        anchor_ns, offset_ns = self._samples[-1]
        times, offsets = np.array(
            [(t_ns - anchor_ns, other_ns - offset_ns) for t_ns, other_ns in self._samples], float
        ).T
        centered_times, drift = times - times.mean(), 0.0
        if np.ptp(times) >= _MIN_SPAN_FOR_DRIFT_NS or np.ptp(offsets) > _SAMPLE_SPACING_NS:
            slope = centered_times @ offsets / max(centered_times @ centered_times, 1)
            drift = max(-0.999, float(slope))
        self._jitter_ns = float(np.std(offsets - drift * centered_times))
        self._line = anchor_ns, offset_ns + round(offsets.mean() - drift * times.mean()), drift


def _is_spaced(sample: _Sample, previous: _Sample) -> bool:
    return not 0 <= sample.sensor_ns - previous.sensor_ns < _SAMPLE_SPACING_NS


class SlewedClock:
    """Moves a recording's events to their headers' clock, keeping their order and spacing.

    The offset is constant, and is slewed by 0.1 % while its error exceeds 2 ms.
    """

    def __init__(self) -> None:
        self.offset_ns = 0
        self._fit = HeaderClock()
        self._last_ns: int | None = None

    def shift_timestamps(self, header_ns: int, events: Events) -> None:
        """Modify `events.t` in place."""
        self._fit.observe(header_ns, events)
        last_ns, end_ns = self._last_ns, int(events.t[-1])
        if abs(end_ns - events.end_ns()) > _IMMEDIATE_STEP_NS:  # an outlier timestamp
            end_ns = events.end_ns()
        error_ns = self._fit.to_header_ns(end_ns) - end_ns - self.offset_ns
        self._last_ns = end_ns
        if last_ns is None or abs(events.start_ns() - last_ns) > _IMMEDIATE_STEP_NS:
            if last_ns is None or abs(error_ns) > 2 * _DEADBAND_NS:
                self.offset_ns += error_ns
        elif abs(error_ns) > _DEADBAND_NS and self._fit.is_steady:
            sign = 1 if error_ns > 0 else -1
            events.t += (
                sign * ((events.t - last_ns).clip(0, max(0, end_ns - last_ns)) // _SLEW_DIVISOR)
                + self.offset_ns
            )
            self.offset_ns += sign * ((end_ns - last_ns) // _SLEW_DIVISOR)
            return
        events.t += self.offset_ns
