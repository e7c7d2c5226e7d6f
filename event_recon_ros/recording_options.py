"""Options for reading a recording. Standard library only: the launch files import it."""

from dataclasses import dataclass, replace

from event_recon_ros.errors import InputError
from event_recon_ros.options import Options, option


@dataclass(frozen=True)
class RecordingOptions(Options):
    """Selects the part of a recording to read, and supplies what its file does not state."""

    camera: str = option(
        "left",
        "Which camera of a pair. stereo reconstructs both, and gives depth without poses.",
        ("left", "right", "stereo"),
    )
    topic: str = option("", "The event topic. Empty picks the only one there is.")
    right_topic: str = option(
        "", "With camera stereo, the right camera's event topic. Empty picks it by name."
    )
    calibration: str = option("", "A ROS or Kalibr YAML file, or a calib.txt, to use instead.")
    start: float = option(0.0, "Seconds to skip at the start of a recording.", within=(0, 1e9))
    duration: float = option(0.0, "Seconds to read. 0 reads to the end.", within=(0, 1e9))
    ground_truth: str = option(
        "", "A file of poses, flow or depth to use before the recording's own."
    )
    width: int = option(0, "The sensor's width in a recording. 0 finds it out.")
    height: int = option(0, "The sensor's height in a recording. 0 finds it out.")
    columns: str = option("", "The order of a text file's columns, such as x,y,p,t.")
    time_unit: str = option(
        "auto", "The unit of the times in a text or array file.", ("auto", "s", "ms", "us", "ns")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.camera != "stereo" and self.right_topic:
            raise InputError(f"right_topic needs camera=stereo, not camera={self.camera}")
        if self.camera == "stereo" and self.topic and self.topic == self._get_right_topic():
            raise InputError(f"camera=stereo needs a right_topic other than topic={self.topic}")

    def select_camera(self, side: str) -> "RecordingOptions":
        """Return the options of the "left" or "right" camera of a pair."""
        topic = self._get_right_topic() if side == "right" else self.topic
        return replace(self, camera=side, topic=topic, right_topic="")

    def _get_right_topic(self) -> str:
        return self.right_topic or self.topic.replace("left", "right")
