"""Counts what a recording holds, by reading all of it."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.events.validation import EventValidator
from event_recon_ros.formats.recording import Recording
from event_recon_ros.time_units import NS_PER_S


def summarize_recording(recording: Recording, progress: Callable[[int], None]) -> dict[str, Any]:
    """Return the fields that `info` prints. `progress` receives each batch's end time (ns)."""
    count = on_count = 0

    def count_events() -> Iterator[Events]:
        nonlocal count, on_count
        for events in recording.events():
            count += len(events)
            on_count += int(np.count_nonzero(events.p > 0))
            yield events

    # A recording that jumps back in time lasts as long as its parts together.
    duration_ns, last_ns = 0, None
    for events in EventValidator(
        recording.width, recording.height, recording.counts
    ).validate_stream(count_events()):
        first_ns = int(events.t[0]) if last_ns is None else min(last_ns, int(events.t[0]))
        last_ns = int(events.t[-1])
        duration_ns += last_ns - first_ns
        progress(last_ns)
    calibration = recording.get_optional_calibration()
    stream_names = ("frames", "poses", "imus", "triggers", "flows", "depths")
    return {
        "width": recording.width,
        "height": recording.height,
        "events": count,
        "on_events": on_count,
        "start_ns": recording.start_ns,
        "duration_s": duration_ns / NS_PER_S,
        "events_per_s": round(count * NS_PER_S / duration_ns) if duration_ns else None,
        **{name: number for name, number in asdict(recording.counts).items() if number},
        **{name: sum(1 for _ in getattr(recording, name)()) for name in stream_names},
        "calibration": calibration
        and {key: value for key, value in vars(calibration).items() if key != "to_left_camera"},
    }
