"""Times each command as a user runs it, on a short file and on one ten times as long."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from event_recon_ros.benchmark.streams import STEP_NS, Stream
from event_recon_ros.benchmark.timing import Table, read_memory_mb
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.evt3 import encode_evt3
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.time_units import NS_PER_S

_POLL_INTERVAL_S = 0.01


def time_commands(stream: Stream) -> Table:
    """Return the time and peak memory of each command, in a new process."""
    table = {}
    with tempfile.TemporaryDirectory() as name:
        directory, size = (
            Path(name),
            ("--width", str(stream[0].width), "--height", str(stream[0].height)),
        )
        for repeat_count in (1, 10):
            seconds = repeat_count * len(stream[1]) * STEP_NS / NS_PER_S
            raw, bag, scene = (f"{repeat_count}{suffix}" for suffix in (".raw", "_bag", "_scene"))
            write_raw(stream, repeat_count, directory / raw)
            run = ["run", "--out", "results", "--overwrite", "--no-video"]
            commands = {
                "info, RAW": ["info", raw],
                "convert": ["convert", raw, "--out", bag],
                "info, bag": ["info", bag],
                "run": [*run, raw],
                "simulate": ["simulate", "--out", scene, "--seconds", str(seconds), *size],
                "eval --quick": ["eval", scene, "--quick", "--only", "image"],
            }
            if repeat_count == 1:
                first_image = [*run, raw, "--duration", "0.03"]
                for label in ("cold", "warm"):
                    table[f"first image, {label}"] = measure_command(
                        first_image, directory, NUMBA_CACHE_DIR=str(directory / "cache")
                    )
            for label, arguments in commands.items():
                table[f"{label}, {seconds:.1f} s of events"] = measure_command(arguments, directory)
    return table


def write_raw(stream: Stream, repeat_count: int, path: Path) -> None:
    """Write `stream`, repeated `repeat_count` times, as an EVT3 RAW file."""
    calibration, steps = stream
    batches = (
        Events(events.t + index * len(steps) * STEP_NS, *events.columns()[1:])
        for index in range(repeat_count)
        for _, events in steps
    )
    write_raw_batches(batches, calibration, path)


def write_raw_batches(batches: Iterable[Events], camera: Calibration, path: Path) -> None:
    """Write `batches` as an EVT3 RAW file with the sensor size of `camera`."""
    with path.open("wb") as file:
        file.write(f"% evt 3.0\n% geometry {camera.width}x{camera.height}\n% end\n".encode())
        for events in batches:
            file.write(encode_evt3(events).data)


def measure_command(arguments: list[str], directory: Path, **environment: str) -> dict[str, float]:
    """Run `event-recon` in `directory`. Return its wall time, CPU time and peak memory."""
    command = [sys.executable, "-m", "event_recon_ros", *arguments]
    start_s, start_cpu_s, peak_mb = time.perf_counter(), _get_children_cpu_s(), 0.0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, cwd=directory, env=os.environ | environment, stdout=log, stderr=log
        )
        # Poll, since a child's ru_maxrss starts from the size of its parent.
        while process.poll() is None:
            peak_mb = max(peak_mb, read_memory_mb(process.pid))
            time.sleep(_POLL_INTERVAL_S)
        log.seek(0)
        if process.returncode:
            raise InputError(f"{arguments[0]} failed: {log.read()}")
    return {
        "seconds": time.perf_counter() - start_s,
        "CPU seconds": _get_children_cpu_s() - start_cpu_s,
        "peak MB": peak_mb,
    }


def _get_children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system
