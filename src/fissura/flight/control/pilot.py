"""Fly one drone along its route."""

import asyncio
import math
from collections.abc import Callable
from itertools import pairwise

from fissura.flight.control.drift_monitor import DriftMonitor
from fissura.flight.control.link import DroneLink
from fissura.flight.control.motion import FlightAbortError, MotionController
from fissura.flight.control.telemetry import wrap_angle_deg
from fissura.flight.planning.camera import Pose
from fissura.flight.planning.mission import MissionSettings
from fissura.flight.planning.route import HOVER_TIME_S, MAX_MOVE_M, MIN_MOVE_M, HoverPoint, Route

#: A drone refuses motion commands briefly after takeoff.
_SETTLING_S = 2.0
_TELEMETRY_TIMEOUT_S = 3.0
_VIDEO_TIMEOUT_S = 10.0
_MAX_CONSECUTIVE_LOST_MOVES = 3
#: Larger yaw errors are corrected. Telemetry has a resolution of 1 degree.
_YAW_TOLERANCE_DEG = 7
#: The height after a move may be off by this many times `drift_per_move_m`, within these limits.
#: Drift is alike on all axes, so this detects it even where the wall has no texture to track.
_HEIGHT_ERROR_SIGMAS = 6
_MIN_HEIGHT_TOLERANCE_M, _MAX_HEIGHT_TOLERANCE_M = 0.3, 0.6
#: A skipped point that lengthens a move by less than this is covered en route.
_MAX_EN_ROUTE_DETOUR_M = 0.05
#: A longer move could exceed the drone's 15 s command timeout.
_MAX_REROUTED_MOVE_M = 2.2 * MAX_MOVE_M


