"""Connects detectors to the node's topics. `detect.launch.py` imports this."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from event_recon_ros.errors import InputError
from event_recon_ros.options import Options, option
from event_recon_ros.settings import DEFAULT_FRAME_ID

# The package of each detector, and how to install it.
DETECTORS = {
    "yolo": ("yolo_bringup", "build https://github.com/mgonzs13/yolo_ros, and source it"),
    "yolact": (
        "yolact_ros2",
        "see docs/detectors.md, or use detector:=yolo detector_model:=yolo11n-seg.pt for masks",
    ),
}
# Arguments of yolo_ros that have another meaning in reconstruct.launch.py.
_SHARED_NAMES = ("model", "device", "namespace")
_RELIABLE = "1"


@dataclass(frozen=True)
class YolactOptions(Options):
    """The parameters of `yolact_ros2_node` that are launch arguments."""

    yolact_path: str = option("", "A checkout of YOLACT.")
    score_threshold: float = option(0.0, "The lowest score of a detection.", within=(0, 1))
    top_k: int = option(5, "The most detections in an image.", within=(1, 1000))
    crop_masks: bool = option(True, "Crop each mask to its box.")
    publish_visualization: bool = option(True, "Publish the annotated image.")
    display_visualization: bool = option(False, "Show the annotated image in a window.")
    publish_namespace: str = option("/yolact_ros2", "The prefix of the published topics.")


YOLACT_ARGUMENTS = [spec.name for spec in fields(YolactOptions)]


def read_yolo_argument_names(launch_file: Path) -> list[str]:
    """yolo_ros declares most arguments in an `OpaqueFunction`, where `launch` cannot list them."""
    names = re.findall(r"""DeclareLaunchArgument\(\s*["'](\w+)""", launch_file.read_text())
    return [name for name in names if name not in _SHARED_NAMES]


def build_yolo_arguments(
    arguments: Mapping[str, str], forwarded_names: Collection[str] = ()
) -> dict[str, str]:
    """Return the arguments of `yolo.launch.py`. `forwarded_names` are copied from `arguments`."""
    yolo_arguments = {
        "input_image_topic": _get_output_topic(arguments, "image"),
        "input_depth_topic": _get_output_topic(arguments, "depth/image"),
        "input_depth_info_topic": _get_output_topic(arguments, "depth/camera_info"),
        **{f"{name}_reliability": _RELIABLE for name in ("image", "depth_image", "depth_info")},
        # yolo_ros assumes millimetres by default.
        "depth_image_units_divisor": "1",
        "target_frame": arguments.get("frame_id") or DEFAULT_FRAME_ID,
        "device": arguments.get("detector_device", ""),
        "model": arguments.get("detector_model", ""),
        **{name: arguments[name] for name in forwarded_names if arguments.get(name)},
    }
    # yolo_ros evaluates its flags as Python expressions.
    return {
        name: value.capitalize() if value.lower() in ("true", "false") else value
        for name, value in yolo_arguments.items()
        if value
    }


def build_yolact_parameters(arguments: Mapping[str, str]) -> dict[str, object]:
    """Return the parameters of `yolact_ros2_node`, which has no default for either path."""
    if missing := [name for name in ("yolact_path", "detector_model") if not arguments.get(name)]:
        raise InputError(f"detector:=yolact requires {' and '.join(missing)}")
    options = YolactOptions.from_mapping({name: text for name, text in arguments.items() if text})
    return asdict(options) | {
        "image_topic": _get_output_topic(arguments, "image"),
        "model_path": arguments["detector_model"],
    }


def _get_output_topic(arguments: Mapping[str, str], name: str) -> str:
    return posixpath.join("/", arguments.get("namespace", ""), "event_recon", name)
