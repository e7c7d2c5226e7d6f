"""Prophesee's EVT3, a stateful encoding in 16-bit words."""

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.bits import (
    INVALID_COORDINATE,
    allocate_events,
    count_set_bits,
    find_lowest_set_bit,
)
from event_recon_ros.kernels import kernel

_ROW, _COLUMN, _BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, TIME_HIGH, _TRIGGER = (
    0,
    2,
    3,
    4,
    5,
    6,
    8,
    10,
)
HIGH_NS = 4096 * 1000
HIGHS_PER_WRAP = 4096
# A time that falls by no more than this many high steps is a glitch, not a wrap.
_GLITCH_HIGHS = 10
_NEEDS_HIGH, _NEEDS_LOW, _HAS_TIME = range(3)
_RARE_TYPES = sum(
    1 << word_type for word_type in (_BASE, _VECTOR_12, _VECTOR_8, TIME_HIGH, _TRIGGER)
)
# A record holds the last column, row and low time, in 16 bits each.
_FIELD_SCALES = np.zeros(16, np.int64)
_FIELD_SCALES[[_COLUMN, _ROW, _TIME_LOW]] = 1, 1 << 16, 1 << 32
_KEPT_BITS = ~(0xFFFF * _FIELD_SCALES)
_UNKNOWN_POSITION = 1 << 31
_STATE = np.dtype(
    [(name, "i8") for name in ("high", "expected_high", "record", "sync_state", "base", "sign")]
)


class Evt3Decoder:
    """Decodes one stream, split at any word. Events before the first time word are dropped."""

    word_dtype = "<u2"

    def __init__(self) -> None:
        self._state = np.zeros(1, _STATE)
        self.resynchronize_stream(0)

    @property
    def now_ns(self) -> int:
        """An upper bound on the time of every event decoded so far."""
        return (int(self._state["high"][0]) + 1) * HIGH_NS

    def decode(self, words: np.ndarray) -> tuple[Events, list[int]]:
        """Return the events, and the times (ns) of rising trigger edges."""
        max_event_count, max_trigger_count = _count_events(words)
        events, triggers_ns = (
            allocate_events(max_event_count),
            np.empty(max_trigger_count, np.int64),
        )
        count, triggers = _decode_words(words, self._state, *events.columns(), triggers_ns)
        return events[:count], triggers_ns[:triggers].tolist()

    def advance_timestamp(self, words: np.ndarray) -> None:
        """Update the time from `words` without decoding their events."""
        self.decode(words[words >> 12 == TIME_HIGH])

    def resynchronize_stream(self, gap_ns: int) -> None:
        """Recover from lost words. `gap_ns`, their approximate duration, resolves time wraps."""
        state = self._state[0]
        state["expected_high"] = state["high"] + max(0, gap_ns) // HIGH_NS
        state["sync_state"], state["record"], state["base"] = (
            _NEEDS_HIGH,
            _UNKNOWN_POSITION,
            INVALID_COORDINATE,
        )


def encode_evt3(events: Events) -> np.ndarray:
    """Encode time-ordered events as a self-contained word sequence, without vectors."""
    t_us = events.t // 1000
    fields = np.stack([t_us >> 12 & 0xFFF, t_us & 0xFFF, events.y, events.x | (events.p > 0) << 11])
    is_needed = np.ones(fields.shape, bool)
    is_needed[:3, 1:] = np.diff([t_us >> 12, t_us, events.y]) != 0
    word_types = np.array([[TIME_HIGH], [_TIME_LOW], [_ROW], [_COLUMN]])
    return (word_types << 12 | fields).T[is_needed.T].astype("<u2")


@kernel
def _count_events(words: np.ndarray) -> tuple[int, int]:
    events = triggers = 0
    for i in range(len(words)):
        word = np.int32(words[i])
        word_type = word >> 12
        mask = word & (0xFFF * (word_type == _VECTOR_12) + 0xFF * (word_type == _VECTOR_8))
        events += count_set_bits(mask) + (word_type == _COLUMN)  # type: ignore[arg-type]
        triggers += word_type == _TRIGGER
    return events, triggers


@kernel
def _decode_words(
    words: np.ndarray,
    states: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    triggers_ns: np.ndarray,
) -> tuple[int, int]:
    """Lookup tables replace branches for the common words, whose order is unpredictable.

    Each such word updates one field of a packed record. Records are buffered in `t` until the high
    time changes.
    """
    state = states[0]
    high, record, sync_state, base, sign = (
        state.high,
        state.record,
        state.sync_state,
        state.base,
        state.sign,
    )
    rare = _RARE_TYPES | (sync_state != _HAS_TIME) << _TIME_LOW
    count, unpacked, triggers = np.uint64(0), np.uint64(0), 0
    for i in range(len(words)):
        word_type, value = words[i] >> 12, words[i] & 0xFFF
        t[count] = record = record & _KEPT_BITS[word_type] | value * _FIELD_SCALES[word_type]
        count += np.uint64(word_type == _COLUMN)
        if not rare >> word_type & 1:
            continue
        if word_type == _BASE:
            base, sign = value & 0x7FF, value >> 11
        elif word_type <= _VECTOR_8:
            mask = value if word_type == _VECTOR_12 else value & 0xFF
            while mask:
                column = base + find_lowest_set_bit(mask)
                t[count] = (
                    record >> 12 << 12
                    | sign << 11
                    | (column if column < 0x800 else _UNKNOWN_POSITION)
                )
                count += np.uint64(1)
                mask &= mask - 1
            base += 12 if word_type == _VECTOR_12 else 8
        elif word_type == _TRIGGER:
            triggers_ns[triggers] = high * HIGH_NS + (record >> 32) * 1000
            triggers += value & 1 & (sync_state == _HAS_TIME)
        elif word_type == _TIME_LOW:
            if sync_state == _NEEDS_LOW:
                sync_state, rare, count = _HAS_TIME, _RARE_TYPES, unpacked
        else:
            rise = (value - high) % HIGHS_PER_WRAP
            if sync_state == _NEEDS_HIGH:
                wraps = max(0, round((state.expected_high - high - rise) / HIGHS_PER_WRAP))
                high, sync_state = high + rise + wraps * HIGHS_PER_WRAP, _NEEDS_LOW
            elif 0 < rise < HIGHS_PER_WRAP - _GLITCH_HIGHS:
                if sync_state == _HAS_TIME:
                    _unpack_records(
                        high, t[unpacked:count], x[unpacked:], y[unpacked:], p[unpacked:]
                    )
                    unpacked = count
                high, record = high + rise, record & _KEPT_BITS[_TIME_LOW]
    count = count if sync_state == _HAS_TIME else unpacked
    _unpack_records(high, t[unpacked:count], x[unpacked:], y[unpacked:], p[unpacked:])
    state.high, state.record, state.sync_state, state.base, state.sign = (
        high,
        record,
        sync_state,
        base,
        sign,
    )
    return int(count), triggers


@kernel
def _unpack_records(high: int, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> None:
    for i in range(len(t)):
        record = t[i]
        t[i], x[i] = high * HIGH_NS + (record >> 32) * 1000, record & 0x7FF
        y[i] = INVALID_COORDINATE if record & _UNKNOWN_POSITION else record >> 16 & 0x7FF
        p[i] = (record >> 10 & 2) - 1
