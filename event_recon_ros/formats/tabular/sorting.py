"""Detects and sorts rows that are not in time order, such as a simulator's raster order."""

from collections.abc import Iterable, Iterator

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.time_units import NS_PER_MS

_MAX_BUFFERED_EVENTS = 50_000_000
# Fewer backward steps are outliers or clock resets, which `EventValidator` handles.
_MIN_DESCENT_COUNT, _MIN_DESCENT_FRACTION = 4, 0.01
_MIN_ROW_COUNT = 100


def is_unsorted(events: Events) -> bool:
    """Return whether a file's first `events` are ordered by something other than time."""
    steps_ns = np.diff(events.t)
    descents, ascents = np.count_nonzero(steps_ns < 0), np.count_nonzero(steps_ns > 0)
    if descents > ascents or descents >= max(_MIN_DESCENT_COUNT, _MIN_DESCENT_FRACTION * ascents):
        return True
    # In rows grouped by x, y or p, that column changes about as rarely as the time steps back.
    return len(events) >= _MIN_ROW_COUNT and any(
        np.count_nonzero(np.diff(column)) <= 2 * descents for column in events.columns()[1:]
    )


def check_order(events: Events) -> Events:
    """Return `events`, a batch of a file that starts in time order, unless it is shuffled."""
    limit = max(_MIN_ROW_COUNT, _MIN_DESCENT_FRACTION * len(events))
    if (
        np.count_nonzero(events.t[1:] < events.t[:-1]) > limit
        and np.count_nonzero(np.diff(events.t) < -NS_PER_MS) > limit
    ):
        raise InputError("it starts in time order, but its later rows are not: sort it by time")
    return events


def compute_watermarks(batches: Iterable[Events]) -> list[int]:
    """Return, for each batch, the earliest time (ns) in all the batches after it."""
    minima_ns = [*(int(events.t.min()) for events in batches), np.iinfo(np.int64).max]
    return np.minimum.accumulate(minima_ns[::-1])[::-1][1:].tolist()


def sort_batches(batches: Iterable[Events], watermarks_ns: list[int]) -> Iterator[Events]:
    """Yield a stable sort of `batches`, buffering only the events above each watermark."""
    runs: list[Events] = []
    for events, watermark_ns in zip(batches, watermarks_ns, strict=False):
        runs.append(_sort_events(events))
        if sum(map(len, runs)) > _MAX_BUFFERED_EVENTS:
            raise InputError(
                f"over {_MAX_BUFFERED_EVENTS:,} rows are not in time order: sort it by time"
            )
        splits = [(run, int(run.t.searchsorted(watermark_ns, "right"))) for run in runs]
        runs = [run[index:] for run, index in splits if index < len(run)]
        yield _sort_events(Events.concatenate([run[:index] for run, index in splits]))


def _sort_events(events: Events) -> Events:
    return events[events.t.argsort(kind="stable")]
