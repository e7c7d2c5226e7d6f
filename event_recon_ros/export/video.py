"""Writes H.264 in MP4, which browsers play. OpenCV's wheels have no H.264 encoder."""

from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from faery.extension import mp4

from event_recon_ros.errors import wrap_input_errors

_FRAME_RATE_HZ = 30
_CONSTANT_RATE_FACTOR = 20


class VideoWriter:
    """Creates the file at the first frame, whose size all later frames must have."""

    def __init__(self, path: Path) -> None:
        self._path, self._exit_stack = path, ExitStack()
        self._encoder: mp4.Encoder | None = None

    def write_frame(self, bgr_image: np.ndarray) -> None:
        """Append an H x W x 3 uint8 image, padded to the even size that 4:2:0 chroma requires."""
        height, width = bgr_image.shape[:2]
        padded = cv2.copyMakeBorder(bgr_image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        with wrap_input_errors(self._path, RuntimeError):
            if self._encoder is None:
                options = _FRAME_RATE_HZ, _CONSTANT_RATE_FACTOR, "ultrafast", "none", "baseline"
                encoder = mp4.Encoder(self._path, padded.shape[1::-1], *options)
                self._encoder = self._exit_stack.enter_context(encoder)
            self._encoder.write(cv2.cvtColor(padded, cv2.COLOR_BGR2RGB))

    def close(self) -> None:
        """Flush the encoder and write the file's index."""
        with wrap_input_errors(self._path, RuntimeError):
            self._exit_stack.close()
