"""Write a ROS 2 bag of simulated events, from a 3D scene or from a video."""

import argparse
from pathlib import Path

from event_recon_ros.cli.flags import add_bag_flag, add_flags
from event_recon_ros.cli.output import convert_recording
from event_recon_ros.simulation.options import Simulation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video",
        type=Path,
        nargs="?",
        help="a video or a directory of images, to use at its own size instead of a scene",
    )
    add_bag_flag(parser)
    add_flags(parser, Simulation)


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.simulation.recording import SimulatedRecording
    from event_recon_ros.simulation.video import VideoRecording

    options = Simulation.from_mapping(vars(arguments))
    video = arguments.video
    convert_recording(
        VideoRecording(video, options) if video else SimulatedRecording(options), arguments.out
    )
