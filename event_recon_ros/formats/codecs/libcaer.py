"""The stateless `EventPacket` encodings. Times are relative to the `time_base` field."""

import numpy as np

from event_recon_ros.events.batch import Events, to_polarities
from event_recon_ros.formats.codecs.bits import (
    INVALID_COORDINATE,
    allocate_events,
    count_set_bits,
    find_lowest_set_bit,
)
from event_recon_ros.kernels import kernel

_TIME_HIGH, _TIME_LOW, _COLUMN, _ROW, _BASE, _VECTOR = range(6)
_ROLLOVER_US = 2**31


def decode_libcaer(words: np.ndarray) -> Events:
    """Decode uint64 words, unwrapping their 31-bit time."""
    t_us = (words >> 32).astype(np.int32).astype(np.int64)
    t_us[1:] += _ROLLOVER_US * np.cumsum(np.diff(t_us) < -_ROLLOVER_US // 2)
    return _build_events(t_us * 1000, words >> 17 & 0x7FFF, words >> 2 & 0x7FFF, words >> 1 & 1)


def decode_mono(words: np.ndarray) -> Events:
    """Decode uint64 words of the `mono` or `trigger` encoding."""
    return _build_events(words & 0xFFFFFFFF, words >> 32, words >> 48 & 0x7FFF, words >> 63)


def decode_libcaer_cmp(words: np.ndarray) -> Events:
    """Decode uint16 words, which may hold vectors of eight rows."""
    events = allocate_events(_count_events(words))
    return events[: _decode_compressed(words, *events.columns())]


def _build_events(t_ns: np.ndarray, x: np.ndarray, y: np.ndarray, is_on: np.ndarray) -> Events:
    polarities = to_polarities(is_on)
    return Events(t_ns.astype(np.int64), x.astype(np.uint16), y.astype(np.uint16), polarities)


@kernel
def _count_events(words: np.ndarray) -> int:
    count = 0
    for word in words:
        count += (word >> 12 == _ROW) + count_set_bits(word & 0xFF * (word >> 12 == _VECTOR))
    return count


@kernel
def _decode_compressed(
    words: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    count, high, low, sign = 0, 0, 0, 1
    column = base = INVALID_COORDINATE
    for word in words:
        word_type, value = word >> 12, word & 0xFFF
        high = value if word_type == _TIME_HIGH else high
        low = value if word_type == _TIME_LOW else low
        column = value & 0x7FF if word_type == _COLUMN else column
        now_ns = (high << 12 | low) * 1000
        t[count], x[count], y[count] = now_ns, column, value & 0x7FF
        p[count] = (value >> 10 & 2) - 1
        count += word_type == _ROW
        if word_type == _BASE:
            base, sign = value & 0x7FF, (value >> 10 & 2) - 1
        elif word_type == _VECTOR:
            mask = value & 0xFF
            while mask:
                t[count], x[count], p[count] = now_ns, column, sign
                y[count] = min(base + find_lowest_set_bit(mask), INVALID_COORDINATE)
                count += 1
                mask &= mask - 1
            base += 8
    return count
