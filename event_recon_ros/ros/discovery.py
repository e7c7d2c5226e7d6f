"""Finds topics and their message types on the ROS graph."""

from collections.abc import Collection
from importlib import import_module
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.event_messages import EVENT_TYPES, exclude_trigger_topics
from event_recon_ros.formats.topics import get_stereo_side

DEFAULT_TOPIC = "events"
# Before DDS discovery has run this long, the first of two topics could be taken for the only one.
DISCOVERY_DELAY_S = 1.0


def find_event_topic(node: Node, requested: str, side: str = "") -> tuple[str, str, type]:
    """Return the topic, its type name and its class. An `InputError` describes what is missing.

    With `side` ("left" or "right"), only a topic that names this side is selected automatically.
    """
    candidates = _find_published_topics(node, EVENT_TYPES)
    topic = node.resolve_topic_name(requested or DEFAULT_TOPIC)
    is_explicit = bool(requested) or is_remapped(node, DEFAULT_TOPIC)
    camera_topics = [
        name
        for name in exclude_trigger_topics(list(candidates))
        if side in ("", get_stereo_side(name))
    ]
    if topic not in candidates and not is_explicit and len(camera_topics) == 1:
        (topic,) = camera_topics
    if topic not in candidates:
        listing = ", ".join(sorted(candidates)) or "none"
        if is_explicit:
            raise InputError(f"waiting for events on {topic}; the event topics are: {listing}")
        if candidates and side:
            option_name = "right_topic" if side == "right" else "topic"
            raise InputError(f"set {option_name} to the {side} camera's topic, one of {listing}")
        if candidates:
            raise InputError(f"there are several event topics; set topic to one of {listing}")
        raise InputError("waiting for an event topic; there is none yet")
    return topic, candidates[topic], _import_message_class(topic, candidates[topic])


def find_topics(node: Node, message_type: type) -> list[str]:
    """Return the topics of `message_type` that other nodes publish."""
    type_name = f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"
    own_prefix = f"{node.get_fully_qualified_name()}/"
    topics = _find_published_topics(node, [type_name])
    return sorted(topic for topic in topics if not topic.startswith(own_prefix))


def describe_topics(node: Node, message_type: type, expected_topics: Collection[str]) -> str:
    """Name the expected topics of `message_type`, and those that are published."""
    expected = " or ".join(expected_topics) or "no topic"
    published = ", ".join(find_topics(node, message_type)) or "none"
    return f"{message_type.__name__} on {expected} (published: {published})"


def find_stamped_type(node: Node, topic: str) -> type:
    """Return the message class of `topic`, whose first field must be a header."""
    topic = node.resolve_topic_name(topic)
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        raise InputError(f"waiting for a publisher on {topic}")
    message_class = _import_message_class(topic, publishers[0].topic_type)
    if next(iter(message_class.get_fields_and_field_types().values()), "") != "std_msgs/Header":
        raise InputError(f"{topic} has the type {publishers[0].topic_type}, which has no header")
    return message_class


def check_topic_name(name: str) -> None:
    try:
        if name:
            validate_topic_name(name)
    except InvalidTopicNameException as error:
        raise InputError(f"'{name}' is not a topic name: {str(error).splitlines()[0]}") from error


def is_remapped(node: Node, topic: str) -> bool:
    return bool(node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True))


def _find_published_topics(node: Node, type_names: Collection[str]) -> dict[str, str]:
    return {
        topic: type_name
        for topic, topic_type_names in node.get_topic_names_and_types()
        for type_name in topic_type_names
        if type_name in type_names and node.count_publishers(topic)
    }


def _import_message_class(topic: str, type_name: str) -> Any:
    package, _, name = type_name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except ImportError as error:
        raise InputError(
            f"{topic} needs the message package {package}: install it, source it and restart"
        ) from error
