"""These tests run the installed node in its own process, over real rclpy and DDS."""

import os
import signal
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def executable():
    missing = [name for name in ("rclpy", "dvs_msgs", "event_camera_msgs") if not find_spec(name)]
    if missing or not os.environ.get("EVENT_RECON_ISOLATED"):
        reason = f"needs {', '.join(missing) or 'an isolated network'}: run scripts/test"
        is_required = os.environ.get("EVENT_RECON_REQUIRE_ROS") or os.environ.get("CI")
        (pytest.fail if is_required else pytest.skip)(reason)
    from ament_index_python import get_package_prefix

    return Path(get_package_prefix("event_recon"), "lib", "event_recon", "reconstruct")


@pytest.fixture
def probe(executable):
    import rclpy

    from event_recon_ros.benchmark.ros.probe import Probe

    rclpy.init(args=[])
    node = Probe()
    yield node
    node.destroy_node()
    rclpy.shutdown()


class NodeProcess(subprocess.Popen):
    def __init__(self, executable, log_path, arguments, parameters):
        # Tests wait for diagnostics. This period still exceeds the node's graph polling period.
        parameters = {"diagnostics_period": 0.25} | parameters
        pairs = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
        self.log_path = log_path
        with log_path.open("w") as log:
            command = [executable, "--ros-args", *arguments, *pairs]
            super().__init__(command, stdout=log, stderr=log, cwd=log_path.parent)

    @property
    def log(self):
        return self.log_path.read_text()

    def stop(self, signal_number=signal.SIGINT):
        self.send_signal(signal_number)
        return self.wait(20)


@pytest.fixture
def start_node(executable, tmp_path):
    processes = []

    def start(*arguments, **parameters):
        processes.append(
            NodeProcess(executable, tmp_path / f"{len(processes)}.log", arguments, parameters)
        )
        return processes[-1]

    yield start
    for process in processes:
        try:
            process.stop()
        finally:
            process.kill()
            print(process.log)
        assert "Traceback" not in process.log
