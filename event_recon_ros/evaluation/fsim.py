"""FSIM (Zhang et al., 2011). The packages that have it need torchvision, or an old NumPy."""

from functools import lru_cache

import cv2
import numpy as np

_SCALES = _ORIENTATIONS = 4
_MIN_WAVELENGTH_PX = 6
_CONGRUENCY_CONSTANT, _GRADIENT_CONSTANT = 0.85, 160


def compute_fsim(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the feature similarity, from 0 to 1, of two H x W images in [0, 1]."""
    stride = max(1, round(min(image.shape) / 256))
    size = image.shape[1] // stride, image.shape[0] // stride
    pair = [
        cv2.resize(
            255.0 * array[: size[1] * stride, : size[0] * stride],
            size,
            interpolation=cv2.INTER_AREA,
        )
        for array in (image, reference)
    ]
    congruencies, gradients = (
        list(map(_compute_phase_congruency, pair)),
        list(map(_compute_gradient_magnitude, pair)),
    )
    similarity = _compute_similarity(congruencies, _CONGRUENCY_CONSTANT) * _compute_similarity(
        gradients, _GRADIENT_CONSTANT
    )
    return float(np.average(similarity, weights=np.maximum(*congruencies) + 1e-12))


def _compute_similarity(pair: list[np.ndarray], constant: float) -> np.ndarray:
    return (2 * pair[0] * pair[1] + constant) / (pair[0] ** 2 + pair[1] ** 2 + constant)


def _compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    gradient_x, gradient_y = (
        cv2.Scharr(image, -1, *axis, scale=1 / 16, borderType=cv2.BORDER_CONSTANT)
        for axis in ((1, 0), (0, 1))
    )
    return np.hypot(gradient_x, gradient_y)


def _compute_phase_congruency(image: np.ndarray) -> np.ndarray:
    filters, noise_gains = _build_log_gabor_bank(*image.shape)
    responses = np.fft.ifft2(np.fft.fft2(image.astype(np.float32)) * filters)
    total = responses.sum(1, keepdims=True)
    aligned = responses * total.conj() / (np.abs(total) + 1e-4)
    energy = (aligned.real - np.abs(aligned.imag)).sum(1)
    # Estimate the Rayleigh-distributed noise from the median response at the finest scale.
    noise = np.sqrt(np.median(np.abs(responses[:, 0]) ** 2, (1, 2)) / np.log(2) * noise_gains)
    noise_threshold = noise * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
    return (energy - noise_threshold[:, None, None]).clip(0).sum(0) / (
        np.abs(responses).sum((0, 1)) + 1e-9
    )


@lru_cache(maxsize=1)
def _build_log_gabor_bank(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return orientations x scales x H x W filters, and each orientation's noise gain."""
    frequency_y, frequency_x = (
        np.fft.fftfreq(side) * side / (side - side % 2) for side in (height, width)
    )
    radius = np.hypot(frequency_y[:, None], frequency_x)
    angle = np.arctan2(-frequency_x, frequency_y[:, None])
    radius[0, 0] = 1
    wavelengths_px = _MIN_WAVELENGTH_PX * 2.0 ** np.arange(_SCALES)[:, None, None]
    radial_filters = np.exp(-0.5 * (np.log(radius * wavelengths_px) / np.log(0.55)) ** 2) / (
        1 + (radius / 0.45) ** 30
    )
    radial_filters[:, 0, 0] = 0
    angle_offset = np.angle(
        np.exp(1j * (angle - np.arange(_ORIENTATIONS)[:, None, None] * np.pi / _ORIENTATIONS))
    )
    filters = (
        np.exp(-0.5 * (angle_offset * _ORIENTATIONS * 1.2 / np.pi) ** 2)[:, None] * radial_filters
    )
    summed = np.fft.ifft2(filters.sum(1)).real
    gains = height * width * (summed**2).sum((1, 2)) / (filters[:, 0] ** 2).sum((1, 2))
    return filters.astype(np.float32), gains
