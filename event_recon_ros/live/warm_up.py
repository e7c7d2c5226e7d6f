"""Runs the pipeline once on synthetic events, before real ones arrive."""

from dataclasses import replace

import numpy as np

from event_recon_ros.depth.estimator import METRIC_OUTPUTS, DepthEstimator
from event_recon_ros.events.batch import Events
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose, build_rigid_transform
from event_recon_ros.reconstructor import Reconstructor
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS

_EVENT_COUNT = 3000
_DURATION_NS = 400 * NS_PER_MS


def warm_up_pipeline(settings: Settings) -> str:
    """Compile the kernels, validate the model and the device, and return the backend's name."""
    side_px = 32 * settings.downscale
    x, y, p = np.random.default_rng(0).integers(side_px, size=(3, _EVENT_COUNT))
    roi = (0, 0, side_px, side_px) if settings.roi else ()
    width = side_px + 2 * bool(roi)
    reconstructor = Reconstructor(width, side_px, replace(settings, roi=roi, shift_ms=120))
    reconstructor.set_calibration(Calibration(width, side_px, side_px, side_px, 0, 0))
    for t_ns in (0, _DURATION_NS):
        reconstructor.add_pose(Pose(t_ns, np.eye(4)))
    reconstructor.push(Events(np.arange(_EVENT_COUNT) * _DURATION_NS // _EVENT_COUNT, x, y, p % 2))
    if METRIC_OUTPUTS.intersection(settings.outputs):
        _warm_up_depth()
    return reconstructor.backend_name


def _warm_up_depth() -> None:
    """Compile the kernels that run only while the flow agrees with the poses."""
    estimator, step_ns = DepthEstimator(32, 32, None), _DURATION_NS // 4
    estimator.set_calibration(Calibration(32, 32, 32, 32, 16, 16))
    for t_ns, x_m in ((0, 0), (_DURATION_NS, 1)):
        estimator.add_pose(Pose(t_ns, build_rigid_transform((x_m, 0, 0), (0, 0, 0, 1))))
    displacement_px, error_px = np.zeros((8, 8, 2), np.float32), np.zeros((8, 8), np.float32)
    displacement_px[..., 0] = -2
    for t_ns in range(0, _DURATION_NS, step_ns):
        flow = FlowEstimate(t_ns, t_ns + step_ns, displacement_px, error_px, 4)
        estimator.estimate_depth(flow, ["depth"], True, np.zeros((32, 32), np.uint8))
