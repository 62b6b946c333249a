"""The motion limits of the robot and of people, and the speed that they allow at a given distance."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

PERSON_RADIUS_M = 0.25
# The hidden grid's size, and so its cost, grows with the square of this distance.
MAX_REQUIRED_DISTANCE_M = 30.0


class Dynamics(BaseModel):
    """How the robot and the people around it move."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_speed: float = Field(1.0, gt=0, description="The robot's top speed, in m/s.")
    # Positive, because Nav2 reads a limit of 0 as no limit.
    min_speed: float = Field(0.3, gt=0, description="The lowest limit, in m/s: a speed that is always safe.")
    braking: float = Field(1.0, gt=0, description="The deceleration that the robot can rely on, in m/s².")
    reaction_time: float = Field(0.3, ge=0, description="Seconds from seeing someone to braking.")
    walking_speed: float = Field(1.5, ge=0, description="How fast someone may walk, in m/s.")
    walking_acceleration: float = Field(
        1.0, gt=0, description="How quickly someone who stands may gain speed, in m/s²."
    )
    robot_radius: float = Field(0.25, ge=0, description="Metres from the base frame to the robot's outline.")
    clearance: float = Field(
        0.5,
        ge=0,
        description="Metres from the base frame to a person's centre once the robot has stopped. "
        f"At least robot_radius + {PERSON_RADIUS_M} is kept.",
    )

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_speed > self.max_speed:
            raise ValueError(f"min_speed={self.min_speed} must not be above max_speed={self.max_speed}")
        if self.required_distance_m > MAX_REQUIRED_DISTANCE_M:
            raise ValueError(
                f"max_speed={self.max_speed} with braking={self.braking} needs "
                f"{self.required_distance_m:.0f} m of free floor; at most {MAX_REQUIRED_DISTANCE_M:.0f} m"
            )
        return self

    @property
    def stopped_distance_m(self) -> float:
        return max(self.clearance, self.robot_radius + PERSON_RADIUS_M)

    @property
    def braking_distance_m(self) -> float:
        """From `max_speed`, including the reaction time."""
        return self.max_speed * self.reaction_time + self.max_speed**2 / (2 * self.braking)

    @property
    def required_distance_m(self) -> float:
        """The distance to the nearest possible person at which `max_speed` is safe."""
        stopping_time_s = self.reaction_time + self.max_speed / self.braking
        return self.stopped_distance_m + self.braking_distance_m + self.walking_speed * stopping_time_s

    def compute_safe_speed(self, distance_m: float) -> float:
        """The highest speed v from which the robot stops before a person `distance_m` away can reach it.

        With reaction time t, braking a and walking speed w, the two together cover
            v t + v² / 2a  +  w (t + v / a)  =  distance_m − stopped_distance_m.
        """
        offset = self.braking * self.reaction_time + self.walking_speed
        margin_m = max(distance_m - self.stopped_distance_m - self.walking_speed * self.reaction_time, 0)
        speed = math.sqrt(offset**2 + 2 * self.braking * margin_m) - offset
        return min(max(speed, self.min_speed), self.max_speed)

    def compute_speed_past_standing_person(self, distance_m: float, elapsed_s: float) -> float:
        """The highest speed from which the robot is down to `min_speed` before a person can reach it.

        The person is `distance_m` away, stood still `elapsed_s` ago, and may have accelerated since.
        """
        speeds = np.linspace(self.min_speed, self.max_speed, 32)
        times_s = self.reaction_time + (speeds - self.min_speed) / self.braking
        driven_m = speeds * self.reaction_time + (speeds**2 - self.min_speed**2) / (2 * self.braking)
        speed_deficit = max(self.walking_speed - self.walking_acceleration * elapsed_s, 0.0)
        accelerating_s = np.minimum(times_s, speed_deficit / self.walking_acceleration)
        lag_m = speed_deficit * accelerating_s - self.walking_acceleration * accelerating_s**2 / 2
        walked_m = self.walking_speed * times_s - lag_m
        return float(np.interp(distance_m, self.stopped_distance_m + driven_m + walked_m, speeds))
