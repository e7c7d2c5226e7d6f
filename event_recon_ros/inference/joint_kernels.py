"""Fused CPU kernels for the inputs and outputs of `joint`'s U-Net.

`models/architectures/joint.py` is the definition, and its names are used here. Images are H x W
float32. The U-Net's tensors are channels-last uint8 codes, with value = (code - 128) / 16.
"""

import numpy as np
from numpy import float32, uint64

from event_recon_ros.inference.tracker_kernels import clip_count
from event_recon_ros.kernels import kernel
from event_recon_ros.models import joint_constants as constants

_ZERO_CODE = 128
_VALUES = (np.arange(256, dtype=float32) - _ZERO_CODE) / 16
_MIN_LOG, _MAX_LOG = float32(constants.MIN_LOG_IMAGE), float32(constants.MAX_LOG_IMAGE)
_RESET, _LOG_ERROR = constants.RESET, constants.LOG_ERROR
_TWO, _FOUR = float32(2), float32(4)
# Lookup tables by code.
_SIGMOIDS = 1 / (1 + np.exp(-_VALUES))
_RETENTIONS = 1 / (1 + np.exp(constants.RESET_BIAS + 2 * _VALUES))
_HOLDS = (1 - _RETENTIONS) ** constants.HOLD_POWER
_ERRORS = np.exp(_VALUES / 2 - 0.5)


@kernel
def pack_cells(
    planes: np.ndarray, log_image: np.ndarray, warped: np.ndarray, cells: np.ndarray
) -> None:
    """Fill `cells` as uint32: H/2+1 x W/2+1 x (planes + 2)."""
    count, height, width = planes.shape
    codes = np.full((count + 2, 2, width + 2), _ZERO_CODE, np.uint8)
    pairs = codes.view(np.uint16)
    for cell_row in range(len(cells)):
        for row in range(2):
            y = 2 * cell_row + row - 1
            if not 0 <= y < height:
                codes[:, row] = _ZERO_CODE
                continue
            for channel in range(count):
                values, out = planes[channel, y], codes[channel, row, 1:]
                for x in range(width):
                    out[x] = _quantize(values[x])
            polarity, image, moved = planes[count - 1, y], log_image[y], warped[y]
            image_codes, innovation_codes = codes[count, row, 1:], codes[count + 1, row, 1:]
            for x in range(width):
                image_codes[x] = _quantize(_TWO * image[x])
                innovation_codes[x] = _quantize(
                    clip_count(polarity[x]) + _FOUR * (image[x] - moved[x])
                )
        # One little-endian uint32 holds a plane's four pixels.
        for plane in range(count + 2):
            upper, lower, words = pairs[plane, 0], pairs[plane, 1], cells[cell_row]
            for x in range(len(words)):
                words[x, plane] = np.uint32(upper[x]) | (np.uint32(lower[x]) << np.uint32(16))


@kernel
def pack_features(
    vectors: tuple[np.ndarray, ...], cues: tuple[np.ndarray, ...], features: np.ndarray
) -> None:
    """Interleave twice the h x w x 2 `vectors`, and then the h x w `cues`."""
    height, width, count = features.shape
    codes = np.empty(2 * width, np.uint8)
    pairs = codes.view(np.uint16)
    for y in range(height):
        out = features[y]
        pair_out = out.view(np.uint16)
        for index, vector in enumerate(vectors):
            values = vector[y].ravel()
            for i in range(2 * width):
                codes[i] = _quantize(_TWO * values[i])
            for x in range(width):
                pair_out[x, index] = pairs[x]
        for index, cue in enumerate(cues):
            values, column = cue[y], out[:, count - len(cues) + index]
            for x in range(width):
                codes[x] = _quantize(values[x])
            for x in range(width):
                column[x] = codes[x]


@kernel
def apply_controls(
    controls: np.ndarray,
    head: np.ndarray,
    polarity: np.ndarray,
    log_image: np.ndarray,
    warped: np.ndarray,
) -> np.ndarray:
    """`controls` is H/2+1 x W/2+1 x 16 codes. Return the next log image."""
    height, width = log_image.shape
    next_image, values = np.empty_like(log_image), np.empty((4, width + 2), float32)
    gain, blend, estimate, warp_blend = values[0, 1:], values[1, 1:], values[2, 1:], values[3, 1:]
    hold = np.empty(width, float32)
    for y in range(height):
        if y % 4 == 0:
            resets = head[y // 4, :, _RESET]
            for x in range(width):
                hold[x] = _HOLDS[resets[x >> 2]]
        codes = controls[(y + 1) // 2].ravel()[2 * ((y + 1) % 2) :]
        for cell in range(width // 2 + 1):
            for column in range(2):
                i, j = uint64(16 * cell + column), uint64(2 * cell + column)
                values[0, j], values[1, j] = _SIGMOIDS[codes[i]], _SIGMOIDS[codes[i + uint64(4)]]
                values[2, j] = _VALUES[codes[i + uint64(8)]]
                values[3, j] = _SIGMOIDS[codes[i + uint64(12)]]
        previous, counts, moved, out = log_image[y], polarity[y], warped[y], next_image[y]
        for x in range(width):
            out[x] = previous[x] + gain[x] * clip_count(counts[x])
        for x in range(width):
            value = out[x] + warp_blend[x] * (moved[x] - out[x])
            value += blend[x] * (estimate[x] - value)
            value += hold[x] * (previous[x] - value)
            # Unlike min and max, this keeps a NaN, so that the pipeline resets the state.
            out[x] = _MIN_LOG if value < _MIN_LOG else _MAX_LOG if value > _MAX_LOG else value
    return next_image


@kernel
def correct_flow(
    flow: np.ndarray, candidates: tuple[np.ndarray, ...], head: np.ndarray, scale: float32
) -> tuple[np.ndarray, np.ndarray]:
    """Return the h x w x 2 corrected flow and its h x w expected error."""
    corrected, errors = flow.copy(), np.empty(flow.shape[:2], float32)
    height, width = errors.shape
    weight = scale / _FOUR
    for y in range(height):
        codes, out = head[y], corrected[y]
        for index, candidate in enumerate(candidates):
            vectors = candidate[y]
            for x in range(width):
                gain = weight * _VALUES[codes[x, index]]
                out[x, 0] += gain * vectors[x, 0]
                out[x, 1] += gain * vectors[x, 1]
        for x in range(width):
            retention = _RETENTIONS[codes[x, _RESET]]
            out[x, 0] *= retention
            out[x, 1] *= retention
            errors[y, x] = scale * _ERRORS[codes[x, _LOG_ERROR]]
    return corrected, errors


@kernel
def _quantize(value: float32) -> np.uint8:
    code = min(float32(255), max(float32(0), value * float32(16) + float32(_ZERO_CODE + 0.5)))
    return np.uint8(np.int32(code))
