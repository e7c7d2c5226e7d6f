"""Starts the node, and optionally rviz. Every parameter of the node is also an argument here."""

import sys
from functools import partial
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from event_recon_ros.node_options import NODE_DEFAULTS, NODE_FIELDS
from event_recon_ros.options import describe_option
from event_recon_ros.ros.dds_profile import get_profile_environment
from event_recon_ros.ros.launch_arguments import (
    LAUNCH_ARGUMENTS,
    PACKAGE,
    check_argument_names,
    check_prerequisites,
    parse_flag,
    write_params_files,
)
from event_recon_ros.settings import DEFAULT_FRAME_ID
from launch import LaunchDescription


def generate_launch_description():
    # An empty argument is not passed to the node, so that it cannot hide a value in params_file.
    arguments = {
        spec.name: ("", describe_option(spec, NODE_DEFAULTS[spec.name])) for spec in NODE_FIELDS
    }
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in (arguments | LAUNCH_ARGUMENTS).items()
            ),
            OpaqueFunction(function=_create_nodes),
        ]
    )


def _create_nodes(context):
    arguments = dict(context.launch_configurations)
    check_argument_names(__file__, sys.argv)
    check_prerequisites(arguments)
    config_directory = Path(get_package_share_directory(PACKAGE), "config")
    create_node = partial(
        Node,
        namespace=arguments["namespace"] or None,
        output="screen",
        additional_env=get_profile_environment(context.environment, config_directory),
    )
    viewers = []
    if parse_flag(arguments, "rviz"):
        fixed_frame = arguments["frame_id"] or arguments["frame_alias"] or DEFAULT_FRAME_ID
        arguments["frame_alias"] = arguments["frame_alias"] or fixed_frame
        rviz_arguments = ["-d", str(config_directory / "reconstruct.rviz"), "-f", fixed_frame]
        viewers.append(create_node(package="rviz2", executable="rviz2", arguments=rviz_arguments))
    node = create_node(
        package=PACKAGE,
        executable="reconstruct",
        parameters=write_params_files(arguments),
        on_exit=_handle_node_exit,
    )
    return [node, *viewers]


def _handle_node_exit(event, context):
    if context.is_shutdown:
        return None
    if event.returncode:
        # Only an exception gives `ros2 launch` itself a non-zero exit status.
        raise RuntimeError(f"event_recon exited with status {event.returncode}; see its last line")
    return Shutdown(reason="event_recon has finished")
