"""Reads the header stamps of a topic of any type."""

from collections.abc import Callable

from rclpy.node import Node

from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.serialization import MessageReader
from event_recon_ros.live.health import RejectedMessageLogger
from event_recon_ros.ros.discovery import find_stamped_type
from event_recon_ros.ros.subscriptions import MatchedSubscription

_QUEUE_DEPTH = 10


def subscribe_to_stamps(
    node: Node,
    topic: str,
    callback: Callable[[int], None],
    rejection_logger: RejectedMessageLogger,
) -> MatchedSubscription:
    """`callback` takes each stamp in ns. Raises `InputError` until `topic` has a publisher."""

    def on_message(data: bytes) -> None:
        try:
            stamp_ns, _ = MessageReader(data, is_ros1=False).read_header()
        except InputError as error:
            rejection_logger.add(f"a message on {topic}", error)
        else:
            callback(stamp_ns)

    message_type = find_stamped_type(node, topic)
    return MatchedSubscription(node, message_type, topic, on_message, _QUEUE_DEPTH, raw=True)
