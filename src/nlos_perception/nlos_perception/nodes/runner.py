"""The main loop of every node."""

import os
import signal
import sys
from collections.abc import Callable

import cv2
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from nlos_perception.errors import NlosError
from nlos_perception.nodes.dds import get_profile_environment

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_exit_codes: list[int] = []


def request_exit(exit_code: int) -> None:
    """Make `run_node` clean up and exit with `exit_code`."""
    _exit_codes.append(exit_code)


def run_node(create_node: Callable[[], Node]) -> None:
    """Spin a node in one thread until SIGINT, SIGTERM or `request_exit`."""
    os.environ.update(get_profile_environment())
    cv2.setNumThreads(1)
    # `ros2 launch` signals twice. A handler that does not raise lets callbacks and clean-up finish.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: request_exit(0))
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        sys.exit(f"invalid ROS arguments: {error}")
    executor, node = SingleThreadedExecutor(), None
    try:
        executor.add_node(node := create_node())
        while not _exit_codes:
            executor.spin_once(timeout_sec=0.2)
        sys.exit(max(_exit_codes))
    except NlosError as error:
        get_logger("nlos").fatal(str(error))
        sys.exit(1)
    finally:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        executor.shutdown()
        if node:
            node.destroy_node()
        rclpy.shutdown()
