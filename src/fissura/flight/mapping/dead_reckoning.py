"""A drone's estimated pose at each time of a recording."""

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from fissura.flight.control.protocol import DroneState, parse_state
from fissura.flight.control.telemetry import wrap_angle_deg
from fissura.flight.planning.camera import Pose
from fissura.flight.planning.mission import MissionSettings, Wall

#: A reported height farther than this from the path is stale, or measured an obstacle.
_HEIGHT_OUTLIER_M = 0.15


class PoseEstimate(NamedTuple):
    """A dead-reckoned pose, with the number of moves that add to its drift."""

    pose: Pose
    #: The number of moves whose drift has accumulated in `pose`.
    move_count: float


class Hover(NamedTuple):
    """A pause of the drone at one hover point and yaw."""

    #: Counts the hovers of a recording, from 1.
    number: int
    #: The 1-based number of the waypoint that the hover point is or leads to.
    waypoint: int
    start_s: float
    end_s: float
    pose: Pose


class DeadReckoning:
    """Reads a recording's log lazily, so it can follow a recording in progress.

    A pose is logged before and after each move. Poses in between are interpolated by the integral
    of the reported speed.
    """

    def __init__(self, header: dict[str, Any], events: Iterator[dict[str, Any]]) -> None:
        self.header = header
        self.wall, self.settings = Wall(**header["wall"]), MissionSettings(**header["settings"])
        #: The reason for an early landing, if any. Valid once `has_ended` is true.
        self.abort_reason: str | None = "the recording breaks off"
        #: The time of the last event that was read.
        self.end_s = 0.0
        self.has_ended = False
        self._events = events
        self._times_s: list[float] = []
        self._samples: list[PoseEstimate] = []
        self._states: list[tuple[float, DroneState]] = []
        self._wall_heading_deg = 0.0
        self._hovers: list[Hover] = []
        self._hover_start_event: dict[str, Any] | None = None

    @property
    def has_flown(self) -> bool:
        return bool(self._samples)

    def get_pose_estimate(self, time_s: float) -> PoseEstimate | None:
        """Return the estimate at `time_s`; None before the first hover and once landing starts."""
        self._read_events_past(time_s)
        next_index = bisect(self._times_s, time_s)
        return self._samples[next_index - 1] if 0 < next_index < len(self._samples) else None

    def get_hover(self, time_s: float) -> Hover | None:
        """Return the completed hover that includes `time_s`, or None."""
        self._read_events_past(time_s)
        next_index = bisect(self._hovers, time_s, key=lambda hover: hover.start_s)
        if next_index and time_s <= self._hovers[next_index - 1].end_s:
            return self._hovers[next_index - 1]
        return None

    def _read_events_past(self, time_s: float) -> None:
        while not self.has_ended and (not self._times_s or self._times_s[-1] <= time_s):
            self._process_event(next(self._events, None))

    def _process_event(self, event: dict[str, Any] | None) -> None:
        if event is None or "landing" in event:
            self.has_ended, self.abort_reason = (
                True,
                event["landing"] if event else self.abort_reason,
            )
            if self._samples:
                self._interpolate_poses_to(self.end_s, self._samples[-1])
            return
        self.end_s = event["t"]
        if "pose" in event:
            pose = Pose(*event["pose"])
            self._interpolate_poses_to(event["t"], PoseEstimate(pose, event["moves"]))
            if start := self._hover_start_event:
                number = len(self._hovers) + 1
                self._hovers.append(Hover(number, start["hover"], start["t"], event["t"], pose))
                self._hover_start_event = None
        elif "hover" in event:
            self._hover_start_event = event
        elif "facing_wall_deg" in event:
            self._wall_heading_deg = event["facing_wall_deg"]
        elif self._samples and (state := parse_state(event.get("state", ""))):
            self._states.append((event["t"], state))

    def _interpolate_poses_to(self, time_s: float, end: PoseEstimate) -> None:
        start = self._samples[-1] if self._samples else end
        cumulative_speeds = list(
            accumulate(math.hypot(*state.velocity_m_s) for _, state in self._states)
        )
        for (state_time_s, state), cumulative_speed in zip(
            self._states, cumulative_speeds, strict=True
        ):
            fraction = cumulative_speed / cumulative_speeds[-1] if cumulative_speeds[-1] else 0
            x_m, z_m, distance_m, _, move_count = (
                a + fraction * (b - a)
                for a, b in zip(
                    (*start.pose, start.move_count), (*end.pose, end.move_count), strict=True
                )
            )
            if state.height_m and abs(state.height_m - z_m) < _HEIGHT_OUTLIER_M:
                z_m = state.height_m
            yaw_deg = wrap_angle_deg(state.yaw_deg - self._wall_heading_deg)
            self._times_s.append(state_time_s)
            self._samples.append(PoseEstimate(Pose(x_m, z_m, distance_m, yaw_deg), move_count))
        self._states.clear()
        self._times_s.append(time_s)
        self._samples.append(end)
