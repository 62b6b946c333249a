"""Decides whether a detected person has stayed in their region. One who stops gives no more signal."""

from dataclasses import dataclass

from nlos_perception.arrays import Array
from nlos_perception.detection.decision import Transition
from nlos_perception.detection.driving.walker_filter import MAX_LOG_RATIO
from nlos_perception.detection.motion import Match

# A person has arrived once the log odds, integrated over seconds, reach this.
ARRIVAL_EVIDENCE = 5.0
# They have turned back once less than this fraction of their largest effect on the light remains.
DEPARTURE_FRACTION = 0.35


@dataclass
class Visit:
    """Sums over one period of motion in a region."""

    evidence: float = 0.0
    light_change: float = 0.0
    peak_light_change: float = 0.0
    has_emerged: bool = False

    def add_motion(self, log_odds: float, opening: Array, match: Match, interval_s: float) -> None:
        """`opening` is each cell's view of the region."""
        self.evidence += interval_s * min(log_odds, MAX_LOG_RATIO)
        information = opening @ match.covariance.apply_precision(opening)
        self.light_change += interval_s * float(opening @ match.weighted_change / (information + 1))
        self.peak_light_change = max(self.peak_light_change, abs(self.light_change))

    def get_transition(self, is_moving: bool) -> Transition:
        has_arrived = self.evidence > ARRIVAL_EVIDENCE
        has_turned_back = has_arrived and abs(self.light_change) < DEPARTURE_FRACTION * self.peak_light_change
        if self.has_emerged or has_turned_back:
            return Transition.DEPARTURE
        return Transition.ARRIVAL if has_arrived and is_moving else Transition.NONE
