"""The outputs of one frame."""

from dataclasses import dataclass

import numpy as np

from event_recon_ros.geometry.calibration import Calibration


@dataclass(frozen=True)
class Result:
    """One frame at `t` (ns, on the events' clock). Outputs that were not requested are None.

    Arrays are H x W float32 with NaN for unknown values, unless stated otherwise. Coordinates are
    those of the optical frame: x right, y down, z forward.

    - `image`: uint8, or as the settings `bayer` and `bits` specify.
    - `flow`: H x W x 2 in px/s, x first, indexed by each point's position at `t`.
    - `flow_error`: the expected endpoint error of `flow`, in px/s.
    - `depth`: metres along the optical axis.
    - `confidence`: that of `depth`, from 0 (where it is NaN) to 1.
    - `relative_depth`: inverse depth with an arbitrary scale.
    - `moving_mask`: uint8, 255 where the flow contradicts the poses' motion and 0 elsewhere.
    - `time_to_contact`: seconds until an approaching surface reaches the camera's plane.
    - `stack`: a uint8 rendering of the model's input.
    - `calibration`: that of these pixels, after `roi`, `downscale` and `rectify`.
    - `right`: for a stereo recording, the right camera's image and calibration at `t`.
    """

    t: int
    image: np.ndarray
    flow: np.ndarray | None = None
    depth: np.ndarray | None = None
    relative_depth: np.ndarray | None = None
    confidence: np.ndarray | None = None
    stack: np.ndarray | None = None
    calibration: Calibration | None = None
    flow_error: np.ndarray | None = None
    moving_mask: np.ndarray | None = None
    time_to_contact: np.ndarray | None = None
    right: "Result | None" = None
