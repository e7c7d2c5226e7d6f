"""Calibrate the camera from a recording of a checkerboard or an AprilGrid."""

import argparse
from pathlib import Path

from event_recon_ros.cli.flags import add_flags, add_recording, open_recording_from_arguments
from event_recon_ros.settings import Settings

# The other settings change the geometry or the format of the image, or do not affect it.
_SETTINGS = ("model", "shift_ms", "hot_pixels", "background_ms", "device", "backend", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument(
        "--board",
        required=True,
        metavar="KIND:COLUMNSxROWS",
        help="checkerboard:8x5 counts inner corners, and aprilgrid:4x3 counts tag36h11 tags",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("calibration.yaml"),
        help="the ROS calibration file (default: calibration.yaml)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    # `joint` warps its image along an estimated flow, which can displace corners.
    add_flags(parser, Settings, _SETTINGS, model="compact")


def execute(arguments: argparse.Namespace) -> None:
    from event_recon_ros.cli.progress import ProgressBar
    from event_recon_ros.intrinsics import report
    from event_recon_ros.intrinsics.board import parse_board
    from event_recon_ros.intrinsics.calibrator import calibrate_results
    from event_recon_ros.playback import reconstruct

    board, path = parse_board(arguments.board), arguments.out
    settings = Settings(**{name: getattr(arguments, name) for name in _SETTINGS})
    report.check_output_path(path, arguments.overwrite)
    recording = open_recording_from_arguments(arguments)
    with ProgressBar(recording) as progress:
        fit = calibrate_results(reconstruct(recording, settings), board, progress.advance_to)
    report.write_report(fit, path, arguments.overwrite)
    print(f"{report.describe_fit(fit)}\nSee {path} and {report.get_coverage_path(path)}")