class RouteFollower:
    """Follows a route by dead reckoning, with height and yaw taken from telemetry."""

    def __init__(
        self,
        link: DroneLink,
        route: Route,
        settings: MissionSettings,
        get_abort_reason: Callable[[], str | None],
        request_route_change: Callable[[Route], bool],
    ) -> None:
        """
        Args:
            get_abort_reason: Returns the reason once the round is aborted, else None.
            request_route_change: Validates and registers a replacement for the whole route.
        """
        self.link, self.route = link, route
        self.motion = MotionController(link, self._check_safety)
        #: The number of hover points reached, and the numbers of the skipped waypoints.
        self.reached_count = 0
        self.missed_waypoints: list[int] = []
        self._settings, self._get_abort_reason, self._request_route_change = (
            settings,
            get_abort_reason,
            request_route_change,
        )
        self._position = route[0]
        self._wall_heading_deg = 0.0
        #: The number of moves that have added drift, including the takeoff.
        self._move_count = 1
        self._drift_monitor = DriftMonitor(link, route[0], settings)
        self._monitor_task: asyncio.Task[None] | None = None

    async def fly_route(self) -> None:
        """Fly from takeoff to the last hover point. The caller must land, even if this raises."""
        self._wall_heading_deg = self.link.telemetry.yaw_deg
        self.link.log_event(facing_wall_deg=self._wall_heading_deg)
        self._monitor_task = asyncio.create_task(self._drift_monitor.run(self._wall_heading_deg))
        try:
            await self._visit_hover_points()
        finally:
            self._monitor_task.cancel()
            await asyncio.gather(self._monitor_task, return_exceptions=True)

    async def _visit_hover_points(self) -> None:
        await self.motion.take_off()
        await self.motion.hover_for(_SETTLING_S)
        self._update_position(self.route[0])
        self.reached_count = 1
        # Targets whose move commands from the current position were lost.
        lost_targets: set[tuple[float, ...]] = set()
        while self.reached_count < len(self.route):
            point = self.route[self.reached_count]
            if point[:3] in lost_targets or not await self._move_to(point):
                lost_targets.add(point[:3])
                if len(lost_targets) == _MAX_CONSECUTIVE_LOST_MOVES:
                    raise FlightAbortError(f"lost {len(lost_targets)} consecutive move commands")
                self._replan_route(point, lost_targets)
                continue
            self.reached_count += 1
            lost_targets.clear()
            self.link.send_command("wifi?")
            await self._capture_view(point)
            if point.yaw_offset_deg and await self._rotate_to(point.yaw_offset_deg):
                await self._capture_view(point)
            await self._rotate_to(0)

    def _check_safety(self) -> None:
        link = self.link
        if reason := self._get_abort_reason():
            raise FlightAbortError(reason)
        if self._monitor_task and self._monitor_task.done():
            self._monitor_task.result()  # Raises the monitor's exception.
        if link.telemetry.age_s > _TELEMETRY_TIMEOUT_S:
            raise FlightAbortError(f"lost its link: no telemetry for {_TELEMETRY_TIMEOUT_S:.0f} s")
        if (percent := link.telemetry.battery_percent) <= self._settings.land_at_percent:
            raise FlightAbortError(f"has a low battery: {percent:.0f}%")
        if self.reached_count and link.telemetry.has_landed:
            raise FlightAbortError("landed without a command")
        if link.now() > link.video_at + _VIDEO_TIMEOUT_S:
            raise FlightAbortError(f"sent no video for {_VIDEO_TIMEOUT_S:.0f} s")
        if link.recorder and link.recorder.error:
            raise FlightAbortError(f"cannot be recorded: {link.recorder.error.strerror}")

    @property
    def _yaw_deg(self) -> float:
        return wrap_angle_deg(self.link.telemetry.yaw_deg - self._wall_heading_deg)

    async def _move_to(self, point: HoverPoint) -> bool:
        origin, yaw_rad = self._position, math.radians(self._yaw_deg)
        right_m, inwards_m = point.x_m - origin.x_m, origin.distance_m - point.distance_m
        move_m = (
            inwards_m * math.cos(yaw_rad) + right_m * math.sin(yaw_rad),
            inwards_m * math.sin(yaw_rad) - right_m * math.cos(yaw_rad),
            point.z_m - origin.z_m,
        )
        if max(abs(round(component, 2)) for component in move_m) < MIN_MOVE_M:
            return True
        self._update_position(origin)
        self._drift_monitor.set_segment(origin, point, self._move_count + 1)
        is_complete = await self.motion.move_by(*move_m, self._settings.speed_m_s)
        if is_complete:
            self._move_count += 1
        self._update_position(point if is_complete else origin)
        return is_complete

    async def _rotate_to(self, yaw_deg: float) -> bool:
        rotation_deg = round(yaw_deg - self._yaw_deg)
        return abs(rotation_deg) > _YAW_TOLERANCE_DEG and await self.motion.rotate_by(rotation_deg)

    async def _capture_view(self, point: HoverPoint) -> None:
        self.link.log_event(hover=point.waypoint)
        await self.motion.hover_for(HOVER_TIME_S)
        self._update_position(self._position)

    def _update_position(self, position: HoverPoint) -> None:
        height_m = self.link.telemetry.height_m or position.z_m
        tolerance_m = _HEIGHT_ERROR_SIGMAS * self._settings.drift_per_move_m
        tolerance_m = min(max(tolerance_m, _MIN_HEIGHT_TOLERANCE_M), _MAX_HEIGHT_TOLERANCE_M)
        if abs(height_m - position.z_m) > tolerance_m:
            raise FlightAbortError(
                f"is {height_m:.2f} m above the floor and should be {position.z_m:.2f} m; "
                "it has drifted, or something is under it"
            )
        self._position = position._replace(z_m=height_m)
        self._drift_monitor.set_segment(position, position, self._move_count)
        pose = [round(n, 3) for n in Pose(*self._position[:3], self._yaw_deg)]
        self.link.log_event(pose=pose, moves=self._move_count)

    def _replan_route(self, lost_point: HoverPoint, lost_targets: set[tuple[float, ...]]) -> None:
        """Reroute after a lost move: fly to a later point, and visit `lost_point` from there."""
        visited, remaining = self.route[: self.reached_count], self.route[self.reached_count :]
        origin = visited[-1][:3]
        next_index = next(
            (n for n, point in enumerate(remaining) if point[:3] not in {origin, *lost_targets}),
            None,
        )
        skipped = list(
            dict.fromkeys(point for point in remaining[:next_index] if point[:3] != origin)
        )
        if next_index is None:
            self.route = visited
            self.missed_waypoints += [point.waypoint for point in skipped]
            return
        next_point, remaining = remaining[next_index], remaining[next_index + 1 :]
        direct_m = math.dist(origin, next_point[:3])
        off_route = [
            point
            for point in skipped
            if point.yaw_offset_deg
            or math.dist(origin, point[:3]) + math.dist(point[:3], next_point[:3])
            > direct_m + _MAX_EN_ROUTE_DETOUR_M
        ]
        detour = [*off_route[::-1], next_point._replace(yaw_offset_deg=0)] if off_route else []
        for inserted in (detour, []):
            route = [*visited, next_point, *inserted, *remaining]
            longest_m = max(math.dist(a[:3], b[:3]) for a, b in pairwise(route))
            if longest_m <= _MAX_REROUTED_MOVE_M and self._request_route_change(route):
                self.route = route
                self.missed_waypoints += [] if inserted else [point.waypoint for point in off_route]
                return
        raise FlightAbortError(
            f"lost the move to waypoint {lost_point.waypoint}, and has no safe alternative route"
        )
