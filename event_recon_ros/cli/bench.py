"""Time the library against FireNet, each stage, each command, the readers or the node."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from event_recon_ros.cli.flags import add_flags
from event_recon_ros.errors import InputError
from event_recon_ros.settings import Settings

_PARTS = ("library", "stages", "commands", "realtime", "readers", "node", "replay", "messages")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=_PARTS,
        default=["library", "stages"],
        help="the last three need ROS 2 and the message packages (default: library stages)",
    )
    parser.add_argument(
        "--sizes",
        type=_parse_size,
        nargs="+",
        default=[(346, 260)],
        metavar="WxH",
        help="(default: 346x260)",
    )
    parser.add_argument(
        "--streams",
        nargs="+",
        default=["busy"],
        help="busy, quiet, events per second, or a recording (default: busy)",
    )
    parser.add_argument(
        "--frames",
        type=_parse_frame_count,
        default=100,
        help="steps of 33 ms in a stream (default: 100)",
    )
    parser.add_argument(
        "--encoding", choices=("array", "evt3"), default="array", help="the node's input encoding"
    )
    add_flags(
        parser,
        Settings,
        only=("model", "threads", "device", "backend", "shift_ms", "outputs", "downscale"),
        outputs=("image", "flow", "depth"),
    )


def execute(arguments: argparse.Namespace) -> None:
    import cv2

    from event_recon_ros.export.tables import format_markdown_table

    settings = Settings.from_mapping(vars(arguments))
    cv2.setNumThreads(settings.threads or 1)
    for title, table in _run_benchmarks(arguments, settings):
        print(format_markdown_table(table, title, 2), end="\n\n", flush=True)


def _run_benchmarks(arguments: argparse.Namespace, settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield each table with its title. `readers` writes its own files, so it runs only once."""
    stream_parts = [part for part in arguments.parts if part != "readers"]
    for name, stream in _create_streams(arguments) if stream_parts else ():
        for part in stream_parts:
            title = f"{part}, {stream[0].width}x{stream[0].height}, {name}"
            yield title, _time_part(part, stream, settings, arguments.encoding)
    if "readers" in arguments.parts:
        from event_recon_ros.benchmark.readers import time_readers

        yield "readers", time_readers()


def _create_streams(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    from event_recon_ros.benchmark import streams
    from event_recon_ros.formats.readers.registry import open_recording

    for name in arguments.streams:
        if name in streams.EVENTS_PER_PIXEL:
            yield from (
                (name, streams.create_scene_stream(size[0], size[1], name, arguments.frames))
                for size in arguments.sizes
            )
        elif re.fullmatch(r"[1-9]\d{3,7}|[1-9](\.\d+)?e[3-7]", name):
            yield from (
                (name, streams.simulate_stream(size[0], size[1], float(name), arguments.frames))
                for size in arguments.sizes
            )
        else:
            yield name, streams.read_recorded_stream(open_recording(name), arguments.frames)


def _time_part(
    part: str, stream: Any, settings: Settings, encoding: str
) -> dict[str, dict[str, float]]:
    from event_recon_ros.benchmark import commands, library, realtime, stages

    if part == "commands":
        return commands.time_commands(stream)
    if part == "realtime":
        return realtime.time_realtime_commands(stream, settings.model)
    if part in ("library", "stages"):
        if settings.downscale > 1:
            raise InputError(
                f"downscale={settings.downscale} does not apply to {part}: use --sizes"
            )
        time_function = library.time_library if part == "library" else stages.time_stages
        return time_function(stream, replace(settings, threads=settings.threads or 1))
    from event_recon_ros.benchmark.ros import node_timing

    if part == "messages":
        return node_timing.time_messages(stream)
    return (
        node_timing.time_node(stream, settings, encoding)
        if part == "node"
        else node_timing.time_replay(stream, settings)
    )


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{1,3})x([1-9]\d{1,3})", text)
    if not match or max(int(match[1]), int(match[2])) > 2048:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 346x260, up to 2048x2048")
    return int(match[1]), int(match[2])


def _parse_frame_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 5:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 5")
    return int(text)
