"""python -m examples.demo MODEL OUT.gif: a simulated robot follows the real nodes' speed limit.

It passes one junction twice, with a scan and a camera. The second time, someone steps out. The corridor is
an easy one, with a matt floor and no furniture.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from benchmarks.rig import TIMEOUT_S, RobotHarness
from sensor_msgs.msg import Image

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.trained.building import Building
from nlos_perception.visualization.overview import BAR_HEIGHT, PANEL_SIZE
from nlos_perception.visualization.palette import (
    BACKGROUND,
    STATUS_COLORS,
    colorize_change,
    create_canvas,
    draw_text,
)
from nlos_perception.visualization.robot_view import (
    FLOOR_COLOR,
    LEGEND,
    PERSON_COLOR,
    ROBOT_COLOR,
    project_to_top_view,
)
from nlos_training.simulate.building import DriveConfig, build_drive
from nlos_training.simulate.closed_loop import Step, build_trajectory, drive_route
from nlos_training.simulate.robot import FRAME_RATE_HZ
from nlos_training.simulate.walkers import Walker, plan_walker

# Along the central corridor of config/maps/floor.yaml, past the branch at JUNCTION_X.
CONFIG = DriveConfig(waypoints=[(3.6, 12.1), (10.4, 12.1)], disabled=("furniture", "gloss"), seed=3)
JUNCTION_X = 9.4
# The person reaches the robot's path this long before the robot would.
LEAD_S = 1.5
FRAMES_PER_GIF_FRAME = 3


class Demo:
    def __init__(self, building: Building) -> None:
        self.robot, self._route = build_drive(building.plan, CONFIG)
        self.gif_frames: list[PIL.Image.Image] = []
        self._overviews: list[Image] = []
        self._pass_count = 0

    def drive_pass(self, harness: RobotHarness, walkers: Sequence[Walker]) -> list[Step]:
        if not self._pass_count:
            harness.node.create_subscription(Image, "nlos/overview", self._overviews.append, 10)
            harness.spin_until(1)
        self._pass_count += 1
        self.warning_frame_count = 0
        self._warned_at_s: float | None = None
        self._visible_at_s: float | None = None

        def get_speed_limit(step: Step) -> float:
            data = self.robot.read_sensors(step.time_s, step.follower, step.people)
            # The second pass is a minute later.
            limit = harness.send_sensor_data(replace(data, stamp=data.stamp + self._pass_count * 60 * 10**9))
            self.warning_frame_count += harness.status.status == Status.OBJECT
            if self._visible_at_s is None:
                self._warned_at_s = (
                    (self._warned_at_s or step.time_s) if harness.status.status == Status.OBJECT else None
                )
                self._visible_at_s = step.time_s if step.is_person_visible else None
            if round(step.time_s * FRAME_RATE_HZ) % FRAMES_PER_GIF_FRAME == 0:
                harness.spin_until(
                    TIMEOUT_S, lambda: self._overviews and harness.is_current(self._overviews[-1])
                )
                self.gif_frames.append(
                    PIL.Image.fromarray(self._annotate_overview(self._overviews[-1], step))
                )
            del self._overviews[:-1]
            return limit

        steps = []
        for step in drive_route(self.robot, self._route, walkers, Dynamics(), get_speed_limit):
            steps.append(step)
            if self._visible_at_s is not None and step.time_s > self._visible_at_s + 1.5:
                break
        return steps

    def describe_warning(self) -> str:
        if self._visible_at_s is None:
            return "warned, with nobody in sight yet" if self._warned_at_s else ""
        if self._warned_at_s is None:
            return "in sight, with no warning"
        return f"in sight {self._visible_at_s - self._warned_at_s:.1f} s after the warning"

    def _annotate_overview(self, message: Image, step: Step) -> Array:
        """Adds what only the simulator knows: the true position of the person, and the robot's speed."""
        image = np.array(message.data, np.uint8).reshape(message.height, message.width, 3)
        top_view = image[BAR_HEIGHT : BAR_HEIGHT + PANEL_SIZE[1], 2 * PANEL_SIZE[0] :]
        for person in step.people:
            center = project_to_top_view(np.append(step.xy, step.follower.heading), person.xy)
            cv2.circle(top_view, np.rint(center).astype(int).tolist(), 5, PERSON_COLOR, -1, cv2.LINE_AA)
        caption = create_canvas(message.width, BAR_HEIGHT)
        text = "someone comes (white dot)" if self._pass_count > 1 else "nobody comes"
        draw_text(caption, f"Simulated: {text}", 8, PERSON_COLOR, 0.5)
        draw_text(caption, self.describe_warning(), PANEL_SIZE[0] + 4, PERSON_COLOR, 0.5)
        draw_text(caption, f"driving at {step.speed:.1f} m/s", 2 * PANEL_SIZE[0] + 8, PERSON_COLOR, 0.5)
        return np.vstack([image, caption])


def write_gif(frames: Sequence[PIL.Image.Image], path: Path) -> None:
    """One palette for all frames, and no dithering, keep the file small."""
    greys = [(level,) * 3 for level in range(0, 256, 10)]
    named_colors = [
        *STATUS_COLORS.values(),
        *LEGEND.values(),
        BACKGROUND,
        FLOOR_COLOR,
        ROBOT_COLOR,
        PERSON_COLOR,
    ]
    palette = PIL.Image.new("P", (1, 1))
    palette.putpalette(
        np.vstack([greys, named_colors, colorize_change(np.linspace(-1, 1, 9))]).ravel().tolist()
    )
    first, *others = (frame.quantize(palette=palette, dither=PIL.Image.Dither.NONE) for frame in frames)
    first.save(
        path,
        save_all=True,
        append_images=others,
        duration=1000 * FRAMES_PER_GIF_FRAME / FRAME_RATE_HZ,
        loop=0,
    )


def main(model_directory: Path, gif_path: Path) -> None:
    demo = Demo(Building.load(model_directory))
    with RobotHarness(demo.robot, model=model_directory) as harness:
        steps = demo.drive_pass(harness, [])
        lowest_speed = min(step.speed for step in steps[2 * FRAME_RATE_HZ :])
        warnings = f"{demo.warning_frame_count} frames with a warning"
        print(f"Simulated, nobody comes: at least {lowest_speed:.1f} m/s, {warnings}.")
        meeting_s = next(step.time_s for step in steps if step.xy[0] >= JUNCTION_X)
        layout, rng = demo.robot.layout, np.random.default_rng(CONFIG.seed)
        walker = plan_walker(layout.walls, layout.obstacles, build_trajectory(steps), meeting_s, LEAD_S, rng)
        if walker is None:
            sys.exit(f"nobody can hide near x={JUNCTION_X}; the demo needs a model of config/maps/floor.yaml")
        demo.drive_pass(harness, [walker])
        print(f"Simulated, someone comes: {demo.describe_warning()}.")
    write_gif(demo.gif_frames, gif_path)
    print(f"Saved {gif_path}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
