"""Optical flow that the image model outputs in the same step as the image."""

import numpy as np

from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.inference.predictor import Predictor


def get_model_flow(predictor: Predictor) -> tuple[FlowEstimate | None, bool]:
    """Return the flow of the predictor's latest step, and whether the next one starts at its end.

    The flow is None before the first event. Its error is infinite over a step without events.
    """
    step = predictor.refine_flow_step()
    if step is None:
        return None, False
    stride = predictor.spec.outputs["flow"].stride
    scale = np.float32(1 / stride)
    estimate = FlowEstimate(
        step.start_ns, step.end_ns, step.displacement_px * scale, step.error_px * scale, stride
    )
    return estimate, step.is_committed
