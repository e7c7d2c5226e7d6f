"""A ring buffer of events."""

from event_recon_ros.events.batch import Events


class EventRingBuffer:
    """Holds the latest `capacity` events; when it is full, new ones overwrite the oldest.

    Returned batches may be views, valid until the next `append`. It is not thread-safe.
    """

    def __init__(self, capacity: int) -> None:
        self._store = Events.empty(capacity)
        self.capacity = capacity
        self._begin = 0
        self._end = 0

    def __len__(self) -> int:
        return self._end - self._begin

    def append(self, events: Events) -> int:
        """Add events, and return how many were overwritten or did not fit."""
        lost_count = max(0, len(self) + len(events) - self.capacity)
        kept = events[-self.capacity :]
        self._move_to_front()
        start = self._end % self.capacity
        head_count = min(len(kept), self.capacity - start)
        self._store[start : start + head_count] = kept[:head_count]
        if head_count < len(kept):
            self._store[: len(kept) - head_count] = kept[head_count:]
        self._end += len(kept)
        self.keep_latest(self.capacity)
        return lost_count

    def keep_latest(self, count: int) -> None:
        """Discard all but the latest `count` events."""
        self._begin = max(self._begin, self._end - count)

    def keep_since(self, t_ns: int) -> None:
        """Discard the events before `t_ns`. The buffer must be in time order."""
        self._begin += sum(int(segment.t.searchsorted(t_ns)) for segment in self._get_segments())

    def view(self) -> Events:
        """Return all events, oldest first."""
        segments = self._get_segments()
        return segments[0] if len(segments) == 1 else Events.concatenate(segments)

    def take(self, until_ns: int | None = None) -> Events:
        """Remove and return a copy of all events, or of those through the first at `until_ns`."""
        segments = self._get_segments()
        if until_ns is not None:
            count = sum(int(segment.t.searchsorted(until_ns)) for segment in segments) + 1
            segments = [
                segments[0][:count],
                *(segment[: max(0, count - len(segments[0]))] for segment in segments[1:]),
            ]
        events = Events.concatenate(segments)
        self._begin += len(events)
        return events

    def _move_to_front(self) -> None:
        """Keep a mostly empty buffer in the cache, and leave its other pages untouched."""
        if (
            self._begin % self.capacity >= 2 * len(self)
            and len(segments := self._get_segments()) == 1
        ):
            self._store[: len(self)] = segments[0]
            self._begin, self._end = 0, len(self)

    def _get_segments(self) -> list[Events]:
        start = self._begin % self.capacity
        stop = start + len(self)
        if stop <= self.capacity:
            return [self._store[start:stop]]
        return [self._store[start:], self._store[: stop - self.capacity]]
