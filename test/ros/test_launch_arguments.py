"""The launch files' logic, which does not need the `launch` package."""

import subprocess
import sys
from pathlib import Path

import pytest

from event_recon_ros import InputError

LAUNCH_FILE = str(Path(__file__).parents[2] / "launch" / "reconstruct.launch.py")


@pytest.fixture
def launch_arguments(executable):
    from event_recon_ros.ros import launch_arguments

    return launch_arguments


@pytest.mark.parametrize("target", [["event_recon", "reconstruct.launch.py"], [LAUNCH_FILE]])
def test_a_misspelled_argument_is_rejected(launch_arguments, target):
    command = ["ros2", "launch", *target, "rviz:=false", "iou:=0.5"]
    launch_arguments.check_argument_names(LAUNCH_FILE, command, ["iou"])
    with pytest.raises(InputError, match=r"no argument bagg: did you mean bag\?"):
        launch_arguments.check_argument_names(LAUNCH_FILE, [*command, "bagg:=x"], ["iou"])
    # The arguments of a file that includes ours are not ours to check.
    command = ["ros2", "launch", "my_robot", "reconstruct.launch.py", "lidar:=true"]
    launch_arguments.check_argument_names(LAUNCH_FILE, command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rviz": "true"}, "rviz2 is not installed"),
        ({"rviz": "ture"}, "rviz must be true or false"),
        ({"params_file": "missing.yaml"}, "missing.yaml cannot be read"),
    ],
)
def test_missing_prerequisites_are_errors(
    launch_arguments, monkeypatch, tmp_path, arguments, cause
):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    with pytest.raises(InputError, match=cause):
        launch_arguments.check_prerequisites(arguments)


def test_arguments_override_the_parameter_file(launch_arguments, probe, start_node):
    from probe_helpers import call_service
    from rcl_interfaces.srv import GetParameters

    params_file = Path(LAUNCH_FILE).parents[1] / "config" / "reconstruct.yaml"
    arguments = {"params_file": str(params_file), "shift_ms": "10", "frame_id": "y", "rate": ""}
    paths = launch_arguments.write_params_files(arguments)
    start_node(*(word for path in paths for word in ("--params-file", path)))
    names = ["shift_ms", "frame_id", "rate"]
    shift, frame, rate = call_service(probe, GetParameters, "get_parameters", names=names).values
    assert (shift.string_value, frame.string_value, rate.double_value) == ("10", "y", 1)


def test_parameter_files_are_deleted_at_exit(executable):
    program = (
        "from event_recon_ros.ros.launch_arguments import write_params_files\n"
        "(path,) = write_params_files({'demo': 'true'})\n"
        "assert path.exists(); print(path.parent)"
    )
    directory = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    assert directory and not Path(directory).exists()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"ROS_DISTRO": "jazzy"}, ["FASTRTPS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "lyrical"}, ["FASTDDS_DEFAULT_PROFILES_FILE"]),
        ({"ROS_DISTRO": "jazzy", "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}, []),
    ],
)
def test_the_dds_profile_variable_matches_the_distribution(environment, expected):
    from event_recon_ros.ros.dds_profile import get_profile_environment

    assert list(get_profile_environment(environment, Path("config"))) == expected
