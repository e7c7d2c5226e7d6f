"""Prophesee's EVT2, and EVT2.1, which adds a mask of 32 columns to each word."""

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.bits import allocate_events, count_set_bits, find_lowest_set_bit
from event_recon_ros.kernels import kernel

_ON, TIME_HIGH, TRIGGER = 1, 8, 10
_HIGH_NS = 64 * 1000
_HIGHS_PER_WRAP = 1 << 28
_NO_TIME = -1


class Evt2Decoder:
    """Decodes one stream, split at any word. Events before the first time word are dropped."""

    word_dtype = "<u4"

    def __init__(self) -> None:
        self._high = _NO_TIME

    @property
    def now_ns(self) -> int:
        """An upper bound on the time of every event decoded so far."""
        return (self._high + 1) * _HIGH_NS

    def decode(self, words: np.ndarray) -> tuple[Events, list[int]]:
        """Return the events, and the times (ns) of rising trigger edges."""
        return self._decode_split(*self._split_words(words))

    def _decode_split(self, heads: np.ndarray, masks: np.ndarray) -> tuple[Events, list[int]]:
        events, triggers_ns = (
            allocate_events(_count_events(heads, masks)),
            np.empty(len(heads), np.int64),
        )
        count, trigger_count, self._high = _decode_words(
            heads, masks, self._high, *events.columns(), triggers_ns
        )
        return events[:count], triggers_ns[:trigger_count].tolist()

    def advance_timestamp(self, words: np.ndarray) -> None:
        """Update the time from `words` without decoding their events."""
        heads, masks = self._split_words(words)
        is_time = heads >> 28 == TIME_HIGH
        self._decode_split(heads[is_time], masks[is_time])

    def _split_words(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return words, np.ones_like(words)


class Evt21Decoder(Evt2Decoder):
    """Early sensors swap each word's halves. The time words in `first_words` reveal the order."""

    word_dtype = "<u8"

    def __init__(self, first_words: np.ndarray) -> None:
        super().__init__()
        lower, upper = first_words & 0xFFFFFFFF, first_words >> 32
        standard_count = np.count_nonzero((upper >> 28 == TIME_HIGH) & (lower == 0))
        self._is_swapped = (
            np.count_nonzero((lower >> 28 == TIME_HIGH) & (upper == 0)) > standard_count
        )

    def _split_words(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = words.astype(np.uint32), (words >> 32).astype(np.uint32)
        return (lower, upper) if self._is_swapped else (upper, lower)


@kernel
def _count_events(heads: np.ndarray, masks: np.ndarray) -> int:
    count = 0
    for i in range(len(heads)):
        count += count_set_bits(masks[i] * (heads[i] >> 28 <= _ON))
    return count


@kernel
def _decode_words(
    heads: np.ndarray,
    masks: np.ndarray,
    high: int,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    triggers_ns: np.ndarray,
) -> tuple[int, int, int]:
    count = trigger_count = 0
    for i in range(len(heads)):
        head, mask = np.int64(heads[i]), np.int64(masks[i])
        word_type, now_ns = head >> 28, high * _HIGH_NS + (head >> 22 & 0x3F) * 1000
        if word_type == TIME_HIGH:
            value = int(head % _HIGHS_PER_WRAP)
            has_wrapped = high % _HIGHS_PER_WRAP - value > _HIGHS_PER_WRAP // 2
            high = (high // _HIGHS_PER_WRAP + has_wrapped) * _HIGHS_PER_WRAP * (high >= 0) + value
        elif high == _NO_TIME:
            continue
        elif word_type <= _ON:
            while mask:
                t[count], y[count], p[count] = now_ns, head & 0x7FF, 2 * word_type - 1
                x[count] = (head >> 11 & 0x7FF) + find_lowest_set_bit(mask)  # type: ignore[arg-type]
                count += 1
                mask &= mask - 1
        elif word_type == TRIGGER and head & 1:
            triggers_ns[trigger_count] = now_ns
            trigger_count += 1
    return count, trigger_count, high
