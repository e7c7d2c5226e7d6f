"""The polarity event records of AEDAT 2.0 and 3.1."""

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.bits import INVALID_COORDINATE, allocate_events
from event_recon_ros.kernels import kernel

RECORD_BYTES = 8
# Bit 31 marks a frame or IMU sample, and bit 10 a special event.
_DAVIS_NON_POLARITY_BITS = 1 << 31 | 1 << 10
_DVS128_SYNC_BIT = 1 << 15


class Aedat2Decoder:
    """Decodes one stream of big-endian (address, time) records from a DAVIS or a DVS128.

    Both axes are stored reversed, so the result depends on `width` and `height`. Without them,
    the addresses are returned unchanged.
    """

    def __init__(self, width: int = 0, height: int = 0, is_dvs128: bool = False) -> None:
        self._size, self._is_dvs128 = (width, height), is_dvs128
        self._time_us = -1

    def decode(self, data: bytes) -> Events:
        """Return the polarity events of whole records, with the 32-bit time unwrapped."""
        words = np.frombuffer(data, ">u4").astype(np.uint32)
        events = allocate_events(len(words) // 2)
        count, self._time_us = _decode_version_2(
            words, self._time_us, *self._size, self._is_dvs128, *events.columns()
        )
        return events[:count]


def decode_aedat3(data: bytes, overflow_count: int) -> Events:
    """Return the valid events of a polarity packet, whose times wrapped `overflow_count` times."""
    words = np.frombuffer(data, "<u4")
    events = allocate_events(len(words) // 2)
    return events[: _decode_version_3(words, overflow_count << 31, *events.columns())]


@kernel
def _reverse_axis(address: int, side_px: int) -> int:
    if not side_px:
        return address
    return side_px - 1 - address if address < side_px else INVALID_COORDINATE


@kernel
def _decode_version_2(
    words: np.ndarray,
    time_us: int,
    width: int,
    height: int,
    is_dvs128: bool,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> tuple[int, int]:
    count = 0
    for i in range(len(words) // 2):
        address, stamp_us = int(np.int64(words[2 * i])), int(np.int64(words[2 * i + 1]))
        if address & (_DVS128_SYNC_BIT if is_dvs128 else _DAVIS_NON_POLARITY_BITS):
            continue
        # Only a step from the top of the range to its bottom is a wrap. Others are clock resets.
        has_wrapped = time_us >= 0 and (time_us & 0xFFFFFFFF) - stamp_us > 0xF0000000
        time_us = ((max(time_us, 0) >> 32) + has_wrapped << 32) + stamp_us
        if is_dvs128:
            column, row, is_on = address >> 1 & 0x7F, address >> 8 & 0x7F, ~address & 1
        else:
            column, row, is_on = address >> 12 & 0x3FF, address >> 22 & 0x1FF, address >> 11 & 1
        t[count], p[count] = time_us * 1000, 2 * is_on - 1
        x[count], y[count] = _reverse_axis(column, width), _reverse_axis(row, height)
        count += 1
    return count, time_us


@kernel
def _decode_version_3(
    words: np.ndarray, base_us: int, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    count = 0
    for i in range(len(words) // 2):
        word = np.int64(words[2 * i])
        t[count] = (base_us + (words[2 * i + 1] & 0x7FFFFFFF)) * 1000
        x[count], y[count], p[count] = word >> 17, word >> 2 & 0x7FFF, (word & 2) - 1
        count += int(word & 1)
    return count
