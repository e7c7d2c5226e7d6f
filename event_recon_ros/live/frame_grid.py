"""Frame times at multiples of a period, on which independent nodes agree."""

from event_recon_ros.events.batch import Events
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_MAX_TIMES_PER_PACKET = 1000
_MAX_OUTLIER_NS = 50 * NS_PER_MS


def get_time_span_ns(events: Events) -> tuple[int, int]:
    """Return a packet's start and end. An outlier timestamp extends it by at most 50 ms."""
    return events.start_ns(), min(int(events.t[-1]), events.end_ns() + _MAX_OUTLIER_NS)


class FrameGrid:
    def __init__(self) -> None:
        self._reached_ns: int | None = None

    def advance(self, start_ns: int, end_ns: int, shift_ms: float) -> range:
        """Return the new multiples of `shift_ms` that a packet with this time span completes."""
        shift_ns, reached_ns = round(shift_ms * NS_PER_MS), self._reached_ns
        if reached_ns is None or end_ns < reached_ns - NS_PER_S // 4:  # the clock jumped back
            reached_ns = start_ns
        self._reached_ns = max(reached_ns, end_ns)
        first_ns = (max(reached_ns, start_ns - shift_ns) // shift_ns + 1) * shift_ns
        return range(first_ns, end_ns + 1, shift_ns)[-_MAX_TIMES_PER_PACKET:]
