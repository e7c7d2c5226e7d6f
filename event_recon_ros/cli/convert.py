"""Write any recording as a ROS 2 bag."""

import argparse

from event_recon_ros.cli.flags import add_bag_flag, add_recording, open_recording_from_arguments
from event_recon_ros.cli.output import convert_recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    add_bag_flag(parser)


def execute(arguments: argparse.Namespace) -> None:
    convert_recording(open_recording_from_arguments(arguments), arguments.out)
