"""The node's process: signals, start-up, and one-line error reports."""

import logging
import os
import signal
import sys
import threading

from event_recon_ros.errors import USER_ERRORS, InputError, describe_error

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SPIN_TIMEOUT_S = 0.2


def main() -> int:
    # Start-up has no state to save, and an exception inside the JIT compiler prints a traceback.
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: os._exit(0))
    try:
        _run_node()
    except USER_ERRORS as error:
        print(f"event_recon: error: {describe_error(error)}", file=sys.stderr)
        return 1
    return 0


def _run_node() -> None:
    import cv2
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from event_recon_ros.ros.diagnostics import RosLogHandler
    from event_recon_ros.ros.recon_node import ReconNode

    # The callbacks and the worker exchange the GIL many times per frame.
    sys.setswitchinterval(0.001)
    cv2.setNumThreads(1)
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"invalid ROS arguments: {error}") from error
    try:
        node = ReconNode()
        log = logging.getLogger("event_recon_ros")
        log.addHandler(RosLogHandler(node))
        log.setLevel(logging.INFO)
        node.run_autostart()
        stop_requested = threading.Event()
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: stop_requested.set())
        executor = SingleThreadedExecutor()
        for member in filter(None, [node, node.right_node]):
            executor.add_node(member)
        try:
            while not stop_requested.is_set() and node.is_running():
                executor.spin_once(timeout_sec=_SPIN_TIMEOUT_S)
        finally:
            # `ros2 launch` repeats a Ctrl-C, which must not kill the interpreter as it exits.
            for signal_number in _STOP_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)
            node.close()
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    sys.exit(main())
