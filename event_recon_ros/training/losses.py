"""What training minimises. Images are count x channel x height x width, from 0 to 1."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from event_recon_ros.models.architectures.tracker import get_evidence_scale, warp_backward
from event_recon_ros.models.joint_constants import FLOW_STRIDE

_EXPOSURE_WEIGHT = 0.15
_SSIM_WEIGHT = 0.5
_REFINER_ERROR_WEIGHT = 0.03
_FLOW_ERROR_WEIGHT = 0.15
_MIN_VARIANCE = 0.04**2
_MIN_DETAIL_VARIANCE = 0.008**2
_MAX_FLOW_PX = 80
_MAX_VISIBLE_CHANGE = 0.03


def match_exposure(predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image with its target's mean and deviation, and the mean error of those two."""
    mean, target_mean = (image.mean((2, 3), keepdim=True) for image in (predicted, target))
    centred, target_centred = predicted - mean, target - target_mean
    deviation, target_deviation = (
        (image.square().mean((2, 3), keepdim=True) + _MIN_VARIANCE).sqrt()
        for image in (centred, target_centred)
    )
    # An unbounded ratio would amplify the first frames, which rightly have little contrast.
    matched = centred * (target_deviation / deviation).clamp(0.5, 2) + target_mean
    return matched, ((mean - target_mean).abs() + (deviation - target_deviation).abs()).mean()


def compute_temporal_loss(images: Tensor, targets: Tensor, flows_px: Tensor) -> Tensor:
    """The change of the error along the true flow. All three have a leading step axis."""
    flows_px = flows_px[1:].flatten(0, 1)
    previous = torch.cat([targets, images - targets], 2)[:-1].flatten(0, 1)
    warped = warp_backward(previous, flows_px.nan_to_num(0).clamp(-_MAX_FLOW_PX, _MAX_FLOW_PX))
    images, targets = images[1:].flatten(0, 1), targets[1:].flatten(0, 1)
    is_visible = ((warped[:, :1] - targets).abs() < _MAX_VISIBLE_CHANGE) & ~flows_px[:, :1].isnan()
    return (is_visible * (images - targets - warped[:, 1:]).abs()).sum() / max(1, images.numel())


def compute_flow_loss(
    flow_px: Tensor, error_px: Tensor, target_px: Tensor, polarity: Tensor, durations: Tensor
) -> Tensor:
    """A robust endpoint error, and the likelihood of the stated error.

    All have a leading step axis. `target_px` and `polarity` have full resolution, and `durations`
    is in nominal steps. Pixels near events weigh more.
    """
    slot_count = flow_px.shape[1]
    flow_px, error_px, target_px, polarity, durations = (
        each.flatten(0, 1) for each in (flow_px, error_px, target_px, polarity, durations)
    )
    target_px, scale = functional.avg_pool2d(target_px, FLOW_STRIDE), get_evidence_scale(durations)
    is_valid = target_px.abs().sum(1, keepdim=True) < _MAX_FLOW_PX
    target_px = torch.where(is_valid, target_px, 0)
    activity = functional.avg_pool2d(functional.avg_pool2d(polarity.abs(), FLOW_STRIDE), 3, 1, 1)
    # Events at a disocclusion come from the nearer surface, so its targets would bias the flow low.
    is_tracked = is_valid & ~_find_disocclusions(target_px, durations, slot_count)
    weights = is_tracked * (0.1 + 0.9 * (8 * activity).clamp(max=1))
    difference = (flow_px - target_px) / scale
    actual, expected = (difference.square().sum(1, keepdim=True) + 1e-3).sqrt(), error_px / scale
    robust = (5 * actual).log1p() / 3 + 0.02 * actual
    # A heavy-tailed likelihood, which a constant error minimises at expected = actual.
    likelihood = 2 * (actual.detach() / (2 * expected)).log1p() + expected.log() / 1.5
    mean_error = (weights * robust).sum() / weights.sum().clamp(min=1)
    return mean_error + _FLOW_ERROR_WEIGHT * (is_valid * likelihood).mean()


