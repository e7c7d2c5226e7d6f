"""Image quality scores, and their averages over frames."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity

from event_recon_ros.flow.dis_matcher import DIS_MIN_SIDE_PX
from event_recon_ros.image_ops import warp_image

_DETAIL_SIGMAS_PX = 0.5, 1.5


def compute_image_scores(image: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Score H x W `image` against `reference`, both in [0, 1].

    `matched_ssim` is SSIM after giving `image` the mean and standard deviation of `reference`.
    It, `correlation` and `detail` do not depend on exposure.
    """
    image, reference = image.astype(np.float64), reference.astype(np.float64)
    standardized = (image - image.mean()) / max(image.std(), 1e-9)
    matched = np.clip(standardized * reference.std() + reference.mean(), 0, 1)
    covariance = np.mean(standardized * (reference - reference.mean()))
    mse = float(np.mean((image - reference) ** 2))
    return {
        "mse": mse,
        "psnr": float(-10 * np.log10(max(mse, 1e-10))),
        "ssim": _compute_ssim(image, reference),
        "matched_ssim": _compute_ssim(matched, reference),
        "correlation": float(covariance / max(reference.std(), 1e-9)),
        "detail": _compute_detail(image, reference),
    }


def average_scores(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return each score's mean over the frames in which it is finite."""
    values_by_name = defaultdict(list)
    for score in scores:
        for name, value in score.items():
            if np.isfinite(value):
                values_by_name[name].append(value)
    return {name: float(np.mean(values)) for name, values in values_by_name.items()}


def count_omitted_frames(scores: Iterable[dict[str, float]]) -> dict[str, int]:
    """Return how many frames `average_scores` omits, for each score with any."""
    return dict(
        Counter(name for score in scores for name, value in score.items() if not np.isfinite(value))
    )


class WarpMeter:
    """Warp error (Lai et al., 2018): change that the reference frames' flow does not explain."""

    def __init__(self) -> None:
        self._matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._previous: tuple[np.ndarray, list[np.ndarray]] | None = None

    def compute_errors(self, frame: np.ndarray, images: list[np.ndarray]) -> list[float]:
        """Return each image's mean error in gray levels over the pixels that were not occluded.

        `frame` and `images` are H x W uint8. The first call returns NaN.
        """
        previous, self._previous = self._previous, (frame, images)
        if previous is None or min(frame.shape) < DIS_MIN_SIDE_PX:
            return [np.nan] * len(images)
        displacement_px = -self._matcher.calc(frame, previous[0], None)  # type: ignore[call-overload]
        forward_px = warp_image(self._matcher.calc(previous[0], frame, None), displacement_px)  # type: ignore[call-overload]
        tolerance = 0.01 * (displacement_px**2 + forward_px**2).sum(2) + 0.5
        is_visible = ((displacement_px - forward_px) ** 2).sum(2) < tolerance
        changes = (
            np.abs(warp_image(previous_image.astype(np.float32), displacement_px) - image)[
                is_visible
            ]
            for previous_image, image in zip(previous[1], images, strict=True)
        )
        return [
            float(np.nanmean(change)) if np.isfinite(change).any() else np.nan for change in changes
        ]


def compute_brisque(image: np.ndarray) -> float:
    """Score an H x W image in [0, 1] without a reference. Lower is better; NaN if it is flat."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (
            float(_load_brisque_model().score(np.dstack([image] * 3)))
            if image.std() > 1e-4
            else np.nan
        )


@cache
def _load_brisque_model() -> Any:
    from brisque import BRISQUE

    model = BRISQUE()
    # Some features are one-element arrays, which NumPy 2.4 no longer converts to scalars.
    scale = model.scale_features
    model.scale_features = lambda features: scale(np.hstack(features))
    return model


def _compute_detail(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the cosine similarity after a difference-of-Gaussians band-pass filter."""
    fine_sigma_px, coarse_sigma_px = _DETAIL_SIGMAS_PX
    image_band, reference_band = (
        gaussian_filter(array, fine_sigma_px) - gaussian_filter(array, coarse_sigma_px)
        for array in (image, reference)
    )
    norm_product = np.sqrt(np.sum(image_band**2) * np.sum(reference_band**2))
    return float(np.sum(image_band * reference_band) / max(float(norm_product), 1e-9))


def _compute_ssim(image: np.ndarray, reference: np.ndarray) -> float:
    return float(
        structural_similarity(
            image,
            reference,
            gaussian_weights=True,
            sigma=1.5,
            use_sample_covariance=False,
            data_range=1,
        )
    )
