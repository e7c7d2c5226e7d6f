"""Declares every option as a ROS parameter."""

import difflib
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from event_recon_ros.errors import InputError
from event_recon_ros.node_options import NODE_DEFAULTS, NODE_FIELDS, WRITABLE_PARAMETERS

_RCLPY_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
# Other nodes commonly have parameters such as base_frame_id and odom_frame_id.
_SPELL_CHECKED_NAMES = [name for name in NODE_DEFAULTS if not name.endswith("_frame")]


def declare_parameters(node: Node) -> dict[str, Any]:
    """Return the unvalidated values by name.

    `node` must declare its overrides automatically, which is the public way to list them.
    """
    for name in node.get_parameters_by_prefix(""):
        if not name.startswith(_RCLPY_PARAMETERS):
            _check_name(node, name)
            node.undeclare_parameter(name)
    values = {}
    for spec in NODE_FIELDS:
        default, choices = NODE_DEFAULTS[spec.name], spec.metadata["choices"]
        # Dynamic typing accepts `shift_ms:=10` as well as `10.0`.
        descriptor = ParameterDescriptor(
            description=spec.metadata["description"],
            additional_constraints=", ".join(choices),
            read_only=spec.name not in WRITABLE_PARAMETERS,
            dynamic_typing=True,
        )
        declared = list(default) or "" if isinstance(default, tuple) else default
        value = node.declare_parameter(spec.name, declared, descriptor).value
        values[spec.name] = default if value is None else value
    return values


def _check_name(node: Node, name: str) -> None:
    """Only likely misspellings are errors: a file for all nodes (`/**`) holds other names too."""
    if name in NODE_DEFAULTS:
        return
    if matches := difflib.get_close_matches(name, _SPELL_CHECKED_NAMES, 1, cutoff=0.75):
        raise InputError(f"unknown parameter {name}: did you mean {matches[0]}?")
    node.get_logger().warning(f"ignoring the unknown parameter {name}")
