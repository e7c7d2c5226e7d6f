"""Replays a recording in the node, with services to pause and step."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from event_recon_ros.formats.readers.registry import open_recording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.live.health import InputStatus
from event_recon_ros.live.player import Player
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.lockstep import LockstepBarrier
from event_recon_ros.ros.replay_publishers import ReplayPublishers


def open_replay(options: NodeOptions, source: RecordingOptions) -> Recording:
    if options.demo:
        # The simulator takes long to import, and only the demo needs it.
        from event_recon_ros.simulation.recording import demo_recording

        return demo_recording(source)
    return open_recording(options.bag, **vars(source))


class ReplayInput:
    """Feeds the worker from `recording`, once `player` is started and `is_output_ready`."""

    def __init__(
        self,
        node: Node,
        context: InputContext,
        recording: Recording,
        is_output_ready: Callable[[bool], bool],
    ) -> None:
        self._node, self._is_output_ready = node, is_output_ready
        context.frames.set_event_frame(recording.frame_id)
        if calibration := recording.get_optional_calibration():
            context.worker.set_calibration(calibration)
        self._barrier = LockstepBarrier(node, context) if context.options.lockstep_topic else None
        self._publishers = ReplayPublishers(node, context, self._is_downstream_ready)
        self.player = Player(
            recording, context.worker, context.counts, context.options, self._publishers
        )
        # The services control the right camera's player too, if there is one.
        self.controlled_players = [self.player]
        self._services = [
            node.create_service(SetBool, "~/pause", self._on_pause),
            node.create_service(Trigger, "~/step", self._on_step),
        ]

    def get_stamp_ns(self, t_ns: int) -> int:
        return t_ns

    def get_status(self) -> InputStatus:
        if self.player.is_finished:
            return InputStatus("the replay has ended")
        if self.player.is_paused:
            return InputStatus("the replay is paused")
        return InputStatus(self._barrier.warning if self._barrier else "")

    def wait_for_downstream(self, stamp_ns: int) -> None:
        if self._barrier:
            self._barrier.wait_for_response(stamp_ns)

    def close(self) -> None:
        self.player.stop()
        self._publishers.close()
        if self._barrier:
            self._barrier.close()
        for service in self._services:
            self._node.destroy_service(service)

    def _is_downstream_ready(self, is_discovery_over: bool) -> bool:
        return self._is_output_ready(is_discovery_over) and not (
            self._barrier and self._barrier.warning
        )

    def _on_pause(self, request: Any, response: Any) -> Any:
        for player in self.controlled_players:
            player.set_paused(request.data)
        response.success = True
        return response

    def _on_step(self, request: Any, response: Any) -> Any:
        response.success = not self.player.is_finished
        if response.success:
            for player in self.controlled_players:
                player.step()
        else:
            response.message = "the replay has ended"
        return response
