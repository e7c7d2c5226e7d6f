"""Times the commands that must keep up with a recording: `view`, the bag writer and `calibrate`."""

import logging
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from event_recon_ros.benchmark.commands import measure_command, write_raw, write_raw_batches
from event_recon_ros.benchmark.streams import STEP_NS, Stream
from event_recon_ros.benchmark.timing import Table
from event_recon_ros.intrinsics.board import parse_board
from event_recon_ros.intrinsics.simulation import EXAMPLE_CAMERA, draw_board, simulate_board_events
from event_recon_ros.time_units import NS_PER_S

_BOARDS = ("checkerboard:8x5", "aprilgrid:5x4")
_BOARD_DURATION_S = 10


def time_realtime_commands(stream: Stream, model: str) -> Table:
    """Return each whole command's time, and the recording's duration divided by that time.

    `calibrate` needs a board, so it has its own recordings, of a fixed size and duration.
    """
    model_flags = ["--model", str(Path(model).resolve()) if Path(model).is_file() else model]
    duration_s = len(stream[1]) * STEP_NS / NS_PER_S
    table = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        scene = _write_scene(stream, directory)
        run = ["run", *scene, "--outputs", "image,flow,depth"]
        commands = {"run --format mcap": ([*run, "--format", "mcap", "--out", "bag"], duration_s)}
        if find_spec("rerun"):
            commands["view --out"] = ["view", *scene, "--out", "view.rrd"], duration_s
        else:
            logging.getLogger(__name__).warning("omitting view: it needs pip install '.[view]'")
        for index, board in enumerate(_BOARDS):
            image = draw_board(parse_board(board))
            batches = simulate_board_events(image, EXAMPLE_CAMERA, _BOARD_DURATION_S, seed=0)
            write_raw_batches(batches, EXAMPLE_CAMERA, directory / f"{index}.raw")
            arguments = ["calibrate", f"{index}.raw", "--board", board, "--overwrite"]
            commands[f"calibrate {board}"] = arguments, _BOARD_DURATION_S
        # A first run fills Numba's cache.
        measure_command([*run, *model_flags, "--duration", "0.5", "--out", "warm_up"], directory)
        for label, (arguments, events_s) in commands.items():
            row = measure_command([*arguments, *model_flags], directory)
            table[label] = {
                "recording s": events_s,
                **row,
                "x real time": events_s / row["seconds"],
            }
    return table


def _write_scene(stream: Stream, directory: Path) -> list[str]:
    """Write the events, the calibration and the poses. Return the arguments that open them."""
    camera, steps = stream
    write_raw(stream, 1, directory / "scene.raw")
    np.savetxt(directory / "calib.txt", [[camera.fx, camera.fy, camera.cx, camera.cy, *[0] * 5]])
    rows = [[p.t / NS_PER_S, *p.matrix[:3, 3], *p.to_quaternion_xyzw()] for p, _ in steps]
    np.savetxt(directory / "poses.txt", rows, "%.9f")
    return ["scene.raw", "--calibration", "calib.txt", "--ground-truth", "poses.txt"]
