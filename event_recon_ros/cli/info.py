"""Print a recording's size, duration, event rate and stream counts."""

import argparse
import json

from event_recon_ros.cli.flags import add_recording, open_recording_from_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.cli.progress import ProgressBar
    from event_recon_ros.formats.summary import summarize_recording

    recording = open_recording_from_arguments(arguments)
    with ProgressBar(recording) as progress:
        summary = summarize_recording(recording, progress.advance_to)
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    for name, value in summary.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key} {item}" for key, item in value.items())
        print(f"{name:20}{'none' if value is None else value}")
