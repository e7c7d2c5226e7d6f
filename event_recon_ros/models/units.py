"""The units of each network's primary output, which stays within ±1."""

import numpy as np

OUTPUT_CHANNELS = {"image": 1, "flow": 2, "depth": 1, "relative_depth": 1, "displacement": 3}
OUTPUT_UNITS = {
    "image": "brightness from 0 to 1",
    "flow": "motion during the window, in units of 24 px",
    "depth": "ln(depth / 4 m) / 3",
    "relative_depth": "ln(inverse depth / its geometric mean) / 3",
    "displacement": "px along x and y, and ln(expected error / px)",
}
FLOW_UNIT_PX = 24
REFERENCE_DEPTH_M = 4
LOG_DEPTH_UNIT = 3


def from_network_units(output: str, values: np.ndarray, window_s: float) -> np.ndarray:
    """From channels x H x W to an image, H x W x 2 flow in px/s, or depth in metres."""
    if output == "flow":
        return values.transpose(1, 2, 0) * np.float32(FLOW_UNIT_PX / window_s)
    if output == "image":
        return values[0]
    return np.exp(LOG_DEPTH_UNIT * values[0]) * (REFERENCE_DEPTH_M if output == "depth" else 1)
