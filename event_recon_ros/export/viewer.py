"""Sends results to the Rerun viewer, or to a file that it opens."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from itertools import chain
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.export.point_cloud import to_points
from event_recon_ros.export.visualization import colorize_flow
from event_recon_ros.image_ops import to_uint8
from event_recon_ros.results import Result

# Rerun sends usage data unless CI is set. Its only other opt-out edits the user's configuration.
os.environ["CI"] = os.environ.get("CI") or "1"
os.environ.setdefault("RUST_LOG", "error")
import rerun
from rerun import blueprint

_APPLICATION_ID = "event_recon"
_LOOPBACK = "127.0.0.1"
_CLOUD_ENTITY = "cloud"
# Points are grey, from black to white, so they need a coloured background.
_CLOUD_BACKGROUND = (70, 110, 150)
_TITLE_OF_OUTPUT = {"stack": "events"}


def show_results(
    results: Iterable[Result], outputs: Sequence[str], progress: Callable[[int], None]
) -> None:
    """Stream `results` to a new viewer, and return when its window is closed."""
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("the viewer needs DISPLAY or WAYLAND_DISPLAY: add --out FILE.rrd instead")
    results = _start_results(results)
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with _start_viewer(port) as viewer:
        # Not a context manager: that flushes, which fails once the window has been closed.
        stream = rerun.RecordingStream(_APPLICATION_ID)
        try:
            stream.connect_grpc(f"rerun+http://{_LOOPBACK}:{port}/relay")
            for t_ns in _log_results(stream, results, outputs):
                if viewer.poll() is not None:
                    break
                progress(t_ns)
            stream.disconnect()
            viewer.wait()
        finally:
            viewer.terminate()
            stream.disconnect()
    if viewer.returncode:
        raise InputError(f"the viewer exited with status {viewer.returncode}")


def write_rrd(
    path: Path, results: Iterable[Result], outputs: Sequence[str], progress: Callable[[int], None]
) -> None:
    """Write `results` to a file that `rerun` opens. `progress` receives each one's time (ns)."""
    results = _start_results(results)
    with wrap_input_errors(path, RuntimeError), rerun.RecordingStream(_APPLICATION_ID) as stream:
        stream.save(path)
        for t_ns in _log_results(stream, results, outputs):
            progress(t_ns)


@contextmanager
def _start_viewer(port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run the viewer with its own state file, the only switch for its online version check."""
    executable = str(files("rerun_cli") / "rerun")
    command = [executable, "--bind", _LOOPBACK, "--port", str(port), "--hide-welcome-screen"]
    with tempfile.TemporaryDirectory() as data_directory:
        (state_path := Path(data_directory, "rerun", "app.ron")).parent.mkdir()
        state_path.write_text('{"app": "(app_options: (check_for_updates_on_startup: false))"}')
        environment = os.environ | {"XDG_DATA_HOME": data_directory}
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as viewer:
            yield viewer


def _log_results(
    stream: rerun.RecordingStream, results: Iterator[Result], outputs: Sequence[str]
) -> Iterator[int]:
    """Log each of `outputs`, and with `depth` the cloud. Yield each result's time (ns)."""
    stream.send_blueprint(_build_blueprint(outputs))
    stream.log(_CLOUD_ENTITY, rerun.ViewCoordinates.RDF, static=True)
    for result in _prefetch_results(results):
        stream.set_time("time", duration=np.timedelta64(result.t, "ns"))
        for name in outputs:
            stream.log(name, _convert_output(result, name))
        if "depth" in outputs:
            stream.log(_CLOUD_ENTITY, _convert_cloud(result))
        yield result.t


def _start_results(results: Iterable[Result]) -> Iterator[Result]:
    """Raise any start-up error now, before a window opens or a file is replaced."""
    iterator = iter(results)
    if (first := next(iterator, None)) is None:
        raise InputError("the recording has no events in the selected interval")
    return chain([first], iterator)


def _prefetch_results(results: Iterator[Result]) -> Iterator[Result]:
    """Compute each result on another thread, while the previous one is encoded."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, results, None)
        while (result := future.result()) is not None:
            future = executor.submit(next, results, None)
            yield result


def _build_blueprint(outputs: Sequence[str]) -> blueprint.Blueprint:
    images = [
        blueprint.Spatial2DView(origin=name, name=_TITLE_OF_OUTPUT.get(name, name))
        for name in outputs
    ]
    panels: list[blueprint.Container | blueprint.View] = [blueprint.Grid(contents=images)]
    if "depth" in outputs:
        panels.append(blueprint.Spatial3DView(origin=_CLOUD_ENTITY, background=_CLOUD_BACKGROUND))
    return blueprint.Blueprint(
        blueprint.Horizontal(contents=panels, column_shares=[3, 2][: len(panels)]),
        blueprint.TimePanel(state="collapsed", timeline="time"),
        collapse_panels=True,
    )


def _convert_output(result: Result, name: str) -> rerun.AsComponents:
    values = getattr(result, name)
    if name == "flow":
        return rerun.Image(colorize_flow(result), color_model="BGR")
    if name == "image" or values.dtype == np.uint8:
        return rerun.Image(to_uint8(values))
    return rerun.DepthImage(values, meter=1)


def _convert_cloud(result: Result) -> rerun.Points3D:
    points = to_points(result)
    rgba = points[:, 3].astype(np.uint32) * np.uint32(0x01010100) | np.uint32(0xFF)
    return rerun.Points3D(points[:, :3], colors=rgba)
