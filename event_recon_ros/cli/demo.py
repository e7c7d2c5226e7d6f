"""Reconstruct a simulated 3D scene, with nothing to download."""

import argparse
from pathlib import Path

from event_recon_ros.cli.flags import add_flags, add_output_flags
from event_recon_ros.cli.output import write_results
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, help="the output directory (default: a new demo_output)"
    )
    add_output_flags(parser)
    add_flags(parser, RecordingOptions, only=("start", "duration"))
    add_flags(parser, Settings, outputs=("image", "flow", "depth"))


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.simulation.recording import demo_recording

    if arguments.out is None:
        arguments.out, suffix_number = Path("demo_output"), 1
        while arguments.out.exists() and not arguments.overwrite:
            suffix_number += 1
            arguments.out = Path(f"demo_output_{suffix_number}")
    write_results(demo_recording(RecordingOptions.from_mapping(vars(arguments))), arguments)
