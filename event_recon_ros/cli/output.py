"""Writes results or a bag with a progress bar, for the commands that share this."""

from __future__ import annotations

import argparse
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from event_recon_ros.settings import Settings

if TYPE_CHECKING:
    from event_recon_ros.formats.recording import Recording


def write_results(
    recording: Recording,
    arguments: argparse.Namespace,
    at: str | None = None,
    lead_in_s: float = 0,
    output_format: str = "files",
) -> None:
    """Reconstruct into `arguments.out`, periodically or `at` the "frames" or "triggers"."""
    from event_recon_ros.cli.progress import ProgressBar
    from event_recon_ros.counters import Counters
    from event_recon_ros.export.result_writer import ResultWriter
    from event_recon_ros.playback import read_frame_times, reconstruct, reconstruct_interval

    settings, counts, path = Settings.from_mapping(vars(arguments)), Counters(), arguments.out
    times_ns = read_frame_times(recording, at) if at else None
    if lead_in_s:
        results = reconstruct_interval(recording, settings, lead_in_s, times_ns, counts)
    else:
        results = reconstruct(recording, settings, times_ns, counts)
    if output_format == "mcap":
        from event_recon_ros.export.result_bag import write_result_bag

        with ProgressBar(recording) as progress:
            write_result_bag(path, results, recording, settings, progress.advance_to)
    else:
        writer = ResultWriter(path, settings.outputs, not arguments.no_video, arguments.overwrite)
        right_writer = None
        if recording.right:
            right_writer = ResultWriter(path / "right", ["image"], False, arguments.overwrite)
        with closing(writer), ProgressBar(recording) as progress:
            for result in results:
                writer.write(result)
                if right_writer and result.right:
                    right_writer.write(result.right)
                progress.advance_to(result.t)
        path = writer.video_path or path
    print(f"{counts}. See {path}")


def convert_recording(recording: Recording, path: Path) -> None:
    """Write `recording` as a new ROS 2 bag at `path`."""
    from event_recon_ros.cli.progress import ProgressBar
    from event_recon_ros.formats.bag_writer import write_bag

    with ProgressBar(recording) as progress:
        write_bag(recording, path, progress.advance_to)
    print(f"{recording.counts}. See {path}")
