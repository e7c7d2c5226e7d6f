"""Prophesee's ECF codec, which compresses the event chunks of Metavision's HDF5 files.

A chunk holds a header, run-length coded times, and then the coordinates in one of three modes.
Each kernel returns the offset after its section, or -1 if the section is malformed.
"""

import struct

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel

ECF_FILTER_ID = 36559
_HEADER = struct.Struct("<Iq")
_MAX_CHUNK_EVENTS = 65535
_PACKED_YXP, _PACKED_XP = 2, 1
# A packed group or a column mask may describe this many events beyond the last one.
_SPARE_EVENTS = 5


def decode_ecf_chunk(chunk: bytes) -> list[np.ndarray]:
    """Return the columns t (int64 µs), x, y (uint16) and p (int8, 0 or 1) of one chunk."""
    if len(chunk) < _HEADER.size:
        raise InputError(f"an ECF chunk of {len(chunk)} bytes has no header")
    info, first_us = _HEADER.unpack_from(chunk)
    if (count := info >> 2) > _MAX_CHUNK_EVENTS:
        raise InputError(f"an ECF chunk cannot hold {count:,} events")
    data = np.frombuffer(chunk, np.uint8)
    t, x, y, p = Events.empty(count + _SPARE_EVENTS).columns()
    offset = _decode_times(data, _HEADER.size, first_us, t[:count])
    if info & _PACKED_YXP:
        offset = _decode_packed(data, offset, count, 4, x, y, p)
    else:
        offset = _decode_runs(data, offset, 2, 5, y[:count])
        if info & _PACKED_XP:
            offset = _decode_packed(data, offset, count, 2, x, y, p)
        else:
            offset = _decode_masked_columns(data, offset, count, x)
            offset = _decode_runs(data, offset, 1, 7, p[:count])
    if offset < 0:
        raise InputError(f"an ECF chunk of {len(chunk):,} bytes does not hold {count:,} events")
    return [column[:count] for column in (t, x, y, p)]


@kernel
def _read_word(data: np.ndarray, offset: int, word_bytes: int) -> int:
    word = np.int64(data[offset])
    if word_bytes >= 2:
        word |= np.int64(data[offset + 1]) << 8
    if word_bytes == 4:
        word |= np.int64(data[offset + 2]) << 16 | np.int64(data[offset + 3]) << 24
    return int(word)


@kernel
def _decode_times(data: np.ndarray, offset: int, time_us: int, t: np.ndarray) -> int:
    index = shift = 0
    while index < len(t):
        if offset >= len(data) or shift >= 64:
            return -1
        step, length = divmod(_read_word(data, offset, 1), 16)
        offset += 1
        if step == 15:  # the low nibble is the next 4 bits of a long step
            time_us += length << shift
            shift += 4
            continue
        if length == 15:
            if offset + 2 > len(data):
                return -1
            length, offset = _read_word(data, offset, 2), offset + 2
        time_us, shift = time_us + step, 0
        for _ in range(min(length, len(t) - index)):
            t[index] = time_us
            index += 1
    return offset


@kernel
def _decode_runs(
    data: np.ndarray, offset: int, word_bytes: int, length_bits: int, values: np.ndarray
) -> int:
    """A word is a value above a run length. The largest length means that a uint16 follows."""
    index, escape = 0, (1 << length_bits) - 1
    while index < len(values):
        if not 0 <= offset <= len(data) - word_bytes:
            return -1
        word, offset = _read_word(data, offset, word_bytes), offset + word_bytes
        length = word & escape
        if length == escape:
            if offset + 2 > len(data):
                return -1
            length, offset = _read_word(data, offset, 2), offset + 2
        for _ in range(min(length, len(values) - index)):
            values[index] = word >> length_bits
            index += 1
    return offset


@kernel
def _decode_packed(
    data: np.ndarray,
    offset: int,
    count: int,
    word_bytes: int,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> int:
    """Three words hold four values: 12 bits of x and p, below y if the words have 4 bytes."""
    if not 0 <= offset <= len(data) - (count + 3) // 4 * 3 * word_bytes:
        return -1
    quarter = 2 * word_bytes  # bits in a quarter of a word
    for index in range(0, count, 4):
        first = _read_word(data, offset, word_bytes)
        second = _read_word(data, offset + word_bytes, word_bytes)
        third = _read_word(data, offset + 2 * word_bytes, word_bytes)
        offset += 3 * word_bytes
        values = (
            first >> quarter,
            first & (1 << quarter) - 1 | second >> 2 * quarter << quarter,
            second & (1 << 2 * quarter) - 1 | third >> 3 * quarter << 2 * quarter,
            third & (1 << 3 * quarter) - 1,
        )
        for k in range(4):
            x[index + k], p[index + k] = values[k] >> 1 & 0x7FF, values[k] & 1
            if word_bytes == 4:
                y[index + k] = values[k] >> 12 & 0x7FF
    return offset


@kernel
def _decode_masked_columns(data: np.ndarray, offset: int, count: int, x: np.ndarray) -> int:
    """A word is a column above a mask, whose bits 4 to 0 add the next five columns."""
    index = 0
    while index < count:
        if not 0 <= offset <= len(data) - 2:
            return -1
        word, offset = _read_word(data, offset, 2), offset + 2
        x[index] = word >> 5
        index += 1
        for k in range(5):
            x[index] = (word >> 5) + k + 1
            index += word >> 4 - k & 1
    return offset
