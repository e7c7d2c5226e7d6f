"""Depth from flow: metric with poses, which may arrive late, and relative without them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from event_recon_ros.depth.camera_motion import CameraMotion, PoseHistory
from event_recon_ros.depth.expansion import BLOCK_PX, compute_time_to_contact, update_expansion
from event_recon_ros.depth.filter import (
    FilterUpdate,
    compute_ray_grid,
    extract_inverse_depth,
    extract_reliable_depth,
    fill_focus_of_expansion,
    fuse_alignment,
    get_mean,
    limit_precision,
    update_depth_state,
)
from event_recon_ros.depth.gyroscope import Gyroscope
from event_recon_ros.depth.keyframe import Keyframe, KeyframeMatcher
from event_recon_ros.depth.rotation_drift import RotationDrift, update_rotation_drift
from event_recon_ros.depth.time_offset import TimeOffsetEstimator
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.egomotion import estimate_egomotion
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.image_ops import upsample_image
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

METRIC_OUTPUTS = frozenset({"depth", "confidence", "moving_mask"})
# Flow waits for its poses unless they need to be extrapolated by no more than this.
_MAX_EXTRAPOLATION_NS = 25 * NS_PER_MS
_MAX_POSE_DELAY_NS = 500 * NS_PER_MS
_POSE_RETENTION_NS = 2500 * NS_PER_MS
# Depth that was fused with a larger clock error is discarded.
_MAX_OFFSET_CHANGE_NS = 40 * NS_PER_MS
# A step is not fused if it exceeds either limit.
_MAX_OUTLIER_FRACTION = 0.5
_MAX_SCALE_ERROR = 0.25
# If the steps are rejected for longer than this, the state is discarded instead.
_MAX_REJECTION_NS = 150 * NS_PER_MS
# Flow is underestimated until the scene has moved this far, and the image has formed.
_WARM_UP_TRAVEL_PX = 10.0
# The keyframe is replaced at either limit.
_MAX_KEYFRAME_TRAVEL_PX, _MAX_KEYFRAME_AGE_S = 30.0, 1.0
# Consecutive alignments are nearly the same, so some are skipped.
_MIN_ALIGNMENT_INTERVAL_NS = 50 * NS_PER_MS
_NO_BASELINE = "the camera's translation is too small for the poses' uncertainty"
_POSE_MISMATCH = "the poses do not fit the flow: check their frame, their clock and camera_mount"
_ROTATION_DRIFT = "the flow shows a rotation of {:.1f} deg/s that the poses do not report"


@dataclass(frozen=True)
class _MetricState:
    """`rejected_ns` is the duration of the consecutive rejected steps, and `error` their cause.

    `translation_m` is that of the step, if it was fused.
    """

    cells: np.ndarray | None = None
    moving_mask: np.ndarray | None = None
    rejected_ns: int = 0
    error: str = ""
    keyframe: Keyframe | None = None
    drift: RotationDrift = field(default_factory=RotationDrift)
    translation_m: np.ndarray | None = None


@dataclass
class _DepthFrame:
    """The filter states at `flow.end_ns`. `earlier` is set only while `flow` waits for poses."""

    flow: FlowEstimate
    image: np.ndarray
    changed_mask: np.ndarray | None
    active_mask: np.ndarray | None
    earlier: _DepthFrame | None = None
    metric: _MetricState = _MetricState()
    relative: np.ndarray | None = None
    expansion: np.ndarray | None = None
    is_pending: bool = False


class DepthEstimator:
    """Fuses a sequence of `FlowEstimate`s for a `width` x `height` image.

    `mount` is the 4 x 4 transform from the optical frame to the poses' frame, if it is known.
    `trim_edges` is the setting `trim_depth_edges`.
    """

    def __init__(
        self, width: int, height: int, mount: np.ndarray | None, trim_edges: bool = True
    ) -> None:
        self._size, self._mount, self._trim_edges = (width, height), mount, trim_edges
        self._frames: dict[int, _DepthFrame] = {}
        self.clear_poses()
        # Relative depth hardly depends on the calibration, so a default pinhole camera serves.
        focal_px = max(width, height)
        self.set_calibration(Calibration(width, height, focal_px, focal_px, width / 2, height / 2))
        self._is_calibrated = False

    @property
    def depth_unavailable_reason(self) -> str:
        """Why there is no metric depth, or an empty string."""
        calibration_error = "" if self._is_calibrated else "there is no calibration"
        return ", and ".join(filter(None, [calibration_error, self._pose_error]))

    @property
    def pose_time_offset_ns(self) -> int | None:
        """The estimate of `TimeOffsetEstimator`, which is compensated."""
        return self._time_offset.offset_ns

    @property
    def _is_warmed_up(self) -> bool:
        return self._travel_px >= _WARM_UP_TRAVEL_PX

    def add_pose(self, pose: Pose) -> None:
        if camera := pose.to_optical_frame(self._mount):
            if self._poses.last_ns is None:
                self._pose_error = ""
            self._poses.add(camera)
        elif self._poses.last_ns is None:
            self._pose_error = (
                f"the poses are those of {pose.body_frame}, not of the camera's optical frame: "
                "link the two in /tf_static, or set camera_mount"
            )

    def add_angular_velocity(self, sample: AngularVelocity) -> None:
        self._gyroscope.add(sample)

    def clear_poses(self) -> None:
        self._gyroscope = Gyroscope()
        self._poses, self._time_offset = PoseHistory(), TimeOffsetEstimator()
        self._pose_error = "no poses have arrived"

    def discard_old_poses(self, t_ns: int) -> None:
        self._poses.discard_before(t_ns - _POSE_RETENTION_NS)
        self._gyroscope.discard_before(t_ns - _POSE_RETENTION_NS)

    def set_calibration(self, calibration: Calibration) -> None:
        """Set the image's calibration, and clear the filter states."""
        self._calibration, self._is_calibrated = calibration, True
        self._rays: dict[tuple[int, int, int], np.ndarray] = {}
        self._matcher = KeyframeMatcher(calibration)
        self.reset()

    def reset(self) -> None:
        """Clear the filter states. The poses and the calibration stay."""
        self._frames.clear()
        self._travel_px = 0.0

    def estimate_motion(self, start_ns: int, end_ns: int) -> CameraMotion | None:
        """Return the camera's motion between two event times, or None without poses there."""
        offset_ns = self.pose_time_offset_ns or 0
        if self._poses.last_ns is None:
            return None
        rotation = self._gyroscope.measure_rotation(start_ns, end_ns, self._poses, offset_ns)
        return self._poses.estimate_motion(
            start_ns + offset_ns, end_ns + offset_ns, self._time_offset.std_s, rotation
        )

    def has_view_changed(self, start_ns: int, end_ns: int) -> bool:
        """Whether the poses show enough motion between two event times to cause events."""
        start_ns = max(start_ns, end_ns - _MAX_POSE_DELAY_NS)
        motion = self.estimate_motion(start_ns, end_ns) if self._has_poses_until(end_ns) else None
        return motion is not None and motion.changes_view

    def _has_poses_until(self, t_ns: int) -> bool:
        last_ns, offset_ns = self._poses.last_ns, self.pose_time_offset_ns or 0
        return last_ns is not None and t_ns + offset_ns <= last_ns + _MAX_EXTRAPOLATION_NS

    def estimate_depth(
        self,
        flow: FlowEstimate,
        requested: Collection[str],
        commit_state: bool,
        image: np.ndarray,
        changed_mask: np.ndarray | None = None,
        active_mask: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Return the available `requested` outputs at `flow.end_ns`, as `Result` defines them.

        The filter continues from the state committed at `flow.start_ns`, if there is one, and
        discards older states. Overlapping intervals are therefore fused once. The masks are the
        image-sized outputs of `ChangeDetector` and `ActivityDetector`, for metric depth. `image`
        is the one at `flow.end_ns`.
        """
        self._frames = {
            t_ns: frame for t_ns, frame in self._frames.items() if t_ns >= flow.start_ns
        }
        if changed_mask is not None:
            changed_mask = _sample_cells(changed_mask, flow)
        if active_mask is not None:
            active_mask = _sample_cells(active_mask, flow)
        current = _DepthFrame(flow, image, changed_mask, active_mask)
        earlier = self._frames.get(flow.start_ns)
        maps = {}
        if "relative_depth" in requested:
            maps["relative_depth"] = self._estimate_relative_depth(current, earlier)
        if "time_to_contact" in requested:
            current.expansion = update_expansion(earlier.expansion if earlier else None, flow)
            time_s = compute_time_to_contact(current.expansion)
            maps["time_to_contact"] = time_s if self._is_warmed_up else np.full_like(time_s, np.nan)
        has_inputs = self._is_calibrated and self._poses.last_ns is not None
        if has_inputs and METRIC_OUTPUTS.intersection(requested):
            previous_offset_ns = self.pose_time_offset_ns or 0
            if commit_state:
                self._time_offset.add_flow(flow, self._get_rays(flow), self._poses)
            if abs((self.pose_time_offset_ns or 0) - previous_offset_ns) > _MAX_OFFSET_CHANGE_NS:
                earlier = None
            maps |= self._estimate_metric_depth(current, earlier)
        if commit_state:
            self._frames[flow.end_ns] = current
            if not self._is_warmed_up:
                self._travel_px += _measure_travel_px(flow)
        strides = {"time_to_contact": BLOCK_PX}
        return {
            name: upsample_image(
                maps[name], strides.get(name, flow.stride), self._size, cv2.INTER_NEAREST
            )
            for name in maps
            if name in requested
        }

    def _estimate_relative_depth(
        self, current: _DepthFrame, earlier: _DepthFrame | None
    ) -> np.ndarray:
        flow, rays = current.flow, self._get_rays(current.flow)
        to_earlier = estimate_egomotion(
            flow.displacement_px, flow.error_px, rays[..., :2], float(self._calibration.fx)
        )
        prior = earlier.relative if earlier else None
        current.relative = update_depth_state(prior, flow, rays, CameraMotion(to_earlier)).state
        return extract_inverse_depth(current.relative)[0]

    def _estimate_metric_depth(
        self, current: _DepthFrame, earlier: _DepthFrame | None
    ) -> dict[str, np.ndarray]:
        current.earlier, current.is_pending, flow = earlier, True, current.flow
        state = self._compute_metric_state(current, flow.end_ns - _MAX_POSE_DELAY_NS)
        self._pose_error = state.error
        if state.cells is None or state.moving_mask is None:
            return {}
        inverse_depth, confidence = extract_reliable_depth(
            state.cells, flow.stride, self._trim_edges
        )
        if state.translation_m is not None:
            fill_focus_of_expansion(
                inverse_depth,
                confidence,
                state.cells,
                self._get_rays(flow),
                flow.stride,
                state.translation_m,
            )
        if not state.drift.is_checked:
            inverse_depth[:], confidence[:] = np.nan, 0
        elif confidence.any():
            self._pose_error = ""
        moving_mask = state.moving_mask * np.uint8(255)
        return {"depth": 1 / inverse_depth, "confidence": confidence, "moving_mask": moving_mask}

    def _compute_metric_state(self, frame: _DepthFrame, oldest_ns: int) -> _MetricState:
        """Flow whose poses are late only propagates the state, and is fused once they arrive."""
        flow = frame.flow
        if frame.is_pending and flow.end_ns >= oldest_ns:
            earlier = frame.earlier
            prior = self._compute_metric_state(earlier, oldest_ns) if earlier else _MetricState()
            motion = self.estimate_motion(flow.start_ns, flow.end_ns)
            if motion is None:
                return _MetricState(error="no poses lie near the events' time")
            if not self._has_poses_until(flow.end_ns):
                return self._propagate_state(prior, flow, motion)
            frame.metric = self._fuse_step(prior, frame, motion)
        frame.earlier, frame.is_pending = None, False
        return frame.metric

    def _fuse_step(
        self, prior: _MetricState, frame: _DepthFrame, motion: CameraMotion
    ) -> _MetricState:
        flow, rays = frame.flow, self._get_rays(frame.flow)
        if frame.active_mask is not None:
            is_active = frame.active_mask > 127
            flow = flow._replace(error_px=np.where(is_active, flow.error_px, np.float32(np.inf)))
        update = update_depth_state(prior.cells, flow, rays, motion, True, frame.changed_mask)
        if not motion.has_baseline:
            return _MetricState(
                update.state, update.moving_mask, 0, _NO_BASELINE, None, prior.drift
            )
        if (
            update.outlier_fraction > _MAX_OUTLIER_FRACTION
            or abs(update.scale_ratio - 1) > _MAX_SCALE_ERROR
        ):
            rejected_ns = prior.rejected_ns + flow.end_ns - flow.start_ns
            rejected = _MetricState(None, None, rejected_ns, _POSE_MISMATCH, None, prior.drift)
            if rejected_ns > _MAX_REJECTION_NS:
                return rejected
            return self._propagate_state(replace(rejected, cells=prior.cells), flow, motion)
        if not self._is_warmed_up:
            return _MetricState(np.zeros_like(update.state), update.moving_mask)
        keyframe, drift = self._align_keyframe(update, prior, frame)
        drift_rad = drift.rad_per_s * (flow.end_ns - flow.start_ns) / NS_PER_S
        limit_precision(update.state, rays, motion.to_earlier, drift_rad)
        drift_deg_per_s = np.degrees(np.linalg.norm(drift.rad_per_s))
        error = _ROTATION_DRIFT.format(drift_deg_per_s) if drift_deg_per_s else ""
        return _MetricState(
            update.state, update.moving_mask, 0, error, keyframe, drift, motion.to_earlier[:3, 3]
        )

    def _align_keyframe(
        self, update: FilterUpdate, prior: _MetricState, frame: _DepthFrame
    ) -> tuple[Keyframe, RotationDrift]:
        """Fuse the parallax since `prior.keyframe` into `update`. Return the next keyframe."""
        flow, keyframe, drift = frame.flow, prior.keyframe, prior.drift
        if keyframe:
            keyframe = keyframe._replace(travel_px=keyframe.travel_px + _measure_travel_px(flow))
            if drift.is_checked and flow.end_ns - keyframe.aligned_ns < _MIN_ALIGNMENT_INTERVAL_NS:
                return keyframe, drift
        texture, rays = self._matcher.extract_texture(frame.image), self._get_rays(flow)
        if keyframe and (motion := self.estimate_motion(keyframe.t_ns, flow.end_ns)):
            alignment = self._matcher.align_texture(
                texture, keyframe, motion, get_mean(update.state), rays, flow.stride
            )
            alignment.offset_precision[update.moving_mask.view(bool)] = 0
            fuse_alignment(
                update, alignment.inverse_depth, alignment.precision, alignment.is_mismatch
            )
            age_s, step_s = (
                (flow.end_ns - t_ns) / NS_PER_S for t_ns in (keyframe.t_ns, keyframe.aligned_ns)
            )
            drift = update_rotation_drift(
                drift, alignment, rays, flow.stride, motion, age_s, step_s
            )
            if keyframe.travel_px < _MAX_KEYFRAME_TRAVEL_PX and age_s < _MAX_KEYFRAME_AGE_S:
                return keyframe._replace(aligned_ns=flow.end_ns), drift
        return self._matcher.create_keyframe(flow.end_ns, texture), drift

    def _propagate_state(
        self, prior: _MetricState, flow: FlowEstimate, motion: CameraMotion
    ) -> _MetricState:
        update = update_depth_state(prior.cells, flow, self._get_rays(flow), motion, measure=False)
        return replace(prior, cells=update.state, moving_mask=update.moving_mask)

    def _get_rays(self, flow: FlowEstimate) -> np.ndarray:
        height, width = flow.error_px.shape
        if (grid := (width, height, flow.stride)) not in self._rays:
            self._rays[grid] = compute_ray_grid(self._calibration.crop_and_scale(0, 0, *grid))
        return self._rays[grid]


def _sample_cells(mask: np.ndarray, flow: FlowEstimate) -> np.ndarray:
    """Sample an image-sized mask at the centres of the flow's cells."""
    rows, columns = (
        np.minimum(np.arange(count) * flow.stride + flow.stride // 2, side - 1)
        for count, side in zip(flow.error_px.shape, mask.shape, strict=True)
    )
    return mask[rows][:, columns]


def _measure_travel_px(flow: FlowEstimate) -> float:
    """Return the mean displacement of the cells where it exceeds its error, in image pixels."""
    lengths = cv2.magnitude(flow.displacement_px[..., 0], flow.displacement_px[..., 1])
    significant = lengths[lengths > 2 * flow.error_px]
    return flow.stride * float(significant.sum()) / max(len(significant), lengths.size / 10)