def _find_disocclusions(flow_px: Tensor, durations: Tensor, slot_count: int) -> Tensor:
    """Cells whose velocity changed along the flow more than the image's did. Steps are major."""
    velocity = flow_px / durations
    previous = torch.cat([velocity[:slot_count], velocity[:-slot_count]])
    change = velocity - warp_backward(previous, flow_px / FLOW_STRIDE)
    change = change - change.flatten(2).median(2).values[..., None, None]
    return change.norm(dim=1, keepdim=True) > 0.3 + 0.1 * velocity.norm(dim=1, keepdim=True)


def _compute_matched_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Events give neither brightness nor contrast, so most of this loss is invariant to both."""
    matched, exposure_error = match_exposure(predicted, target)
    return (
        (matched - target).abs().mean()
        + _SSIM_WEIGHT * _compute_ssim_loss(matched, target)
        + _EXPOSURE_WEIGHT * exposure_error
    )


def _compute_ssim_loss(first: Tensor, second: Tensor) -> Tensor:
    moments = torch.stack([first, second, first * first + second * second, first * second], 1)
    mean1, mean2, squares, product = _apply_gaussian(moments, stride=2).unbind(1)
    mean_squares, mean_product = mean1 * mean1 + mean2 * mean2, mean1 * mean2
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return 1 - (luminance * structure).mean()


def _compute_correlation_loss(predicted: Tensor, target: Tensor) -> Tensor:
    first, second = (image - image.mean((2, 3), keepdim=True) for image in (predicted, target))
    return _compute_cosine_distance(first, second, _MIN_VARIANCE)


def _compute_detail_loss(predicted: Tensor, target: Tensor) -> Tensor:
    first, second = (image - _apply_gaussian(image, stride=1) for image in (predicted, target))
    return _compute_cosine_distance(first, second, _MIN_DETAIL_VARIANCE)


def _compute_refiner_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The third channels are the log of the expected error, and each pixel's weight."""
    error_px = ((predicted[:, :2] - target[:, :2]).square().sum(1) + 1e-4).sqrt()
    log_expected, weights = predicted[:, 2], target[:, 2]
    likelihood = error_px.detach() * (-log_expected).exp() + log_expected
    # A lost track cannot be corrected, and must not dominate the small errors that can.
    return (weights * (error_px.log1p() + _REFINER_ERROR_WEIGHT * likelihood)).sum() / weights.sum()


def _compute_cosine_distance(first: Tensor, second: Tensor, min_variance: float) -> Tensor:
    first_power, second_power = (
        each.square().mean((2, 3)) + min_variance for each in (first, second)
    )
    covariance = (first * second).mean((2, 3)) + min_variance
    return 1 - (covariance * (first_power * second_power).rsqrt()).mean()


def _apply_gaussian(images: Tensor, stride: int) -> Tensor:
    """Sigma 1.5, as two matrix products, which is fast on a CPU too."""

    def create_windows(size_px: int) -> Tensor:
        positions = torch.arange(size_px, device=images.device)
        distances = positions - (positions[::stride, None] + (stride - 1) / 2)
        # Truncation avoids subnormal weights, which are slow to multiply.
        weights = torch.exp(-0.5 * (distances / 1.5) ** 2) * (distances.abs() < 6)
        return weights / weights.sum(1, keepdim=True)

    rows, columns = map(create_windows, images.shape[-2:])
    return rows @ (images @ columns.T)


PAIRWISE_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "matched": _compute_matched_loss,
    "l1": functional.l1_loss,
    "l2": functional.mse_loss,
    "ssim": _compute_ssim_loss,
    "correlation": _compute_correlation_loss,
    "detail": _compute_detail_loss,
    "endpoint": _compute_refiner_loss,
}
