"""Topic conventions of recorded bags."""

from posixpath import dirname

from event_recon_ros.time_units import NS_PER_S

# The frame of written IMU samples, whose axes need not be those of the camera.
IMU_FRAME_ID = "event_camera_imu_frame"
IMAGE_TYPE = "sensor_msgs/msg/Image"
GROUND_TRUTH_TOPIC_NAMES = ("flow", "depth_image_raw")
TRIGGER_TYPE, TRIGGER_TOPIC_NAME = "sensor_msgs/msg/TimeReference", "trigger"
# The largest expected difference between a recording time and the timestamps in its message.
SEEK_MARGIN_NS = NS_PER_S


def filter_sibling_topics(event_topic: str, topics: list[str]) -> list[str]:
    """Return those of `topics` that are in the namespace of `event_topic`."""
    return [topic for topic in topics if dirname(topic) == dirname(event_topic)]


def get_stereo_side(topic: str) -> str:
    """Return "left" or "right" if `topic` names a side, and otherwise an empty string."""
    return next((side for side in ("left", "right") if side in topic.lower()), "")
