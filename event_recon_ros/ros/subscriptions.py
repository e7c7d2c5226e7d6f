"""Subscriptions that follow their publishers' quality of service."""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from event_recon_ros.node_options import NodeOptions
from event_recon_ros.ros.discovery import check_topic_name, is_remapped

_OVERRIDABLE_POLICIES = ("reliability", "durability", "history", "depth")
_BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE
_SIBLING_QUEUE_DEPTH = 200


class MatchedSubscription:
    """Reliable if every publisher is, and otherwise best effort, which is compatible with all.

    Best effort alone would lose large messages that a reliable publisher could deliver. With
    `may_latch`, durability is matched too. `options` go to `Node.create_subscription`.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        depth: int,
        may_latch: bool = True,
        **options: Any,
    ) -> None:
        self.topic = node.resolve_topic_name(topic)
        self._node, self._depth, self._callback, self._may_latch = node, depth, callback, may_latch
        # A policy that is declared as a parameter is fixed, so declare only the overridden ones.
        overridden = [
            QoSPolicyKind[policy.upper()]
            for policy in _OVERRIDABLE_POLICIES
            if node.has_parameter(f"qos_overrides.{self.topic}.subscription.{policy}")
        ]
        options["qos_overriding_options"] = QoSOverridingOptions(overridden)
        self._create = partial(node.create_subscription, message_type, topic, callback, **options)
        self._subscribe(self._find_matching_policies() or _BEST_EFFORT)

    def refresh(self) -> None:
        """Subscribe again if the publishers' QoS has changed."""
        policies = self._find_matching_policies()
        if policies and policies != self._policies:
            self.close()
            self._subscribe(policies)

    def take_pending_message(self) -> Any:
        """Return the next queued message or None, much faster than an executor iteration."""
        # rclpy has no public equivalent of rclcpp's Subscription::take.
        subscription = self._subscription
        with subscription.handle:
            taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        return taken and taken[0]

    def process_pending_messages(self) -> None:
        """Call the callback for the queued messages, while the executor is blocked."""
        for _ in range(self._depth):
            if (message := self.take_pending_message()) is None:
                return
            self._callback(message)

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _subscribe(self, policies: tuple[ReliabilityPolicy, DurabilityPolicy]) -> None:
        self._policies = reliability, durability = policies
        self._subscription = self._create(
            qos_profile=QoSProfile(
                depth=self._depth, reliability=reliability, durability=durability
            )
        )

    def _find_matching_policies(self) -> tuple[ReliabilityPolicy, DurabilityPolicy] | None:
        offers = [info.qos_profile for info in self._node.get_publishers_info_by_topic(self.topic)]
        if not offers:
            return None
        if any(offer.reliability != ReliabilityPolicy.RELIABLE for offer in offers):
            return _BEST_EFFORT
        latched = DurabilityPolicy.TRANSIENT_LOCAL
        is_latched = self._may_latch and all(offer.durability == latched for offer in offers)
        return ReliabilityPolicy.RELIABLE, latched if is_latched else DurabilityPolicy.VOLATILE


class SiblingSubscriptions:
    """Subscribes to the topic that the option `option_name` names. Empty names none.

    A default name that is not remapped is used both in the node's namespace and in the event
    topic's, where drivers publish. `callback` takes the topic and the message.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        options: NodeOptions,
        option_name: str,
        callback: Callable[[str, Any], None],
    ) -> None:
        self._node, self._message_type, self._callback = node, message_type, callback
        self._subscriptions: dict[str, MatchedSubscription] = {}
        self._name = name = getattr(options, option_name)
        check_topic_name(name)
        is_default = name == getattr(NodeOptions, option_name)
        self.is_explicit = bool(name) and (not is_default or is_remapped(node, name))
        if name:
            self.subscribe(name)

    def __iter__(self) -> Iterator[MatchedSubscription]:
        return iter(self._subscriptions.values())

    @property
    def topics(self) -> list[str]:
        return list(self._subscriptions)

    def subscribe(self, name: str) -> None:
        if (topic := self._node.resolve_topic_name(name)) not in self._subscriptions:
            callback = partial(self._callback, topic)
            self._subscriptions[topic] = MatchedSubscription(
                self._node, self._message_type, name, callback, _SIBLING_QUEUE_DEPTH
            )

    def unsubscribe(self, topic: str) -> None:
        if subscription := self._subscriptions.pop(topic, None):
            subscription.close()

    def subscribe_beside(self, event_topic: str) -> None:
        if self._name and not self.is_explicit:
            self.subscribe(posixpath.join(posixpath.dirname(event_topic), self._name))

    def close(self) -> None:
        for subscription in self:
            subscription.close()
