from pathlib import Path

import pytest
import yaml

from event_recon_ros import InputError
from event_recon_ros.ros.detectors import (
    build_yolact_parameters,
    build_yolo_arguments,
    read_yolo_argument_names,
)


def test_yolo_reads_the_nodes_topics_and_gets_its_own_arguments(tmp_path):
    names = ("model", "threshold", "use_tracking", "use_3d", "target_frame", "iou")
    launch_file = tmp_path / "yolo.launch.py"
    launch_file.write_text("".join(f'DeclareLaunchArgument(\n  "{name}",\n)\n' for name in names))
    arguments = {"namespace": "front", "use_3d": "true", "frame_id": "eye", "model": "cgan"}
    arguments |= {"threshold": "0.25", "use_tracking": "false", "target_frame": ""}
    actual = build_yolo_arguments(arguments, read_yolo_argument_names(launch_file))
    expected = {
        "input_image_topic": "/front/event_recon/image",
        "input_depth_topic": "/front/event_recon/depth/image",
        "depth_image_units_divisor": "1",
        "target_frame": "eye",
        "threshold": "0.25",
        "use_3d": "True",
        "use_tracking": "False",
    }
    assert expected.items() <= actual.items()
    assert not {"model", "namespace", "iou"} & set(actual)


def test_yolact_requires_its_source_directory_and_weights():
    with pytest.raises(InputError, match="requires yolact_path and detector_model"):
        build_yolact_parameters({})
    arguments = {"yolact_path": "src/yolact", "detector_model": "base.pth", "top_k": "9"}
    actual = build_yolact_parameters(arguments | {"crop_masks": "false", "score_threshold": ""})
    expected = {
        "image_topic": "/event_recon/image",
        "model_path": "base.pth",
        "yolact_path": "src/yolact",
        "top_k": 9,
        "crop_masks": False,
        "score_threshold": 0.0,
    }
    assert expected.items() <= actual.items()
    with pytest.raises(InputError, match="top_k must be a whole number"):
        build_yolact_parameters(arguments | {"top_k": "all"})


def test_rviz_shows_depth_in_a_fixed_range_and_no_two_channel_flow():
    layout = yaml.safe_load((Path(__file__).parents[1] / "config" / "reconstruct.rviz").read_text())
    displays = {
        display["Topic"]["Value"].removeprefix("event_recon/"): display
        for display in layout["Visualization Manager"]["Displays"]
    }
    assert set(displays) == {
        "stack",
        "image",
        "flow/color",
        "depth/color",
        "depth/image",
        "depth/points",
    }
    depth = displays["depth/image"]
    assert (depth["Normalize Range"], depth["Min Value"] < depth["Max Value"]) == (False, True)
