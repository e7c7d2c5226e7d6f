"""A batch of events as four parallel arrays."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from event_recon_ros.errors import InputError

MAX_SENSOR_SIDE_PX = 4096
# Differences between timestamps must fit in 64 bits.
MAX_TIME_NS = 4 * 10**18
# The fields of tonic, Metavision and expelliarmus; of aedat and faery; and of dv-processing.
# All of these libraries count in microseconds.
_STRUCTURED_FIELDS = (
    ("t", "x", "y", "p"),
    ("t", "x", "y", "on"),
    ("timestamp", "x", "y", "polarity"),
)
_MIN_STEP_COUNT_FOR_UNIT_CHECK = 8


class Events:
    """Times `t` (int64 ns), columns `x` and rows `y` (uint16), and polarities `p` (int8, +1 or -1).

    The origin is the top left pixel. Other integer types are converted.
    A polarity of 0 or False means -1.

    `Events(array)` takes a structured array, such as tonic's, whose times are microseconds.
    `time_unit` overrides the unit of the input in either form.
    """

    __slots__ = ("p", "t", "x", "y")

    def __init__(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        p: ArrayLike | None = None,
        *,
        time_unit: Literal["us", "ns"] | None = None,
    ) -> None:
        if time_unit not in (None, "us", "ns"):
            raise InputError(f"time_unit must be 'us' or 'ns', not {time_unit!r}")
        is_structured = x is None and y is None and p is None
        if is_structured:
            t, x, y, p = _select_fields(t)
        self.t = _convert_column("t", t, np.int64)
        if is_structured and not time_unit:
            _check_microsecond_resolution(self.t)
        if time_unit == "us" or (is_structured and not time_unit):
            self.t = _convert_microseconds(self.t)
        self.x = _convert_column("x", x, np.uint16)
        self.y = _convert_column("y", y, np.uint16)
        self.p = _convert_column("p", p, np.int8)
        if not len(self.t) == len(self.x) == len(self.y) == len(self.p):
            lengths = ", ".join(str(len(column)) for column in self.columns())
            raise InputError(f"t, x, y and p must be equally long, not {lengths}")

    @classmethod
    def empty(cls, count: int = 0) -> Events:
        """Allocate `count` uninitialized events."""
        return cls(*(np.empty(count, dtype) for dtype in (np.int64, np.uint16, np.uint16, np.int8)))

    @classmethod
    def concatenate(cls, batches: Sequence[Events]) -> Events:
        """Join `batches` into new arrays."""
        if not batches:
            return cls.empty()
        columns = zip(*(batch.columns() for batch in batches), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return `t`, `x`, `y` and `p`."""
        return self.t, self.x, self.y, self.p

    def start_ns(self) -> int:
        """Return the median of the first five timestamps, which ignores up to two outliers."""
        return statistics.median_low(self.t[:5].tolist())

    def end_ns(self) -> int:
        """Return the median of the last five timestamps, which ignores up to two outliers."""
        return statistics.median_high(self.t[-5:].tolist())

    def split_packets(self, span_ns: int, max_event_count: int) -> Iterator[Events]:
        """Yield consecutive views of about `span_ns`, each of at most `max_event_count`."""
        remaining = self
        while len(remaining):
            count = (
                int(remaining.t[:max_event_count].searchsorted(remaining.start_ns() + span_ns)) or 1
            )
            yield remaining[:count]
            remaining = remaining[count:]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, index: slice | np.ndarray) -> Events:
        if not isinstance(index, slice) or index.step:
            return Events(self.t[index], self.x[index], self.y[index], self.p[index])
        # A contiguous slice needs no validation, and small messages cause many slices.
        view = object.__new__(Events)
        view.t, view.x, view.y, view.p = self.t[index], self.x[index], self.y[index], self.p[index]
        return view

    def __setitem__(self, index: slice, events: Events) -> None:
        self.t[index], self.x[index], self.y[index], self.p[index] = events.columns()

    def __repr__(self) -> str:
        span = f", {self.t[0]} to {self.t[-1]} ns" if len(self) else ""
        return f"Events({len(self)}{span})"


def to_polarities(is_on: np.ndarray) -> np.ndarray:
    """Convert booleans, or zeros and ones, to int8 -1 and +1."""
    return is_on.astype(np.int8) * np.int8(2) - np.int8(1)


def check_sensor_size(width: int, height: int) -> None:
    """Raise `InputError` unless both sides are from 1 to `MAX_SENSOR_SIDE_PX`."""
    if not (0 < width <= MAX_SENSOR_SIDE_PX and 0 < height <= MAX_SENSOR_SIDE_PX):
        raise InputError(
            f"a sensor of {width}x{height} is not supported: "
            f"each side must be 1 to {MAX_SENSOR_SIDE_PX} pixels"
        )


def to_events(events: Events | np.ndarray) -> Events:
    """Return `events` itself, or convert it from a structured array."""
    return events if isinstance(events, Events) else Events(events)


def _select_fields(array: object) -> list[np.ndarray]:
    if not isinstance(array, np.ndarray) or not (names := array.dtype.names):
        details = f" of {array.dtype}, shape {array.shape}" if isinstance(array, np.ndarray) else ""
        raise InputError(
            "events must be Events(t, x, y, p) or a structured array, "
            f"not {type(array).__name__}{details}"
        )
    for fields in _STRUCTURED_FIELDS:
        if set(fields) <= set(names):
            return [array[name] for name in fields]
    expected = " or ".join(f"({', '.join(fields)})" for fields in _STRUCTURED_FIELDS)
    raise InputError(
        f"a structured array must have the fields {expected}, not ({', '.join(names)}): "
        "pass its columns to Events(t, x, y, p)"
    )


def _check_microsecond_resolution(times: np.ndarray) -> None:
    """Cameras resolve microseconds, so steps that are all multiples of 1,000 suggest ns."""
    steps = np.diff(times[:4096])
    if np.count_nonzero(steps) >= _MIN_STEP_COUNT_FOR_UNIT_CHECK and not (steps % 1000).any():
        raise InputError(
            "the unit of t is unclear, since all its steps are multiples of 1000: "
            "use Events(array, time_unit='ns') or time_unit='us'"
        )


def _convert_microseconds(times_us: np.ndarray) -> np.ndarray:
    largest_us = max(int(times_us.max(initial=0)), -int(times_us.min(initial=0)))
    if largest_us * 1000 >= MAX_TIME_NS:
        raise InputError(
            f"t={largest_us} is out of range in microseconds: "
            "for nanoseconds use Events(array, time_unit='ns')"
        )
    return times_us * 1000


def _convert_column(name: str, values: ArrayLike | None, dtype: type[np.integer]) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be one-dimensional, not a ragged sequence") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {type(values).__name__} of {array.dtype}")
    if array.ndim != 1:
        raise InputError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if array.dtype == dtype:
        # A read-only or strided array would make Numba compile each kernel once more.
        return array if array.flags.carray else array.copy()
    if name == "t" and array.dtype.kind == "f" and len(array):
        raise InputError(
            f"t must hold integer nanoseconds (microseconds in a structured array), "
            f"not {array.dtype} values"
        )
    # A value that does not fit must stay invalid, not wrap around to a valid one.
    limits = np.iinfo(dtype)
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype)
    if not np.can_cast(array.dtype, dtype):
        converted[converted != array] = limits.max
    return converted
