"""Slices a recording's events into time intervals."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from event_recon_ros.counters import Counters
from event_recon_ros.events.batch import Events
from event_recon_ros.events.validation import EventValidator
from event_recon_ros.formats.recording import Recording


def slice_events(recording: Recording, times_ns: Iterable[int]) -> Iterator[Events]:
    """Yield the valid events of each half-open interval between consecutive `times_ns`."""
    batches = EventValidator(recording.width, recording.height, Counters()).validate_stream(
        recording.events()
    )
    rest = Events.empty()
    for start_ns, end_ns in pairwise(times_ns):
        parts = []
        while True:
            start, end = rest.t.searchsorted([start_ns, end_ns])
            if start < end:
                parts.append(rest[start:end])
            rest = rest[end:]
            if len(rest) or (batch := next(batches, None)) is None:
                break
            rest = batch
        yield Events.concatenate(parts)
