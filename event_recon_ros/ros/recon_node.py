"""The lifecycle node, which connects a live or replayed input, the worker and the outputs."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_srvs.srv import Trigger

from event_recon_ros.counters import Counters
from event_recon_ros.errors import USER_ERRORS, InputError, describe_error
from event_recon_ros.formats.recording import Recording
from event_recon_ros.live.health import HealthMonitor, HealthReport, RejectedMessageLogger
from event_recon_ros.live.warm_up import warm_up_pipeline
from event_recon_ros.live.worker import Worker, WorkerMode
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.results import Result
from event_recon_ros.ros.calibration_input import load_live_calibration
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.diagnostics import DiagnosticsPublisher
from event_recon_ros.ros.frames import FrameResolver
from event_recon_ros.ros.live_input import LiveInput
from event_recon_ros.ros.outputs import OutputPublishers
from event_recon_ros.ros.parameters import declare_parameters
from event_recon_ros.ros.replay_input import ReplayInput, open_replay
from event_recon_ros.ros.stereo_input import StereoInput
from event_recon_ros.ros.stereo_nodes import build_left_options, build_right_arguments
from event_recon_ros.settings import RUNTIME_PARAMETERS, Settings

_NOT_ACTIVE = "the node is not active"
_INPUT_POLL_PERIOD_S = 0.005
_log = logging.getLogger(__name__)


class ReconNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the model and advertises the outputs. Activating starts the input.

    With `camera:=stereo`, this is the left camera's node, and it controls `right_node`, which the
    same executor must spin. `node_arguments` are those of `LifecycleNode`.
    """

    def __init__(self, **node_arguments: Any) -> None:
        super().__init__(
            "event_recon", automatically_declare_parameters_from_overrides=True, **node_arguments
        )
        values = declare_parameters(self)
        self._settings = Settings.from_mapping(values)
        self._source = RecordingOptions.from_mapping(values)
        self._options = NodeOptions.from_mapping(values)
        self._side = "right" if self._options.stereo_left_frame else "left"
        self.right_node: ReconNode | None = None
        if self._source.camera == "stereo" and self._side == "left":
            self._options = build_left_options(self, self._options)
            self.right_node = ReconNode(**build_right_arguments(self, self._options))
        self._recording: Recording | None = None
        self._outputs: OutputPublishers | None = None
        self._input_context: InputContext | None = None
        self._input: LiveInput | ReplayInput | None = None
        self._stereo: StereoInput | None = None
        self._transition_error: Exception | None = None
        self._is_autostarting = False
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self.create_service(Trigger, "~/reset", self._on_reset)
        DiagnosticsPublisher(self, self._get_health_report, self._options.diagnostics_period)

    def run_autostart(self) -> None:
        """Configure and activate if `autostart` is set. Raises the error of a failed transition."""
        self._is_autostarting = self._options.autostart
        if self._is_autostarting:
            for trigger_transition in (self.trigger_configure, self.trigger_activate):
                trigger_transition()
                if self._transition_error:
                    raise self._transition_error
        self._is_autostarting = False

    def is_running(self) -> bool:
        """Raises the exception that ended one of the node's threads."""
        if self.right_node:
            self.right_node.is_running()
        if self._input_context and (failure := self._input_context.worker.failure):
            raise failure
        if isinstance(self._input, ReplayInput) and self._outputs:
            if failure := self._input.player.failure:
                raise failure
            if self._input.player.is_finished and self._options.exit_at_end:
                self._outputs.wait_until_delivered()
                return False
        return True

    def close(self) -> None:
        self._clean_up()
        if self.right_node:
            self.right_node.destroy_node()
        self.destroy_node()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._configure)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._activate)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._deactivate)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._clean_up)

    on_shutdown = on_cleanup

    def _run_transition(self, transition: Callable[[], None]) -> TransitionCallbackReturn:
        # rclpy would discard the exception.
        self._transition_error = None
        try:
            transition()
        except Exception as error:
            self._transition_error = error
            self._deactivate()
            if not self._is_autostarting:
                self.get_logger().error(describe_error(error))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _configure(self) -> None:
        if self._options.is_replay:
            self._recording = self._open_replay(self._source)
        elif (source := self._get_live_source()).calibration:
            load_live_calibration(source, source.topic)
        self._backend_name = warm_up_pipeline(self._settings)
        self._outputs = OutputPublishers(self, self._settings.outputs, self._options)
        if self.right_node:
            self.right_node._configure()

    def _open_replay(self, source: RecordingOptions) -> Recording:
        recording = open_replay(self._options, source)
        return recording.right if recording.right and self._side == "right" else recording

    def _get_live_source(self) -> RecordingOptions:
        source = self._source
        return source.select_camera(self._side) if source.camera == "stereo" else source

    def _activate(self) -> None:
        options, counts = self._options, Counters()
        mode = WorkerMode(
            is_on_request=bool(options.sync),
            has_idle_timeout=not options.is_replay,
            may_skip_frames=not options.is_lockstep,
        )
        worker = Worker(
            self._settings, counts, self._publish_result, self._get_requested_outputs, mode
        )
        rejection_logger = RejectedMessageLogger(counts)
        frames = FrameResolver(self, options, rejection_logger)
        self._input_context = InputContext(options, worker, counts, frames, rejection_logger)
        self._health = HealthMonitor(worker, counts, self._backend_name)
        self._stereo = StereoInput(self, self._input_context) if options.stereo_partner else None
        worker.start()
        if self._recording:
            self._input = ReplayInput(
                self, self._input_context, self._recording, self._is_output_ready
            )
            self._input.player.start()
        else:
            self._input = LiveInput(self, self._input_context, self._get_live_source())
        if self.right_node:
            self.right_node._activate()
            right_input = self.right_node._input
            if isinstance(self._input, ReplayInput) and isinstance(right_input, ReplayInput):
                self._input.controlled_players.append(right_input.player)
        _log.info("ready: %s with %s", self._settings.model, self._backend_name)

    def _deactivate(self) -> None:
        if self.right_node:
            self.right_node._deactivate()
        if self._input:
            self._input.close()
        if self._input_context:
            self._input_context.worker.stop()
            self._input_context.frames.close()
        if self._stereo:
            self._stereo.close()
        self._input = self._input_context = self._stereo = None

    def _clean_up(self) -> None:
        self._deactivate()
        if self._outputs:
            self._outputs.close()
        self._outputs = self._recording = None
        if self.right_node:
            self.right_node._clean_up()

    def _get_requested_outputs(self) -> set[str]:
        assert self._outputs
        subscribed = self._outputs.get_subscribed_outputs()
        return self._stereo.select_outputs(subscribed) if self._stereo else subscribed

    def _is_output_ready(self, is_discovery_over: bool) -> bool:
        """Whether a replay may start. A left camera's starts just after the right camera's."""
        options, outputs, stereo = self._options, self._outputs, self._stereo
        if stereo and not stereo.has_images:
            return False
        if is_discovery_over and not (options.lockstep_topic or options.stereo_left_frame):
            return True
        return bool(outputs and outputs.get_subscribed_outputs())

    def _publish_result(self, result: Result) -> None:
        assert self._outputs and self._input and self._input_context
        stamp_ns, rectified_pair = self._input.get_stamp_ns(result.t), None
        if self._stereo:
            subscribed = self._outputs.get_subscribed_outputs()
            result, rectified_pair = self._stereo.match_frame(result, stamp_ns, subscribed)
        self._outputs.publish(result, stamp_ns, self._input_context.frames, rectified_pair)
        if isinstance(self._input, ReplayInput):
            self._input.wait_for_downstream(stamp_ns)

    def _get_health_report(self) -> HealthReport:
        if self._input:
            status = self._input.get_status()
            if self._stereo:
                status.warning = status.warning or self._stereo.warning
                status.values["unpaired_frames"] = str(self._stereo.unpaired_frame_count)
            return self._health.get_report(status)
        if self._transition_error:
            return HealthReport("ERROR", describe_error(self._transition_error), {})
        return HealthReport("WARN", _NOT_ACTIVE, {})

    def _on_reset(self, request: Any, response: Any) -> Any:
        if self.right_node:
            self.right_node._on_reset(request, response)
        response.success = self._input_context is not None
        if self._input_context:
            self._input_context.worker.reset()
        else:
            response.message = _NOT_ACTIVE
        return response

    def _on_set_parameters(self, parameters: list[Any]) -> SetParametersResult:
        values = {parameter.name: parameter.value for parameter in parameters}
        changes = {name: values[name] for name in RUNTIME_PARAMETERS if name in values}
        try:
            settings = replace(self._settings, **changes)
            if changes:
                self._validate_settings(settings)
            if "start" in values:
                self._seek(replace(self._source, start=values["start"]))
        except USER_ERRORS as error:
            return SetParametersResult(successful=False, reason=describe_error(error))
        self._settings = settings
        if self._input_context:
            self._input_context.worker.set_settings(settings)
        if self.right_node:
            return self.right_node._on_set_parameters(parameters)
        return SetParametersResult(successful=True)

    def _validate_settings(self, settings: Settings) -> None:
        """Load the model on another thread, while this one keeps reading the input topics."""
        with ThreadPoolExecutor(1, "model_loader") as pool:
            future = pool.submit(warm_up_pipeline, settings)
            while not wait([future], _INPUT_POLL_PERIOD_S).done:
                if isinstance(self._input, LiveInput):
                    self._input.process_pending_messages()
        self._backend_name = future.result()

    def _seek(self, source: RecordingOptions) -> None:
        if not self._options.is_replay:
            raise InputError("start can be set only with bag or demo")
        recording = self._open_replay(source)
        next(recording.events())  # raises InputError if start is after the last event
        self._source, self._recording = source, recording
        if isinstance(self._input, ReplayInput):
            self._input.player.seek(recording)
