"""Converts loosely typed columns, as files store them, to timestamps and events."""

import re

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import MAX_TIME_NS, Events, to_polarities

NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
TIME_WORDS = ("t", "ts", "time", "times", "timestamp", "timestamps", "stamp")
_UNIT_OF_WORD = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), "ns"),
}
_EPOCH_RANGE_NS = (9e17, 4e18)
# Above this, a float64 cannot resolve nanoseconds, but still resolves a sensor's microseconds.
_COARSE_TIME_NS = 1e15
# float32 is coarser than this for Unix times, and for recordings over 34 minutes.
_MAX_RESOLUTION_NS = 125_000


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a column name."""
    return re.findall(r"[^\W_]+", name.lower())


def parse_time_unit(name: str) -> str:
    """Return the key of `NS_PER_UNIT` that a column name states, or an empty string."""
    return next((_UNIT_OF_WORD[word] for word in split_words(name) if word in _UNIT_OF_WORD), "")


def find_epoch_unit(time: float) -> str:
    """Return the unit in which `time` is a Unix time from 1998 to 2096, or an empty string."""
    low_ns, high_ns = _EPOCH_RANGE_NS
    return next((unit for unit, ns in NS_PER_UNIT.items() if low_ns < time * ns < high_ns), "")


def to_nanoseconds(times: np.ndarray, unit: str) -> np.ndarray:
    """Convert integer or float `times` in `unit` to int64 nanoseconds."""
    scale = NS_PER_UNIT[unit]
    largest = max(float(times.max(initial=0)), -float(times.min(initial=0)))
    if not largest * scale < MAX_TIME_NS:
        raise InputError(f"a timestamp of {largest:g} {unit} is out of range")
    if times.dtype.kind != "f":
        return np.multiply(times, scale, dtype=np.int64, casting="unsafe")
    if (resolution := float(np.spacing(times.dtype.type(largest)))) * scale > _MAX_RESOLUTION_NS:
        raise InputError(
            f"{times.dtype} resolves a timestamp of {largest:g} only to "
            f"{resolution:g}: store timestamps as float64 or integers"
        )
    times = times.astype(np.float64, copy=False)
    if largest * scale < _COARSE_TIME_NS:
        return np.rint(times * scale).astype(np.int64)
    whole = np.floor(times)
    step_ns = min(scale, 1000)
    fraction = np.rint((times - whole) * (scale // step_ns)).astype(np.int64)
    return whole.astype(np.int64) * scale + fraction * step_ns


def events_from_columns(t_ns: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> Events:
    """Build events from columns of any numeric type. OFF is 0, -1, or -1 cast to unsigned."""
    x, y, p = map(np.ascontiguousarray, (x, y, p))
    for name, values in (("x", x), ("y", y)):
        if values.dtype.kind == "f" and (is_fractional := values != np.floor(values)).any():
            raise InputError(f"{name} must be a whole pixel, not {values[is_fractional][0]}")
    if p.dtype.kind == "u":
        p = p.view(p.dtype.str.replace("u", "i"))
    if p.dtype != bool and (is_invalid := (p != 1) & (p != 0) & (p != -1)).any():
        raise InputError(f"a polarity must be 0, 1 or -1, not {p[is_invalid][0]:g}")
    return Events(t_ns, x, y, to_polarities(p > 0))


def events_from_structured(rows: np.ndarray) -> Events:
    """Build events from the structured arrays of the `aedat` and `faery` libraries."""
    return events_from_columns(to_nanoseconds(rows["t"], "us"), rows["x"], rows["y"], rows["on"])
