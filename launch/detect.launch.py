"""Starts the node, and yolo_ros or yolact_ros on its images.

Arguments of reconstruct.launch.py go to the node, and the detector's own go to the detector.
"""

import shutil
import sys
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch_ros.actions import Node

from event_recon_ros.errors import InputError
from event_recon_ros.ros.detectors import (
    DETECTORS,
    YOLACT_ARGUMENTS,
    build_yolact_parameters,
    build_yolo_arguments,
    read_yolo_argument_names,
)
from event_recon_ros.ros.launch_arguments import (
    check_argument_names,
    check_prerequisites,
    find_package,
    parse_flag,
)
from launch import LaunchDescription

_ARGUMENTS = {
    "detector": ("yolo", "The detector's package."),
    "detector_model": ("", "The detector's weights. Empty selects YOLO's default."),
    "detector_device": ("cpu", "YOLO's device, such as cuda:0."),
    "use_3d": ("false", "Let YOLO compute 3D boxes from the depth."),
    "target_frame": ("", "The frame of YOLO's 3D boxes. Empty selects the optical frame."),
}


def generate_launch_description():
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(
                    name,
                    default_value=default,
                    description=description,
                    choices=list(DETECTORS) if name == "detector" else None,
                )
                for name, (default, description) in _ARGUMENTS.items()
            ),
            OpaqueFunction(function=_create_detector),
            IncludeLaunchDescription(str(Path(__file__).with_name("reconstruct.launch.py"))),
        ]
    )


def _create_detector(context):
    arguments = context.launch_configurations
    package, install_hint = DETECTORS[arguments["detector"]]
    share_directory = find_package(package, install_hint)
    check_prerequisites(arguments)
    if arguments["detector"] == "yolo":
        return [_include_yolo(arguments, share_directory / "launch" / "yolo.launch.py")]
    check_argument_names(__file__, sys.argv, [*_ARGUMENTS, *YOLACT_ARGUMENTS])
    parameters = [build_yolact_parameters(arguments)]
    return [
        Node(package=package, executable="yolact_ros2_node", parameters=parameters, output="screen")
    ]


def _include_yolo(arguments, launch_file):
    yolo_names = read_yolo_argument_names(launch_file)
    check_argument_names(__file__, sys.argv, [*_ARGUMENTS, *yolo_names])
    if '"uv"' in launch_file.read_text() and not shutil.which("uv"):
        raise InputError(f"{launch_file} runs `uv sync`, and uv is not on PATH: pip install uv")
    yolo_arguments = build_yolo_arguments(arguments, yolo_names)
    if parse_flag(arguments, "use_3d") and not arguments["target_frame"]:
        arguments["frame_alias"] = yolo_arguments["target_frame"]
    yolo = IncludeLaunchDescription(str(launch_file), launch_arguments=yolo_arguments.items())
    # Both projects have arguments named model, device and namespace, so ours are not forwarded.
    return GroupAction([yolo], forwarding=False)
