"""Scores of flow and depth, under MVSEC's protocol.

A score with the suffix `_masked` covers only the pixels of the H x W mask `has_event`.
"""

import numpy as np
from scipy.stats import spearmanr

_OUTLIER_PX = 3
MAX_DEPTH_M = 80
_MIN_RANKED_PIXELS = 20


def compute_flow_scores(
    predicted_px: np.ndarray, true_px: np.ndarray, has_event: np.ndarray
) -> dict[str, float]:
    """Return the average endpoint error (AEE) in pixels, and the fraction of outliers.

    Displacements are H x W x 2 on the same grid. A NaN prediction counts as zero, and pixels with
    NaN ground truth are excluded. If `predicted_px` has its expected error as a third channel,
    `confident_aee_ratio` is the AEE of the half with the lowest expected error over the full AEE.
    """
    error_px = np.linalg.norm(np.nan_to_num(predicted_px[..., :2]) - true_px, axis=2)
    is_valid, scores = np.isfinite(error_px), {}
    for suffix, mask in (("", is_valid), ("_masked", is_valid & has_event)):
        scores[f"aee{suffix}"] = _compute_mean(error_px[mask])
        scores[f"outliers{suffix}"] = _compute_mean(error_px[mask] > _OUTLIER_PX)
    if predicted_px.shape[2] > 2:
        ranked_px = error_px[is_valid][predicted_px[is_valid, 2].argsort(kind="stable")]
        confident_aee = _compute_mean(ranked_px[: len(ranked_px) // 2])
        scores["confident_aee_ratio"] = confident_aee / scores["aee"] if scores["aee"] else np.nan
    return scores


def compute_depth_scores(
    depth_m: np.ndarray, inverse_depth: np.ndarray, true_m: np.ndarray, has_event: np.ndarray
) -> dict[str, float]:
    """Return errors over the pixels with a depth, and `coverage`, the fraction that have one.

    All arrays are H x W, with NaN for unknown values. `inverse_depth` has no scale, so it is
    scored by rank correlation.
    """
    is_valid = np.isfinite(true_m)
    ratio = np.minimum(depth_m, MAX_DEPTH_M) / np.minimum(true_m, MAX_DEPTH_M)
    is_covered, is_ranked = np.isfinite(ratio), is_valid & np.isfinite(inverse_depth)
    log_error = np.log(ratio[is_covered])
    return {
        "coverage": _compute_mean(is_covered[is_valid]),
        "abs_rel": _compute_mean(np.abs(ratio[is_covered] - 1)),
        "rmse_log": _compute_mean(log_error**2) ** 0.5,
        "silog": _compute_mean(log_error**2) - _compute_mean(log_error) ** 2,
        **{f"delta{n}": _compute_mean(np.abs(log_error) < n * np.log(1.25)) for n in (1, 2, 3)},
        "coverage_masked": _compute_mean(is_covered[is_valid & has_event]),
        "abs_rel_masked": _compute_mean(np.abs(ratio[is_covered & has_event] - 1)),
        "relative_coverage": _compute_mean(is_ranked[is_valid]),
        "relative_rank": _compute_rank_correlation(inverse_depth[is_ranked], -true_m[is_ranked]),
    }


def _compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    if len(first) < _MIN_RANKED_PIXELS or not (np.ptp(first) and np.ptp(second)):
        return np.nan
    return float(spearmanr(first, second)[0])


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan
