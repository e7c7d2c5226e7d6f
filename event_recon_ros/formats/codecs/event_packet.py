"""`EventPacket` messages, as Prophesee's and iniVation's ROS 2 drivers send them."""

import struct

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.bits import to_words
from event_recon_ros.formats.codecs.evt3 import Evt3Decoder, encode_evt3
from event_recon_ros.formats.codecs.libcaer import decode_libcaer, decode_libcaer_cmp, decode_mono
from event_recon_ros.formats.codecs.serialization import (
    EventMessage,
    MessageReader,
    write_header_and_size,
)

_STATELESS_DECODERS = {
    "libcaer": ("u8", decode_libcaer),
    "libcaer_cmp": ("u2", decode_libcaer_cmp),
    "mono": ("u8", decode_mono),
}
_MAX_TIME_BASE_NS = 2**62


class PacketDecoder:
    """Decodes one topic's messages in order, and counts sequence gaps in `counts`."""

    def __init__(self, is_ros1: bool, counts: Counters) -> None:
        self._is_ros1, self._counts = is_ros1, counts
        self._evt3 = Evt3Decoder()
        # Compiling on the first message would overflow the subscription's queue.
        self._evt3.decode(np.empty(0, np.uint16))
        decode_libcaer_cmp(np.empty(0, np.uint16))
        self._received_sequence: int | None = None
        self._decoded_sequence: int | None = None
        self._decoded_stamp_ns = 0

    def __call__(self, data: bytes) -> EventMessage:
        reader = MessageReader(data, self._is_ros1)
        header = reader.read_header_and_size()
        sequence, time_base_ns, encoding = (
            reader.read_integer("Q"),
            reader.read_integer("Q"),
            reader.read_string(),
        )
        byte_order = ">" if reader.read_integer("B") else "<"
        payload = reader.read_bytes(reader.read_integer("I"))
        if self._received_sequence is not None:
            self._counts.lost_messages += max(0, sequence - self._received_sequence - 1)
        self._received_sequence = sequence
        if encoding == "evt3":
            words = to_words(payload, "<u2")
            self._handle_sequence_gap(sequence, header[0])
            return EventMessage(*header, *self._evt3.decode(words))
        if time_base_ns > _MAX_TIME_BASE_NS:
            raise InputError(f"a time base of {time_base_ns} ns is out of range")
        if encoding == "trigger":
            edges = decode_mono(to_words(payload, byte_order + "u8"))
            return EventMessage(
                *header, Events.empty(), (edges.t[edges.p > 0] + time_base_ns).tolist()
            )
        if encoding not in _STATELESS_DECODERS:
            raise InputError(
                f"the encoding '{encoding[:40]}' is not evt3, {', '.join(_STATELESS_DECODERS)}"
            )
        word_dtype, decode = _STATELESS_DECODERS[encoding]
        events = decode(to_words(payload, byte_order + word_dtype))
        events.t += time_base_ns
        return EventMessage(*header, events)

    def _handle_sequence_gap(self, sequence: int, stamp_ns: int) -> None:
        if (
            self._decoded_sequence is not None and sequence < self._decoded_sequence
        ):  # the driver restarted
            self._evt3 = Evt3Decoder()
        elif self._decoded_sequence is not None and sequence > self._decoded_sequence + 1:
            self._evt3.resynchronize_stream(stamp_ns - self._decoded_stamp_ns)
        self._decoded_sequence, self._decoded_stamp_ns = sequence, stamp_ns


def encode_event_packet(
    message: EventMessage,
    sequence: int,
    encoding: str = "evt3",
    payload: bytes | None = None,
    time_base_ns: int = 0,
) -> bytes:
    """Serialize as CDR. Without a `payload`, the message's events are encoded as EVT3."""
    payload = encode_evt3(message.events).tobytes() if payload is None else payload
    head, name = write_header_and_size(message), encoding.encode() + b"\0"
    head += bytes(-(len(head) - 4) % 8) + struct.pack("<QQI", sequence, time_base_ns, len(name))
    head += name + b"\0"
    return head + bytes(-len(head) % 4) + struct.pack("<I", len(payload)) + payload
