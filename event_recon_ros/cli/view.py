"""Show a recording's events, image, flow, depth and point cloud in the Rerun viewer."""

import argparse
from dataclasses import replace
from pathlib import Path

from event_recon_ros.cli.flags import add_flags, add_recording, open_recording_from_arguments
from event_recon_ros.export.output_file import check_output_file
from event_recon_ros.settings import Settings

_DEFAULT_OUTPUTS = ("stack", "image", "flow", "depth")
_OUTPUTS_WITHOUT_POSES = ("stack", "image", "flow", "relative_depth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument("--out", type=Path, help="write this .rrd file instead of opening a window")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    add_flags(parser, Settings, outputs=_DEFAULT_OUTPUTS)


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.cli.progress import ProgressBar
    from event_recon_ros.export.viewer import show_results, write_rrd
    from event_recon_ros.playback import reconstruct

    settings, path = Settings.from_mapping(vars(arguments)), arguments.out
    if path:
        check_output_file(path, (".rrd",), arguments.overwrite)
    recording = open_recording_from_arguments(arguments)
    if arguments.outputs is _DEFAULT_OUTPUTS and not (
        recording.get_optional_calibration() and next(recording.poses(), None)
    ):
        settings = replace(settings, outputs=_OUTPUTS_WITHOUT_POSES)
    results = reconstruct(recording, settings)
    with ProgressBar(recording) as progress:
        if path:
            write_rrd(path, results, settings.outputs, progress.advance_to)
        else:
            show_results(results, settings.outputs, progress.advance_to)
    if path:
        print(f"See {path}")
