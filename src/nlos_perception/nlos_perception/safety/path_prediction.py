"""The path that the robot is about to drive: its plan while it follows one, otherwise its present arc."""

import math
from collections import deque

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.robot_inputs import PlannedPath, RobotPose

PATH_STEP_M = 0.1
VELOCITY_WINDOW_S = 0.25
# Below this speed the direction of travel is noise, and the robot is taken to start forward.
MIN_MOVING_SPEED = 0.03
# Odometry that departs further than this from what these rates (m/s², rad/s) allow has been reset.
JUMP_DISTANCE_M, MAX_ACCELERATION, MAX_TURN_RATE = 0.2, 5.0, 4.0
# A present turn is extrapolated for at most this angle.
MAX_TURN_RAD = math.pi / 2
# The robot follows its plan while it is this near to it and does not move across or against it.
MAX_PLAN_OFFSET_M, MIN_PLAN_ALIGNMENT = 0.75, 0.5
PLAN_LOOKAHEAD_M = 0.5


class PathPredictor:
    def __init__(self) -> None:
        self._poses: deque[RobotPose] = deque()
        self._plan: PlannedPath | None = None
        self._travel_angle = 0.0  # from the base frame's x axis; π while reversing
        self.speed = self._curvature = 0.0

    def set_plan(self, plan: PlannedPath) -> None:
        if self._plan is None or plan.stamp >= self._plan.stamp:
            self._plan = plan

    def add_pose(self, pose: RobotPose) -> None:
        """Stamps must increase."""
        self._poses.append(pose)
        while len(self._poses) > 2 and pose.stamp - self._poses[1].stamp >= VELOCITY_WINDOW_S * 1e9:
            self._poses.popleft()
        first = self._poses[0]
        if first is pose:
            return
        x, y, rotation = (pose.pose - first.pose).tolist()
        rotation, distance_m = math.remainder(rotation, math.tau), math.hypot(x, y)
        self.speed, self._curvature = distance_m * 1e9 / (pose.stamp - first.stamp), 0.0
        if self.speed >= MIN_MOVING_SPEED:
            self._travel_angle = math.atan2(y, x) - first.pose[2] - rotation / 2
            self._curvature = rotation / distance_m
        else:
            self._travel_angle = 0.0

    def is_jump(self, pose: RobotPose) -> bool:
        """Whether `pose` is further from the extrapolated motion than any acceleration explains."""
        if len(self._poses) < 2:
            return False
        first, last = self._poses[0], self._poses[-1]
        interval_s, window_s = (pose.stamp - last.stamp) / 1e9, (last.stamp - first.stamp) / 1e9
        expected = last.pose[:2] + (last.pose[:2] - first.pose[:2]) * interval_s / window_s
        tolerance_m = JUMP_DISTANCE_M + MAX_ACCELERATION * interval_s * (interval_s + window_s) / 2
        rotation = abs(math.remainder(pose.pose[2] - last.pose[2], math.tau))
        return math.dist(pose.pose[:2], expected) > tolerance_m or rotation > 0.3 + MAX_TURN_RATE * interval_s

    def predict_path(self, length_m: float) -> Array:
        """At least two points, `PATH_STEP_M` apart, from the newest pose on."""
        pose = self._poses[-1].pose
        heading = pose[2] + self._travel_angle
        arc_lengths_m = np.arange(0, max(length_m, PLAN_LOOKAHEAD_M) + PATH_STEP_M, PATH_STEP_M)
        if (path := self._sample_plan(pose[:2], heading, arc_lengths_m)) is not None:
            return path
        headings = heading + (self._curvature * arc_lengths_m).clip(-MAX_TURN_RAD, MAX_TURN_RAD)
        steps = PATH_STEP_M * np.column_stack([np.cos(headings), np.sin(headings)])
        return np.asarray(pose[:2] + steps.cumsum(0) - steps)

    def _sample_plan(self, position: Array, heading: float, arc_lengths_m: Array) -> Array | None:
        if self._plan is None or len(self._plan.points) < 2:
            return None
        points = self._plan.points
        starts, segments = points[:-1], np.diff(points, axis=0)
        lengths_m = np.hypot(*segments.T)
        fractions = (((position - starts) * segments).sum(1) / np.maximum(lengths_m**2, 1e-12)).clip(0, 1)
        offsets_m = np.hypot(*(starts + fractions[:, None] * segments - position).T)
        is_near = offsets_m <= min(offsets_m.min() + PATH_STEP_M, MAX_PLAN_OFFSET_M)
        if not is_near.any():
            return None
        # A plan may pass the same position twice; the first pass is the one being driven.
        index = int(is_near.argmax())
        while index + 1 < len(offsets_m) and offsets_m[index + 1] <= offsets_m[index]:
            index += 1
        plan_lengths_m = np.append(0, lengths_m.cumsum())
        samples_m = plan_lengths_m[index] + fractions[index] * lengths_m[index] + arc_lengths_m
        samples_m = samples_m[samples_m <= plan_lengths_m[-1]]
        if len(samples_m) * PATH_STEP_M <= PLAN_LOOKAHEAD_M:
            return None
        path = np.column_stack([np.interp(samples_m, plan_lengths_m, axis) for axis in points.T])
        x, y = path[round(PLAN_LOOKAHEAD_M / PATH_STEP_M)] - path[0]
        if self.speed >= MIN_MOVING_SPEED and math.cos(math.atan2(y, x) - heading) < MIN_PLAN_ALIGNMENT:
            return None
        # The robot converges on its plan, and may overshoot the goal.
        path += np.linspace(1, 0, len(path))[:, None] * (position - path[0])
        overshoot = np.arange(1, len(arc_lengths_m) - len(path) + 1)[:, None] * (path[-1] - path[-2])
        return np.vstack([path, path[-1] + overshoot])
