"""Reads the fields of a serialized ROS 1 or ROS 2 message."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events, check_sensor_size
from event_recon_ros.time_units import NS_PER_S

MAX_MESSAGE_BYTES = 256 << 20
_CDR_PREAMBLE_BYTES = 4


class EventMessage(NamedTuple):
    """A decoded message. `width` and `height` are 0 if the driver does not state them.

    `stamp_ns` is on the header's clock. Events and rising trigger edges are on the sensor's.
    """

    stamp_ns: int
    frame_id: str
    width: int
    height: int
    events: Events
    triggers_ns: Sequence[int] = ()


class MessageReader:
    """Reads fields in order, with CDR alignment unless `is_ros1`. Overruns raise `InputError`."""

    def __init__(self, data: bytes, is_ros1: bool) -> None:
        if len(data) > MAX_MESSAGE_BYTES:
            raise InputError(f"a message of {len(data):,} bytes is over the limit of 256 MiB")
        if not is_ros1 and data[:2] != b"\x00\x01":
            raise InputError("the message is not little-endian CDR")
        self._data, self._is_ros1 = data, is_ros1
        self._offset = 0 if is_ros1 else _CDR_PREAMBLE_BYTES

    def read_integer(self, code: str) -> int:
        """Read one integer of the `struct` format `code`."""
        size = struct.calcsize(code)
        if not self._is_ros1:
            self._offset += -(self._offset - _CDR_PREAMBLE_BYTES) % size
        return struct.unpack_from("<" + code, self._data, self._advance_offset(size))[0]

    def read_string(self) -> str:
        """Read a length-prefixed string."""
        start = self._advance_offset(self.read_integer("I"))
        return bytes(self._data[start : self._offset]).rstrip(b"\0").decode(errors="replace")

    def read_bytes(self, count: int, overlap_bytes: int = 0) -> np.ndarray:
        """Return a view of the next `count` bytes, preceded by `overlap_bytes` already read."""
        return np.frombuffer(
            self._data, np.uint8, overlap_bytes + count, self._advance_offset(count) - overlap_bytes
        )

    def read_header(self) -> tuple[int, str]:
        """Read a `std_msgs/Header`, and return its stamp (ns) and frame ID."""
        if self._is_ros1:
            self.read_integer("I")
        stamp_ns = self.read_integer("I" if self._is_ros1 else "i") * NS_PER_S + self.read_integer(
            "I"
        )
        return stamp_ns, self.read_string()

    def read_header_and_size(self) -> tuple[int, str, int, int]:
        """Return the stamp (ns), frame ID, width and height. A size of 0x0 means not stated."""
        header, height, width = self.read_header(), self.read_integer("I"), self.read_integer("I")
        if width or height:
            check_sensor_size(width, height)
        return *header, width, height

    def _advance_offset(self, count: int) -> int:
        start = self._offset
        self._offset += count
        if self._offset > len(self._data):
            raise InputError(
                f"the message is cut short: it has {len(self._data):,} bytes "
                f"and needs {self._offset:,}"
            )
        return start


def write_header_and_size(message: EventMessage) -> bytes:
    """Serialize the fields with which every event message starts, as CDR."""
    name = message.frame_id.encode() + b"\0"
    head = b"\x00\x01\x00\x00" + struct.pack("<iII", *divmod(message.stamp_ns, NS_PER_S), len(name))
    return head + name + bytes(-len(name) % 4) + struct.pack("<II", message.height, message.width)
