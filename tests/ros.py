"""Real node processes, and a node in the test's own process to talk to them. Use the `ros` fixture."""

import json
import os
import signal
import subprocess
import sys
import time

import rclpy
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from nlos_perception.nodes.messages import build_header

# Only a failing test waits this long.
TIMEOUT_S = 90


def create_header(stamp, frame_id="camera"):
    return build_header(stamp, frame_id)


def create_qos(reliable=True, latched=False, depth=100):
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


class NodeProcess(subprocess.Popen):
    def __init__(self, command, log_path):
        self._log_path = log_path
        with log_path.open("w") as file:
            environment = os.environ | {"ROS_LOG_DIR": str(log_path.parent), "PYTHONUNBUFFERED": "1"}
            super().__init__(command, stdout=file, stderr=file, env=environment)

    @property
    def output(self):
        return self._log_path.read_text()

    def stop(self):
        """Send SIGINT, and return the exit code."""
        self.send_signal(signal.SIGINT)
        return self.wait(TIMEOUT_S)


class Graph:
    def __init__(self, log_directory):
        self._log_directory, self._processes = log_directory, []
        self._context = rclpy.Context()
        rclpy.init(args=["--ros-args", "--disable-external-lib-logs"], context=self._context)
        self.node = rclpy.create_node("test", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)

    def start_node(self, node, *ros_args, namespace=None, **parameters):
        """Start nlos_perception.nodes.`node`, or the script at the path `node`."""
        target = ["-m", f"nlos_perception.nodes.{node}"] if isinstance(node, str) else [str(node)]
        command = [sys.executable, *target, "--ros-args", *ros_args]
        if namespace:
            command += ["-r", f"__ns:=/{namespace.lstrip('/')}"]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={json.dumps(value, default=str)}"]
        self._processes.append(NodeProcess(command, self._log_directory / f"node{len(self._processes)}.log"))
        return self._processes[-1]

    def subscribe(self, message_type, topic, **qos):
        """A list that receives the topic's messages while the graph spins."""
        messages = []
        self.node.create_subscription(message_type, topic, messages.append, create_qos(**qos))
        return messages

    def create_publisher(self, message_type, topic, wait=True, **qos):
        """With `wait`, it returns once the topic has a subscriber."""
        publisher = self.node.create_publisher(message_type, topic, create_qos(**qos))
        if wait:
            self.wait_until(publisher.get_subscription_count)
        return publisher

    def call_service(self, service_type, name, request=None):
        client = self.node.create_client(service_type, name)
        self.wait_until(client.service_is_ready)
        # A response is lost if the server has not yet discovered the client.
        self.spin_for(0.2)
        future = client.call_async(request or service_type.Request())
        self.wait_until(future.done)
        return future.result()

    def set_parameter(self, node_name, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call_service(SetParameters, f"/{node_name}/set_parameters", request).results[0]

    def get_parameter(self, node_name, name):
        response = self.call_service(
            GetParameters, f"/{node_name}/get_parameters", GetParameters.Request(names=[name])
        )
        return parameter_value_to_python(response.values[0])

    def wait_until(self, condition, repeat=None, timeout_s=TIMEOUT_S):
        """Spin until `condition()` is true and return it, calling `repeat()` up to 30 times a second."""
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            has_crashed = any("Traceback" in process.output for process in self._processes if process.poll())
            assert time.monotonic() < deadline_s and not has_crashed, "\n".join(
                p.output for p in self._processes
            )
            if repeat:
                repeat()
                self.spin_for(1 / 30)
            else:
                self._executor.spin_once(timeout_sec=0.02)
        return result

    def spin_for(self, duration_s):
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def close(self):
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()
