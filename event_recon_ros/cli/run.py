"""Reconstruct a recording into images, flow and depth, as files or as a bag."""

import argparse
from pathlib import Path

from event_recon_ros.cli.flags import (
    add_flags,
    add_output_flags,
    add_recording,
    open_recording_from_arguments,
)
from event_recon_ros.cli.output import write_results
from event_recon_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument("--out", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--format",
        choices=("files", "mcap"),
        default="files",
        help="PNG and NumPy files, or a new ROS 2 bag with the node's topics (default: files)",
    )
    times = parser.add_mutually_exclusive_group()
    for kind, description in (("frames", "own grey frames"), ("triggers", "hardware triggers")):
        times.add_argument(
            f"--at-{kind}",
            dest="at",
            action="store_const",
            const=kind,
            help=f"at the times of the recording's {description}",
        )
    parser.add_argument(
        "--lead-in",
        type=float,
        default=0,
        metavar="SECONDS",
        help="warm up the model state for this long before --start, without output",
    )
    add_output_flags(parser)
    add_flags(parser, Settings)


def execute(arguments: argparse.Namespace) -> None:
    recording = open_recording_from_arguments(arguments, allow_stereo=True)
    write_results(recording, arguments, arguments.at, arguments.lead_in, arguments.format)
