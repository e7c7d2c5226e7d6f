"""The configuration of the two nodes that `camera:=stereo` runs in one process."""

import posixpath
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter

from event_recon_ros.errors import InputError
from event_recon_ros.node_options import NodeOptions


def build_left_options(left_node: Node, options: NodeOptions) -> NodeOptions:
    """Return `options` with the defaults of a pair's left camera."""
    if options.demo:
        raise InputError("camera:=stereo needs a bag or two live cameras: the demo has one camera")
    return replace(
        options,
        sync=options.sync or "clock",
        frame_id=options.frame_id or "left_optical_frame",
        stereo_partner=posixpath.join(_get_right_namespace(left_node), left_node.get_name()),
    )


def build_right_arguments(left_node: Node, left_options: NodeOptions) -> dict[str, Any]:
    """Return the right node's constructor arguments. It inherits the left node's parameters."""
    left_info_topic = left_node.resolve_topic_name("~/camera_info")
    overrides = {
        "sync": left_options.sync,
        "frame_id": left_options.right_frame_id,
        "stereo_left_frame": left_options.frame_id,
        # In lockstep, the right node must not run ahead of the left node's image queue.
        "lockstep_topic": left_info_topic if left_options.is_lockstep else "",
        **dict.fromkeys(("publish_clock", "publish_tf"), False),
        # These describe the left camera.
        **dict.fromkeys(("stereo_partner", "frame_alias", "camera_mount"), ""),
        **{name: getattr(NodeOptions, name) for name in ("camera_info_topic", "pose_topic")},
    }
    parameters: dict[str, Any] = left_node.get_parameters_by_prefix("")
    parameters |= {name: Parameter(name, value=value) for name, value in overrides.items()}
    # Remappings name the left camera's topics, so only that of the transforms is inherited.
    rules = (
        f"__node:={left_node.get_name()}",
        f"/tf_static:={left_node.resolve_topic_name('/tf_static')}",
    )
    return {
        "namespace": _get_right_namespace(left_node),
        "parameter_overrides": list(parameters.values()),
        "use_global_arguments": False,
        "cli_args": ["--ros-args", *(word for rule in rules for word in ("-r", rule))],
        # The left node forwards its transitions and parameter changes.
        "enable_communication_interface": False,
        "start_parameter_services": False,
    }


def _get_right_namespace(left_node: Node) -> str:
    return posixpath.join(left_node.get_namespace().removesuffix("/left") or "/", "right")
