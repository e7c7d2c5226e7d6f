"""The message types that carry events, for topics and bags alike."""

from collections.abc import Callable
from functools import partial

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.event_array import decode_event_array
from event_recon_ros.formats.codecs.event_packet import PacketDecoder
from event_recon_ros.formats.codecs.serialization import EventMessage

_ARRAY_TYPES = tuple(
    f"{package}/msg/EventArray"
    for package in ("dvs_msgs", "prophesee_event_msgs", "dv_ros_msgs", "dv_ros2_msgs")
)
PACKET_TYPES = ("event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray")
EVENT_TYPES = (*_ARRAY_TYPES, *PACKET_TYPES)


def create_decoder(
    type_name: str, is_ros1: bool, counts: Counters, default_size: tuple[int, int] | None = (0, 0)
) -> Callable[[bytes], EventMessage]:
    """Return a stateful decoder for one topic. It raises `InputError` for an invalid message.

    A message whose size is 0x0 gets `default_size` (width, height), and is invalid if that is 0
    too. With None, it keeps its size of 0x0.
    """
    is_packet = type_name in PACKET_TYPES
    decode = (
        PacketDecoder(is_ros1, counts)
        if is_packet
        else partial(decode_event_array, is_ros1=is_ros1)
    )

    def decode_with_size(data: bytes) -> EventMessage:
        message = decode(data)
        if message.width or default_size is None:
            return message
        if not all(default_size):
            raise InputError("the message states a sensor size of 0x0: set width and height")
        return message._replace(width=default_size[0], height=default_size[1])

    return decode_with_size


def exclude_trigger_topics(topics: list[str]) -> list[str]:
    """Drop `*/trigger`, on which older drivers publish triggers in an event message type."""
    return [topic for topic in topics if not topic.endswith("/trigger")] or topics
