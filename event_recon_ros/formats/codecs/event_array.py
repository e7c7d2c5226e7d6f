"""`EventArray` messages, decoded and encoded as arrays, without an object per event."""

import struct

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events, to_polarities
from event_recon_ros.formats.codecs.serialization import (
    EventMessage,
    MessageReader,
    write_header_and_size,
)
from event_recon_ros.time_units import NS_PER_S

_FIELDS = {
    "names": ["x", "y", "sec", "nanosec", "on"],
    "formats": ["<u2", "<u2", "<i4", "<u4", "u1"],
}
_ROS1_EVENT = np.dtype(_FIELDS)  # type: ignore[call-overload]
# In CDR, an event's x and y follow the previous polarity as closely as alignment allows. Seen from
# two bytes before the array, every event but the first then has this layout.
_CDR_EVENT = np.dtype({**_FIELDS, "offsets": [0, 2, 6, 10, 14], "itemsize": 15})  # type: ignore[call-overload]
_CDR_STRIDE = 16
_CDR_OVERLAP_BYTES = 2


def decode_event_array(data: bytes, is_ros1: bool = False) -> EventMessage:
    """Decode a serialized ROS 1 or CDR message."""
    reader = MessageReader(data, is_ros1)
    header = reader.read_header_and_size()
    count = reader.read_integer("I")
    if count == 0:
        return EventMessage(*header, Events.empty())
    if is_ros1:
        records = reader.read_bytes(count * _ROS1_EVENT.itemsize).view(_ROS1_EVENT)
    else:
        payload = reader.read_bytes(count * _CDR_STRIDE - 3, overlap_bytes=_CDR_OVERLAP_BYTES)
        records = np.ndarray(count, _CDR_EVENT, payload, strides=_CDR_STRIDE)
    x, y, on = records["x"].copy(), records["y"].copy(), records["on"].copy()
    if not is_ros1:
        x[0], y[0] = struct.unpack_from("<HH", payload.data, _CDR_OVERLAP_BYTES)
    if on.max() > 1:
        raise InputError(f"a polarity must be 0 or 1, not {on.max()}")
    t = np.multiply(records["sec"], NS_PER_S, dtype=np.int64)
    t += records["nanosec"]
    return EventMessage(*header, Events(t, x, y, to_polarities(on)))


def encode_event_array(message: EventMessage) -> bytes:
    """Serialize `message` as CDR, for a ROS 2 publisher or bag."""
    events = message.events
    head = write_header_and_size(message) + struct.pack("<I", len(events))
    if not len(events):
        return head
    payload = bytearray(len(events) * _CDR_STRIDE - 1)
    records = np.ndarray(len(events), _CDR_EVENT, payload, strides=_CDR_STRIDE)
    records["x"], records["y"], records["on"] = events.x, events.y, events.p > 0
    records["sec"], records["nanosec"] = np.divmod(events.t, NS_PER_S)
    struct.pack_into("<HH", payload, _CDR_OVERLAP_BYTES, events.x[0], events.y[0])
    return head + memoryview(payload)[_CDR_OVERLAP_BYTES:]
