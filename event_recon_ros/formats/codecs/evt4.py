"""Prophesee's EVT4: EVT2's fields under other type codes, and vectors of 32 columns."""

import numpy as np

from event_recon_ros.formats.codecs.evt2 import TIME_HIGH, TRIGGER, Evt2Decoder
from event_recon_ros.kernels import kernel

_TRIGGER, _VECTOR_OFF, _VECTOR_ON, _TIME_HIGH = 0x9, 0xC, 0xD, 0xE
_IGNORED = 0xF
_EVT2_TYPES = np.full(16, _IGNORED, np.uint32)
_EVT2_TYPES[_TRIGGER : _TIME_HIGH + 1] = TRIGGER, 0, 1, 0, 1, TIME_HIGH


class Evt4Decoder(Evt2Decoder):
    """Translates each word to an EVT2 word and a column mask. A vector may span two calls."""

    def __init__(self) -> None:
        super().__init__()
        self._pending_vector = 0

    def _split_words(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heads, masks = np.empty_like(words), np.empty_like(words)
        count, self._pending_vector = _translate(words, self._pending_vector, heads, masks)
        return heads[:count], masks[:count]


@kernel
def _translate(
    words: np.ndarray, pending_vector: int, heads: np.ndarray, masks: np.ndarray
) -> tuple[int, int]:
    count = 0
    for word in words:
        if not pending_vector and _VECTOR_OFF <= word >> 28 <= _VECTOR_ON:
            pending_vector = np.int64(word)  # type: ignore[assignment]
            continue
        head = pending_vector if pending_vector else np.int64(word)
        heads[count] = _EVT2_TYPES[head >> 28] << 28 | head & 0xFFFFFFF
        masks[count] = word if pending_vector else 1
        count, pending_vector = count + 1, 0
    return count, pending_vector
