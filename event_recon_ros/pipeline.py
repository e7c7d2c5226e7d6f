"""Turns ordered, filtered events into the outputs of one frame."""

from collections.abc import Collection

import cv2
import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.depth.estimator import METRIC_OUTPUTS, DepthEstimator
from event_recon_ros.depth.event_activity import ActivityDetector, ChangeDetector
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.events.bayer import BayerTiler
from event_recon_ros.flow.dis_flow import DisFlowEstimator
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.flow.model_flow import get_model_flow
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose, build_mount_matrix
from event_recon_ros.geometry.rectification import Rectifier
from event_recon_ros.image_ops import upsample_image
from event_recon_ros.inference.backend import BackendOptions
from event_recon_ros.inference.predictor import ModelInput, Predictor, StackingOptions
from event_recon_ros.models.loader import load_models
from event_recon_ros.postprocessing import ImagePostprocessor, PostprocessingOptions
from event_recon_ros.results import Result
from event_recon_ros.settings import OUTPUTS, Settings
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_FLOW_DERIVED_OUTPUTS = frozenset(OUTPUTS) - {"image", "stack"}
# A moving camera without events for this long has lost them.
_MIN_DROPOUT_NS = 60 * NS_PER_MS


class FramePipeline:
    """Owns every per-frame step for events on a `width` x `height` grid."""

    def __init__(self, width: int, height: int, settings: Settings, counts: Counters) -> None:
        self._size, self._counts, self._rectify = (width, height), counts, settings.rectify
        models = load_models(settings.model)
        self._tiler = (
            None if settings.bayer == "none" else BayerTiler(width, height, settings.bayer)
        )
        image_size = self._tiler.tiled_size if self._tiler else self._size
        backend_options = settings.select_options(BackendOptions)
        model_options = settings.select_options(StackingOptions), backend_options
        self._image_predictor = Predictor(models["image"], *image_size, *model_options)
        self._other_predictors = [
            Predictor(model, width, height, *model_options)
            for name, model in models.items()
            if name == model.spec.primary_output and "image" not in model.spec.outputs
        ]
        if settings.rectify and "flow" in models:
            raise InputError(f"rectify cannot be used with the flow of model={settings.model}")
        # A model's flow of the tiled Bayer mosaic is not that of the image.
        self._uses_model_flow = "flow_error" in models["image"].spec.outputs and not self._tiler
        self._postprocessor = ImagePostprocessor(
            *image_size, settings.select_options(PostprocessingOptions), self._tiler
        )
        self._flow_estimator = DisFlowEstimator(width, height, backend_options)
        self._depth_estimator = DepthEstimator(
            width, height, build_mount_matrix(settings.camera_mount), settings.trim_depth_edges
        )
        self._activity_detector = ActivityDetector(width, height)
        self._change_detector = ChangeDetector(width, height)
        self._last_event_ns: int | None = None
        self._is_in_dropout = False
        self._has_depth_model = "depth" in models
        self._calibration: Calibration | None = None
        self._source_calibration: Calibration | None = None
        self._rectifier: Rectifier | None = None
        self.needs_short_steps = models["image"].spec.takes_polarity
        self.backend_name = self._image_predictor.backend_name

    @property
    def depth_unavailable_reason(self) -> str:
        """Why there is no metric depth, or an empty string."""
        if self._is_in_dropout:
            return "no events arrive, although the poses show motion"
        return "" if self._has_depth_model else self._depth_estimator.depth_unavailable_reason

    @property
    def pose_time_offset_ns(self) -> int | None:
        return self._depth_estimator.pose_time_offset_ns

    def set_calibration(self, calibration: Calibration) -> Calibration:
        """Set the calibration of the `width` x `height` grid. Return that of the results."""
        if self._calibration is None or calibration != self._source_calibration:
            self._rectifier = Rectifier(calibration) if self._rectify else None
            self._calibration = self._rectifier.calibration if self._rectifier else calibration
            self._source_calibration = calibration
            self._depth_estimator.set_calibration(self._calibration)
        return self._calibration

    def add_pose(self, pose: Pose) -> None:
        self._depth_estimator.add_pose(pose)

    def add_angular_velocity(self, sample: AngularVelocity) -> None:
        self._depth_estimator.add_angular_velocity(sample)

    def clear_poses(self) -> None:
        self._depth_estimator.clear_poses()

    def add_events(self, events: Events) -> None:
        if len(events):
            if not self._image_predictor.has_new_events:
                self._detect_dropout(int(events.t[0]))
            self._last_event_ns, self._is_in_dropout = int(events.t[-1]), False
        self._activity_detector.add_events(events)
        self._change_detector.add_events(events)
        image_events = self._tiler.tile_events(events) if self._tiler else events
        # Another thread counts lost events too, so the update must not span this call.
        if overflow_count := self._image_predictor.add_events(image_events):
            self._counts.lost_events += overflow_count
        for predictor in self._other_predictors:
            predictor.add_events(events)

    def reset(self) -> None:
        """Clear all state except the poses and the calibration."""
        for predictor in (self._image_predictor, *self._other_predictors):
            predictor.reset()
        self._postprocessor.reset()
        self._flow_estimator.reset()
        self._depth_estimator.reset()
        self._activity_detector.reset()
        self._change_detector.reset()
        self._last_event_ns, self._is_in_dropout = None, False

    def compute_result(self, t_ns: int, requested: Collection[str]) -> Result:
        """Return the frame at `t_ns` with the image and the `requested` outputs."""
        self._counts.frames += 1
        outputs = self._compute_outputs(t_ns, requested)
        return Result(t_ns, **outputs, calibration=self._calibration, right=None)

    def advance_state(self, t_ns: int, requested: Collection[str]) -> None:
        """Advance the recurrent state, flow and depth to `t_ns` without producing a `Result`."""
        if self._image_predictor.has_new_events:
            self._compute_outputs(t_ns, requested)

    def _compute_outputs(self, t_ns: int, requested: Collection[str]) -> dict[str, np.ndarray]:
        if not self._image_predictor.has_new_events:
            self._detect_dropout(t_ns)
        inputs = self._stack_events(t_ns, requested)
        predictions = self._run_models(inputs)
        outputs = self._postprocess_predictions(predictions, requested)
        # Flow and depth are measured on the rectified image, so they need no resampling.
        outputs = self._rectify_outputs(outputs)
        derived = _FLOW_DERIVED_OUTPUTS.intersection(requested).difference(outputs)
        flow, is_keyframe = self._estimate_flow(t_ns, outputs["image"], derived)
        outputs |= self._estimate_depth(t_ns, outputs["image"], flow, derived, is_keyframe)
        if flow and "flow" in derived:
            outputs["flow"] = flow.compute_velocity(*self._size)
        if flow and "flow_error" in derived:
            outputs["flow_error"] = self._compute_flow_error(flow)
        if "stack" in requested:
            outputs["stack"] = self._image_predictor.render_stack_image()
        return outputs | {
            name: self._create_unknown_output(name) for name in derived.difference(outputs)
        }

    def _detect_dropout(self, t_ns: int) -> None:
        """Reset if the camera moved between the last event and `t_ns`: the state is then stale."""
        last_ns = self._last_event_ns
        if last_ns is None or t_ns - last_ns < _MIN_DROPOUT_NS:
            return
        if self._depth_estimator.has_view_changed(last_ns, t_ns):
            self._counts.resets += 1
            self.reset()
            self._is_in_dropout = True

    def _stack_events(
        self, t_ns: int, requested: Collection[str]
    ) -> dict[Predictor, ModelInput | None]:
        return {
            predictor: predictor.build_input(t_ns)
            for predictor in (self._image_predictor, *self._other_predictors)
            if any(name == "image" or name in requested for name in predictor.spec.outputs)
        }

    def _run_models(self, inputs: dict[Predictor, ModelInput | None]) -> dict[str, np.ndarray]:
        """Run each model. A non-finite image resets the pipeline and gives blank predictions."""
        predictions: dict[str, np.ndarray] = {}
        for predictor, model_input in inputs.items():
            predictions |= predictor.predict_outputs(model_input)
        # A recurrent network spreads a NaN quickly, so a sparse sample detects it.
        if np.isfinite(predictions["image"][::16, ::16].sum()):
            return predictions
        self._counts.resets += 1
        self.reset()
        return self._run_models(dict.fromkeys(inputs))

    def _postprocess_predictions(
        self, predictions: dict[str, np.ndarray], requested: Collection[str]
    ) -> dict[str, np.ndarray]:
        outputs = {
            name: predictions[name].copy()
            for name in predictions
            if name in requested and name != "image"
        }
        return outputs | {"image": self._postprocessor.process_image(predictions["image"])}

    def _rectify_outputs(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self._rectifier is None:
            return outputs
        return {name: self._rectifier.rectify_image(output) for name, output in outputs.items()}

    def _estimate_flow(
        self, t_ns: int, image: np.ndarray, derived: Collection[str]
    ) -> tuple[FlowEstimate | None, bool]:
        """Return the flow up to `t_ns`, and whether a later estimate may start at `t_ns`."""
        if not derived or self._is_in_dropout:
            self._flow_estimator.reset()
            return None, False
        if not self._uses_model_flow:
            return self._flow_estimator.estimate_flow(t_ns, image)
        flow, is_committed = get_model_flow(self._image_predictor)
        if flow and self._rectifier:
            displacement_px, error_px = self._rectifier.rectify_flow(
                flow.displacement_px, flow.error_px, flow.stride
            )
            flow = flow._replace(displacement_px=displacement_px, error_px=error_px)
        return flow, is_committed

    def _compute_flow_error(self, flow: FlowEstimate) -> np.ndarray:
        scale = np.float32(flow.stride * NS_PER_S / (flow.end_ns - flow.start_ns))
        error = np.where(np.isfinite(flow.error_px), flow.error_px * scale, np.float32(np.nan))
        return upsample_image(error, flow.stride, self._size, cv2.INTER_NEAREST)

    def _estimate_depth(
        self,
        t_ns: int,
        image: np.ndarray,
        flow: FlowEstimate | None,
        derived: Collection[str],
        commit_state: bool,
    ) -> dict[str, np.ndarray]:
        self._depth_estimator.discard_old_poses(t_ns)
        if not METRIC_OUTPUTS.intersection(derived):
            self._activity_detector.reset()
            self._change_detector.reset()
        if flow is None:
            return {}
        masks = self._rectify_outputs(self._detect_event_masks(flow, derived))
        return self._depth_estimator.estimate_depth(flow, derived, commit_state, image, **masks)

    def _detect_event_masks(
        self, flow: FlowEstimate, derived: Collection[str]
    ) -> dict[str, np.ndarray]:
        """Return the mask arguments of `estimate_depth`, if metric outputs are requested."""
        if not METRIC_OUTPUTS.intersection(derived):
            return {}
        masks = {"active_mask": self._activity_detector.detect_activity(flow.end_ns)}
        motion = self._depth_estimator.estimate_motion(flow.start_ns, flow.end_ns)
        if not (motion and motion.is_stationary):
            self._change_detector.reset()
        elif (changed_mask := self._change_detector.detect_changes(flow.end_ns)) is not None:
            masks["changed_mask"] = changed_mask
        return masks

    def _create_unknown_output(self, name: str) -> np.ndarray:
        width, height = self._size
        if name == "moving_mask":
            return np.zeros((height, width), np.uint8)
        shape = (height, width, 2) if name == "flow" else (height, width)
        return np.full(shape, 0 if name == "confidence" else np.nan, np.float32)
