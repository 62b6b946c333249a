"""The amount of data and the number of optimizer steps in a training run."""

from dataclasses import dataclass
from typing import Self

MIN_COUNT = 12


@dataclass(frozen=True)
class Budget:
    """The defaults are those of `--effort 1`."""

    scenes: int = 900
    nuisance_scenes: int = 40
    exposures: int = 8500
    locator_steps: int = 1900
    recovery_steps: int = 1100
    counter_steps: int = 1500
    view_steps: int = 1200

    def scale_by_effort(self, effort: float) -> Self:
        def scale_count(count: int, factor: float) -> int:
            return max(round(count * factor), MIN_COUNT)

        # A low-effort model may be imprecise, but must still detect an occupied background and count people.
        # Above effort 1, only the locator keeps improving in proportion.
        root = effort**0.5
        return type(self)(
            scenes=scale_count(self.scenes, effort),
            nuisance_scenes=scale_count(self.nuisance_scenes, min(effort, 1)),
            exposures=scale_count(self.exposures, effort),
            locator_steps=scale_count(self.locator_steps, effort),
            recovery_steps=scale_count(self.recovery_steps, root),
            counter_steps=scale_count(self.counter_steps, root),
            view_steps=scale_count(self.view_steps, min(effort, root)),
        )
