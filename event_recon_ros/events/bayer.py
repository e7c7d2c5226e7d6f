"""Colour reconstruction for a sensor with a Bayer filter."""

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events

_CONVERSION_BY_PATTERN = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
}
_GAP_PX = 16
_MIN_SIDE_PX = 4


class BayerTiler:
    """Rearranges the mosaic into 2 x 2 single-colour tiles, so that one step reconstructs all.

    `tiled_size` is the (width, height) of the tiled image, including the gaps between tiles.
    """

    def __init__(self, width: int, height: int, pattern: str) -> None:
        if min(width, height) < _MIN_SIDE_PX:
            raise InputError(f"bayer needs sides of at least {_MIN_SIDE_PX}, not {width}x{height}")
        self._columns, self._rows = (
            _compute_tiled_positions(width),
            _compute_tiled_positions(height),
        )
        self._conversion = _CONVERSION_BY_PATTERN[pattern]
        self.tiled_size = (int(self._columns.max()) + 1, int(self._rows.max()) + 1)

    def tile_events(self, events: Events) -> Events:
        """Map sensor coordinates to those of the tiled image."""
        return Events(events.t, self._columns[events.x], self._rows[events.y], events.p)

    def to_rgb(self, tiled: np.ndarray) -> np.ndarray:
        """Demosaic a tiled uint8 or uint16 image to height x width x 3."""
        return cv2.cvtColor(tiled[self._rows].take(self._columns, 1), self._conversion)


def _compute_tiled_positions(side_px: int) -> np.ndarray:
    pair_index, is_odd = np.divmod(np.arange(side_px), 2)
    return (pair_index + is_odd * ((side_px + 1) // 2 + _GAP_PX)).astype(np.uint16)
