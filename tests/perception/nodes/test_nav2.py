"""What Nav2 gets: limited velocity commands, and percentages that respect its slow zones."""

import signal

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped
from nav2_msgs.msg import CostmapFilterInfo
from nav2_msgs.msg import SpeedLimit as Nav2SpeedLimit
from nav_msgs.msg import OccupancyGrid
from nlos_msgs.msg import SpeedLimit
from tf2_msgs.msg import TFMessage

from feeding import ScanFeed
from nlos_perception.nodes.messages import build_grid_message, build_transform_message
from planar_world import build_corridor
from ros import create_header


def create_twist(speed, turn_rate=0.0):
    twist = Twist()
    twist.linear.x, twist.angular.z = float(speed), float(turn_rate)
    return twist


def wait_for_percentage(ros, limits, expected, repeat=None):
    ros.wait_until(lambda: limits and limits[-1].percentage and limits[-1].speed_limit == expected, repeat)


@pytest.mark.parametrize("message_type", [Twist, TwistStamped])
def test_velocity_commands_are_scaled_down_to_the_limit_and_never_up(ros, message_type):
    ros.start_node("watchdog", timeout=600)
    outputs = ros.subscribe(message_type, "cmd_vel_limited")
    command_publisher = ros.create_publisher(message_type, "cmd_vel_smoothed")
    limit_publisher = ros.create_publisher(SpeedLimit, "nlos/speed_limit")

    def expect_output(command, expected):
        twist = create_twist(*command)
        message = twist if message_type is Twist else TwistStamped(twist=twist)
        get_output = lambda: getattr(outputs[-1], "twist", outputs[-1])  # noqa: E731
        ros.wait_until(
            lambda: outputs and (get_output().linear.x, get_output().angular.z) == pytest.approx(expected),
            lambda: command_publisher.publish(message),
        )

    expect_output((0.6, 1), (0.3, 0.5))  # no limit has come yet
    limit_publisher.publish(SpeedLimit(limit=0.8, min_speed=0.3, max_speed=1.0))
    expect_output((2, 1), (0.8, 0.4))  # a robot that is faster than max_speed
    expect_output((-1.6, 0), (-0.8, 0))
    expect_output((0.1, 0.7), (0.1, 0.7))  # the controller is in a slow zone


def test_the_watchdog_slows_the_robot_when_the_pipeline_hangs(ros):
    pipeline = ros.start_node("pipeline", use_camera=False, timeout=2.0, **{"speed.min_speed": 0.1})
    ros.start_node("watchdog", timeout=2.0)
    nav2_limits, outputs = (
        ros.subscribe(Nav2SpeedLimit, "nlos/nav2_speed_limit"),
        ros.subscribe(Twist, "cmd_vel_limited"),
    )
    publisher, feed = ros.create_publisher(Twist, "cmd_vel_smoothed"), ScanFeed(ros, build_corridor(), 0)
    ros.wait_until(
        lambda: outputs and outputs[-1].linear.x == 1,
        lambda: (feed.publish(0), publisher.publish(create_twist(1))),
    )
    pipeline.send_signal(signal.SIGSTOP)
    try:
        ros.wait_until(lambda: outputs[-1].linear.x == 0.1, lambda: publisher.publish(create_twist(1)))
        wait_for_percentage(ros, nav2_limits, 10)
    finally:
        pipeline.kill()


def test_announced_zones_hold_and_one_in_metres_a_second_follows_max_speed(ros):
    limits, own_limits = (
        ros.subscribe(Nav2SpeedLimit, "nlos/nav2_speed_limit"),
        ros.subscribe(SpeedLimit, "nlos/speed_limit"),
    )
    ros.start_node("monitor", use_camera=False, **{"speed.max_speed": 2})
    publisher = ros.create_publisher(Nav2SpeedLimit, "speed_limit")
    wait_for_percentage(ros, limits, 10, lambda: publisher.publish(Nav2SpeedLimit(speed_limit=0.2)))
    assert ros.set_parameter("monitor", "speed.max_speed", 1.0).successful
    wait_for_percentage(ros, limits, 20)
    publisher.publish(Nav2SpeedLimit(speed_limit=0.0))
    wait_for_percentage(ros, limits, 30)

    # An unchanged limit is only refreshed.
    limits.clear()
    ros.wait_until(lambda: len(limits) >= 2)
    first, second = (limit.header.stamp.sec + limit.header.stamp.nanosec / 1e9 for limit in limits[:2])
    assert second - first > 1 and len(own_limits) > 2


def test_a_zone_announced_before_the_start_is_read_from_the_filters_mask(ros):
    ros.create_publisher(Nav2SpeedLimit, "speed_limit", wait=False).publish(
        Nav2SpeedLimit(percentage=True, speed_limit=10.0)
    )
    info = CostmapFilterInfo(type=1, filter_mask_topic="speed_mask", base=100.0, multiplier=-1.0)
    ros.create_publisher(CostmapFilterInfo, "speed_costmap_filter_info", wait=False, latched=True).publish(
        info
    )
    # 10% for x from -1 to 1, 5% in a far corner, and no limit elsewhere.
    cells = np.zeros((20, 20))
    cells[:, 9:11], cells[0, 0] = 90, 95
    mask = build_grid_message(cells, np.array([-10.0, -10.0]), 1.0, create_header(0, "map"))
    ros.create_publisher(OccupancyGrid, "speed_mask", wait=False, latched=True).publish(mask)
    limits = ros.subscribe(Nav2SpeedLimit, "nlos/nav2_speed_limit")
    ros.start_node("monitor", use_camera=False)
    wait_for_percentage(ros, limits, 5)  # the robot could be anywhere

    correction = TFMessage(transforms=[build_transform_message(0, "map", "odom", np.eye(4))])
    ros.create_publisher(TFMessage, "/tf_static", wait=False, latched=True).publish(correction)
    feed = ScanFeed(ros, build_corridor(), 0)
    wait_for_percentage(ros, limits, 10, lambda: feed.publish(0))
    assert max(limit.speed_limit for limit in limits) == 10
    wait_for_percentage(ros, limits, 100, lambda: feed.publish(2))


def test_a_controller_faster_than_max_speed_gets_a_percentage_of_its_own_top_speed(ros):
    limits = ros.subscribe(Nav2SpeedLimit, "nlos/nav2_speed_limit")
    monitor = ros.start_node("monitor", use_camera=False)
    publisher = ros.create_publisher(Twist, "cmd_vel_nav")

    def command_at_top_speed(top_speed):
        publisher.publish(create_twist(top_speed * (limits[-1].speed_limit / 100 if limits else 1)))

    wait_for_percentage(ros, limits, 30, lambda: command_at_top_speed(0.5))
    wait_for_percentage(ros, limits, 15, lambda: command_at_top_speed(2))
    assert "max_speed=1.0" in monitor.output and max(limit.speed_limit for limit in limits) == 30
