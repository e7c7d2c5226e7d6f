"""Totals of processed, dropped and rejected input."""

from dataclasses import asdict, dataclass


@dataclass
class Counters:
    """Running totals, except `hot_pixel_count`: the number of pixels that are currently masked.

    Dropped events are `lost_events` (buffer overflow), `invalid_events` (coordinates or polarity
    out of range), `stray_events` (outlier timestamps) and `filtered_events` (noise filters).
    `late_events` are kept, with their timestamps raised to the latest one.
    """

    events: int = 0
    frames: int = 0
    skipped_frames: int = 0
    lost_events: int = 0
    invalid_events: int = 0
    stray_events: int = 0
    late_events: int = 0
    filtered_events: int = 0
    lost_messages: int = 0
    refused_messages: int = 0
    resets: int = 0
    hot_pixel_count: int = 0

    def __str__(self) -> str:
        return ", ".join(
            f"{count:,} {name.replace('_count', 's').replace('_', ' ')}"
            for name, count in asdict(self).items()
            if count or name == "events"
        )

    def clear(self) -> None:
        vars(self).update(asdict(Counters()))

    def add_counts(self, other: "Counters") -> None:
        for name, count in asdict(other).items():
            if count:
                setattr(self, name, getattr(self, name) + count)
