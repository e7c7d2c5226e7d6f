"""Starts /left/event_recon and /right/event_recon, with `camera:=stereo`.

The left node publishes stereo depth. It takes the arguments of reconstruct.launch.py too.
"""

import sys
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.substitutions import LaunchConfiguration

from event_recon_ros.ros.launch_arguments import check_argument_names
from launch import LaunchDescription


def generate_launch_description():
    arguments = {
        "camera": "stereo",
        "namespace": "left",
        "topic": LaunchConfiguration("left_topic"),
    }
    launch_file = str(Path(__file__).with_name("reconstruct.launch.py"))
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "left_topic",
                default_value="",
                description="The left camera's event topic. Empty picks it by name.",
            ),
            OpaqueFunction(
                function=lambda _: check_argument_names(__file__, sys.argv, ["left_topic"])
            ),
            GroupAction(
                [IncludeLaunchDescription(launch_file, launch_arguments=arguments.items())]
            ),
        ]
    )
