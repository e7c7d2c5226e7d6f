"""Buffers and bit operations that the event decoders share."""

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel

MAX_MESSAGE_EVENTS = 50_000_000
# Outside every sensor, so that an event with an unknown position is dropped and counted.
INVALID_COORDINATE = 0xFFFF


def to_words(data: np.ndarray, dtype: str) -> np.ndarray:
    """Return an aligned, writable copy in native byte order, as the kernels require."""
    word_dtype = np.dtype(dtype)
    if len(data) % word_dtype.itemsize:
        raise InputError(
            f"{len(data):,} bytes are not a whole number of {word_dtype.itemsize}-byte words"
        )
    return data.view(word_dtype).astype(word_dtype.newbyteorder("="))


def allocate_events(count: int) -> Events:
    """Allocate `count` + 1 events: branchless kernels write a slot before they keep it."""
    if count > MAX_MESSAGE_EVENTS:
        raise InputError(f"{count:,} events at once are over the limit of {MAX_MESSAGE_EVENTS:,}")
    return Events.empty(count + 1)


@kernel
def count_set_bits(bits: int) -> int:
    """Return the population count of a value of up to 32 bits."""
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@kernel
def find_lowest_set_bit(bits: int) -> int:
    """Return the index of the least significant set bit."""
    return count_set_bits((bits & -bits) - 1)
