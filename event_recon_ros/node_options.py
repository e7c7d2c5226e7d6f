"""Options of the ROS node. Standard library only: the launch files import it."""

from dataclasses import dataclass, fields

from event_recon_ros.errors import InputError
from event_recon_ros.options import Options, option
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.settings import OUTPUTS, RUNTIME_PARAMETERS, Settings


@dataclass(frozen=True)
class NodeOptions(Options):
    """Options that the library and the command line do not have."""

    bag: str = option("", "A recording to replay instead of subscribing to an event topic.")
    demo: bool = option(False, "Replay a simulated scene.")
    rate: float = option(1.0, "Replay speed, as a multiple of real time.", within=(0.001, 1000))
    loop: bool = option(False, "Restart the replay when it ends.")
    exit_at_end: bool = option(False, "Exit when the replay ends.")
    start_paused: bool = option(False, "Start the replay paused, for ~/pause and ~/step.")
    lockstep: bool = option(False, "Slow the replay down instead of skipping frames.")
    lockstep_topic: str = option(
        "",
        "A downstream node's output. After each frame, the replay waits for a message with the "
        "frame's stamp on this topic. It implies lockstep.",
    )
    publish_clock: bool = option(True, "Publish /clock during a replay.")
    publish_tf: bool = option(True, "Publish the recording's poses on /tf during a replay.")
    sync: str = option(
        "",
        "Compute frames at the stamps of this topic, at hardware triggers (triggers), at a "
        "recording's grayscale frames (frames), or at stamps that are multiples of shift_ms "
        "(clock). Empty computes one every shift_ms from the first event.",
    )
    autostart: bool = option(True, "Configure and activate the lifecycle node at start-up.")
    diagnostics_period: float = option(1.0, "Seconds between diagnostics.", within=(0.05, 60))
    camera_info_topic: str = option("camera_info", "The CameraInfo topic.")
    pose_topic: str = option("pose", "The topic of the optical frame's PoseStamped.")
    odometry_topic: str = option(
        "odometry", "The Odometry topic. The default also selects the only one on the graph."
    )
    imu_topic: str = option(
        "imu", "The Imu topic, whose gyroscope refines the poses' rotation. Empty disables it."
    )
    odom_frame: str = option(
        "odom",
        "The fixed frame of poses from /tf. If the camera is not below it, the root of the "
        "camera's tree is used. Empty disables poses from /tf.",
    )
    frame_id: str = option(
        "",
        "The outputs' frame. Empty selects the input's optical frame, or else "
        "event_camera_optical_frame.",
    )
    frame_alias: str = option(
        "",
        "A second name for the outputs' frame, linked to it on /tf_static. The launch files set "
        "it for rviz and for YOLO's 3D boxes.",
    )
    right_frame_id: str = option(
        "right_optical_frame", "With camera stereo, the right camera's optical frame."
    )
    stereo_partner: str = option(
        "",
        "For the left camera of a pair: the right camera's node, such as /right/event_recon. Its "
        "images add stereo depth. camera:=stereo sets it.",
    )
    stereo_left_frame: str = option(
        "",
        "For the right camera of a pair: the left camera's optical frame, to which /tf_static "
        "links this one by the calibration's baseline. camera:=stereo sets it.",
    )
    base_frame: str = option(
        "base_link",
        "~/scan is parallel to this frame's xy plane if /tf_static links it to the camera. "
        "Otherwise the camera is assumed to be level.",
    )
    scan_min_height: float = option(
        -0.1, "The lowest points in ~/scan, in metres above the camera.", within=(-1000, 1000)
    )
    scan_max_height: float = option(
        0.5, "The highest points in ~/scan, in metres above the camera.", within=(-1000, 1000)
    )
    scan_min_range: float = option(0.1, "The minimum range of ~/scan, in metres.")
    scan_max_range: float = option(10.0, "The maximum range of ~/scan, in metres.")

    @property
    def is_replay(self) -> bool:
        return bool(self.bag or self.demo)

    @property
    def is_lockstep(self) -> bool:
        return self.lockstep or bool(self.lockstep_topic)

    @property
    def sync_topic(self) -> str:
        """`sync` if it names a topic, otherwise an empty string."""
        return "" if self.sync in ("triggers", "frames", "clock") else self.sync

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bag and self.demo:
            raise InputError("bag and demo are both set: choose one")
        if self.is_replay and self.sync_topic:
            raise InputError(
                f"for a recording, sync must be frames, triggers or clock, not {self.sync}"
            )
        if not self.is_replay and self.sync == "frames":
            raise InputError("sync:=frames requires a recording: name the other camera's topic")
        if not self.is_replay and (self.is_lockstep or self.start_paused):
            raise InputError("lockstep, lockstep_topic and start_paused require bag or demo")
        for quantity in ("height", "range"):
            low, high = (getattr(self, f"scan_{limit}_{quantity}") for limit in ("min", "max"))
            if low >= high:
                raise InputError(
                    f"scan_min_{quantity}={low:g} must be below scan_max_{quantity}={high:g}"
                )


NODE_FIELDS = tuple(
    spec for group in (NodeOptions, RecordingOptions, Settings) for spec in fields(group)
)
# The node computes an output only while someone subscribes to it, so it can offer them all.
NODE_DEFAULTS = {**{spec.name: spec.default for spec in NODE_FIELDS}, "outputs": OUTPUTS}
# Setting `start` seeks in a replay.
WRITABLE_PARAMETERS = (*RUNTIME_PARAMETERS, "start")
