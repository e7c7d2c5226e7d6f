"""Times the library from events to results, and FireNet's network alone on the same threads."""

import logging
from dataclasses import replace

import numpy as np

from event_recon_ros.benchmark.streams import Stream
from event_recon_ros.benchmark.timing import Stopwatch, Table
from event_recon_ros.errors import describe_error
from event_recon_ros.inference.backend import Backend, BackendOptions, create_backend
from event_recon_ros.reconstructor import Reconstructor
from event_recon_ros.settings import Settings

_OUTPUT_SETS = (("image",), ("image", "flow"), ("image", "flow", "depth"))
# FireNet skips steps beyond this many pixels in total. It takes seconds per frame at the largest
# sizes, and its time does not depend on the events.
_BASELINE_PIXEL_BUDGET = 10_000_000


def time_library(stream: Stream, settings: Settings) -> Table:
    """Return the time per frame for each set of outputs, and its speedup over FireNet."""
    calibration, steps = stream
    baselines, stopwatch = (
        _create_firenet_backends(calibration.height, calibration.width, settings),
        Stopwatch(),
    )
    voxels = np.random.default_rng(0).standard_normal(
        (5, calibration.height, calibration.width), np.float32
    )
    reconstructors = {
        ", ".join(outputs): Reconstructor(
            calibration.width, calibration.height, replace(settings, outputs=outputs)
        )
        for outputs in _OUTPUT_SETS
    }
    baseline_interval = (
        1 + len(steps) * calibration.width * calibration.height // _BASELINE_PIXEL_BUDGET
    )
    for index, (pose, events) in enumerate(steps):
        for name, baseline in baselines.items() if index % baseline_interval == 0 else ():
            with stopwatch(name):
                baseline.step({"planes": voxels}, commit_state=True)
        for name, reconstructor in reconstructors.items():
            reconstructor.set_calibration(calibration)
            with stopwatch(name):
                reconstructor.add_pose(pose)
                results = reconstructor.push(events)
            if not results:
                stopwatch.times_ms[name].pop()
    table = stopwatch.build_table()
    for row in table.values():
        row |= {f"x {name}": table[name]["median ms"] / row["median ms"] for name in baselines}
    return table


def _create_firenet_backends(height: int, width: int, settings: Settings) -> dict[str, Backend]:
    """Use random weights: FireNet's cannot be redistributed, and do not affect its time."""
    try:
        from event_recon_ros.inference.pytorch import EagerBackend
        from event_recon_ros.models.onnx_export import export_model
        from event_recon_ros.models.registry import create_network
    except ModuleNotFoundError as error:
        logging.getLogger(__name__).warning("omitting FireNet: %s", describe_error(error))
        return {}
    model = export_model(*create_network("firenet", {}, 5, "voxel"))
    backend = create_backend(model, (height, width), settings.select_options(BackendOptions))
    device = "cuda" if backend.name.endswith(" on cuda") else "cpu"
    return {
        "FireNet": backend,
        "FireNet eager": EagerBackend(model, (height, width), device, settings.threads),
    }
