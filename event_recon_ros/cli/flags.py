"""Command-line flags generated from option groups."""

import argparse
import re
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from event_recon_ros.errors import InputError
from event_recon_ros.options import Options, describe_option
from event_recon_ros.recording_options import RecordingOptions


def add_flags(
    parser: argparse.ArgumentParser,
    group: type[Options],
    only: Collection[str] = (),
    **defaults: Any,
) -> None:
    """Add a flag for each field of `group`, or for those in `only`. `defaults` override its own."""
    section = parser.add_argument_group(re.sub(r"(?<=.)(?=[A-Z])", " ", group.__name__).lower())
    for spec in fields(group):
        if only and spec.name not in only:
            continue
        default = defaults.get(spec.name, spec.default)
        choices = spec.metadata["choices"]
        section.add_argument(
            "--" + spec.name.replace("_", "-"),
            default=default,
            metavar="{" + ",".join(choices) + "}" if choices else None,
            help=describe_option(spec, default),
            nargs="?" if isinstance(default, bool) else None,
            const=True if isinstance(default, bool) else None,
        )


def add_recording(parser: argparse.ArgumentParser) -> None:
    """Add the recording's path and its `RecordingOptions` flags."""
    parser.add_argument("recording", help="a file or directory of events")
    add_flags(parser, RecordingOptions)


def open_recording_from_arguments(arguments: argparse.Namespace, allow_stereo: bool = False) -> Any:
    """Open the recording that the arguments of `add_recording` describe."""
    from event_recon_ros.formats.readers.registry import open_recording

    if arguments.camera == "stereo" and not allow_stereo:
        raise InputError("this command reads one camera: --camera must be left or right")
    options = {spec.name: getattr(arguments, spec.name) for spec in fields(RecordingOptions)}
    return open_recording(arguments.recording, **options)


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `write_results` reads."""
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    parser.add_argument("--no-video", action="store_true", help="write no video.mp4")


def add_bag_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--out` for a command that writes a bag."""
    parser.add_argument(
        "--out", type=Path, required=True, help="the bag's directory, which must not exist"
    )
