"""The objects that one activation of the node shares among its inputs."""

from typing import NamedTuple

from event_recon_ros.counters import Counters
from event_recon_ros.live.health import RejectedMessageLogger
from event_recon_ros.live.worker import Worker
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.ros.frames import FrameResolver


class InputContext(NamedTuple):
    options: NodeOptions
    worker: Worker
    counts: Counters
    frames: FrameResolver
    rejection_logger: RejectedMessageLogger
