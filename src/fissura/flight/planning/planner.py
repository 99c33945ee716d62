"""Coverage path planning: side-by-side lanes, each flown as a boustrophedon from the floor up."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fissura.config import format_error_list
from fissura.errors import FissuraError
from fissura.flight.planning import camera
from fissura.flight.planning.mission import (
    MIN_YAW_OFFSET_DEG,
    Drone,
    FlightPath,
    KeepOut,
    Mission,
    MissionSettings,
    Wall,
    Waypoint,
)
from fissura.flight.planning.route import MIN_MOVE_M, TAKEOFF_HEIGHT_M
from fissura.flight.planning.validation import HEADROOM_M, find_mission_errors

DEFAULT_OVERLAP = 0.35
_MIN_HEIGHT_M = 0.5
#: Coverage beyond the wall's top and bottom, as a fraction of the stand-off.
_VERTICAL_MARGIN_FRACTION = 0.12
#: Rows end this fraction of half a footprint inside the wall; the remainder absorbs drift.
_END_INSET_FRACTION = 0.25
_KEEP_OUT_MARGIN_M = 1.0
#: Each drone covers this distance past the middle of the gap between two lanes.
_GAP_OVERLAP_M = 0.55
_MAX_YAW_OFFSET_DEG = 35
_LANE_SHRINK_FACTOR = 0.9


class _Lane(NamedTuple):
    left_m: float
    right_m: float
    ceiling_m: float
    left_yaw_offset_deg: float = 0.0
    right_yaw_offset_deg: float = 0.0


def plan_mission(
    wall: Wall,
    drones: list[Drone],
    settings: MissionSettings = MissionSettings(),  # noqa: B008 (it is frozen)
    keep_outs: list[KeepOut] | None = None,
    overlap: float = DEFAULT_OVERLAP,
) -> Mission:
    """Return the valid mission with the fewest lanes. `overlap` is the fraction between rows.

    Fewer than all `drones` fly concurrently if they cannot keep their separation and still cover
    the gaps between lanes. Raises FissuraError if no plan is valid.
    """
    if not 0.1 <= overlap <= 0.7:
        raise FissuraError(f"The overlap is {overlap:g}; expected a fraction from 0.1 to 0.7.")
    keep_outs = keep_outs or []
    if not (regions := _find_flyable_regions(wall, settings, keep_outs)):
        raise FissuraError(
            f"The keep-outs leave no flyable region: a path stays {_KEEP_OUT_MARGIN_M:g} m beside "
            f"each, or {HEADROOM_M} m below it."
        )
    view_m = (
        2 * camera.compute_footprint(settings.stand_off_m, settings.camera_tilt_deg).half_width_m
    )
    errors: list[str] = []
    for concurrent_count in range(
        len(drones) if _compute_yaw_offset_deg(settings) <= _MAX_YAW_OFFSET_DEG else 1, 0, -1
    ):
        max_lane_width_m = max(region.right_m - region.left_m for region in regions) + view_m
        last_lane_count = 0
        while max_lane_width_m > view_m / 4:
            lane_counts = [
                math.ceil((s.right_m - s.left_m) / max_lane_width_m) or 1 for s in regions
            ]
            max_lane_width_m *= _LANE_SHRINK_FACTOR
            if (
                sum(lane_counts) < max(concurrent_count, last_lane_count + 1)
                or sum(lane_counts) > 500
            ):
                continue
            last_lane_count = sum(lane_counts)
            if not (lanes := _split_into_lanes(regions, lane_counts, concurrent_count, settings)):
                break
            paths = [
                _build_lane_path(
                    lane, drones[n % concurrent_count], n // concurrent_count + 1, settings, overlap
                )
                for n, lane in enumerate(lanes)
            ]
            mission = Mission(
                wall=wall, settings=settings, keep_out=keep_outs, drone=drones, path=paths
            )
            if not (errors := find_mission_errors(mission)):
                return mission
    raise FissuraError(
        format_error_list("No plan is safe with these values. In the last one tried", errors[:2])
    )


def _find_flyable_regions(
    wall: Wall, settings: MissionSettings, keep_outs: list[KeepOut]
) -> list[_Lane]:
    """Return the intervals of the wall that are clear of keep-outs, each with one ceiling."""
    footprint = camera.compute_footprint(settings.stand_off_m, settings.camera_tilt_deg)
    first_m = min(_END_INSET_FRACTION * footprint.half_width_m, wall.width_m / 4)
    last_m = wall.width_m - first_m
    spans = [
        _Lane(
            keep_out.left_m - _KEEP_OUT_MARGIN_M,
            keep_out.right_m + _KEEP_OUT_MARGIN_M,
            keep_out.bottom_m - HEADROOM_M,
        )
        for keep_out in keep_outs
        if (keep_out.depth_m or math.inf) > settings.stand_off_m - _KEEP_OUT_MARGIN_M + 1e-6
    ]
    top_m = max(
        wall.height_m - footprint.above_m + _VERTICAL_MARGIN_FRACTION * settings.stand_off_m,
        TAKEOFF_HEIGHT_M,
    )
    boundaries_m = {x_m for span in spans for x_m in span[:2] if first_m < x_m < last_m}
    regions: list[_Lane] = []
    for left_m, right_m in pairwise(sorted({first_m, last_m, *boundaries_m})):
        ceilings_m = [s.ceiling_m for s in spans if s.left_m < (left_m + right_m) / 2 < s.right_m]
        ceiling_m = min(top_m, settings.max_height_m, *ceilings_m)
        if regions and regions[-1][1:3] == (left_m, ceiling_m):
            left_m = regions.pop().left_m
        if ceiling_m >= TAKEOFF_HEIGHT_M:
            regions.append(_Lane(left_m, right_m, ceiling_m))
    return regions


def _compute_yaw_offset_deg(settings: MissionSettings) -> int:
    """Return the yaw offset at the end of a row that covers half of the gap between lanes."""
    footprint = camera.compute_footprint(settings.stand_off_m, settings.camera_tilt_deg)
    required_angle_rad = math.atan(
        (settings.separation_m / 2 + _GAP_OVERLAP_M) / settings.stand_off_m
    )
    extra_deg = math.degrees(
        required_angle_rad - math.atan(footprint.half_width_m / settings.stand_off_m)
    )
    return max(MIN_YAW_OFFSET_DEG, 5 * round(extra_deg / 5)) if extra_deg > 2 else 0


def _split_into_lanes(
    regions: list[_Lane], lane_counts: list[int], concurrent_count: int, settings: MissionSettings
) -> list[_Lane] | None:
    """Split each region into equal lanes. Return None if the gaps exceed a region's width."""
    footprint = camera.compute_footprint(settings.stand_off_m, settings.camera_tilt_deg)
    yaw_offset_deg, separation_m = _compute_yaw_offset_deg(settings), settings.separation_m
    lanes: list[_Lane] = []
    for region, count in zip(regions, lane_counts, strict=True):
        # Separation from the previous lane applies only within one round.
        concurrent_flags = [(len(lanes) + n) % concurrent_count > 0 for n in range(count)]
        gaps_m = [
            separation_m if is_concurrent else 2 * _END_INSET_FRACTION * footprint.half_width_m
            for is_concurrent in concurrent_flags
        ]
        gaps_m[0] = (
            max(0.0, lanes[-1].right_m + separation_m - region.left_m)
            if concurrent_flags[0]
            else 0.0
        )
        yaw_offsets_deg = [
            yaw_offset_deg if is_concurrent and gap_m > 0 else 0
            for is_concurrent, gap_m in zip(concurrent_flags, gaps_m, strict=True)
        ]
        # Shorten the lane with the lower ceiling, since the higher one covers more.
        if gaps_m[0] and lanes[-1].ceiling_m < region.ceiling_m:
            end_m = max(lanes[-1].left_m, lanes[-1].right_m - gaps_m[0])
            gaps_m[0] -= lanes[-1].right_m - end_m
            lanes[-1] = lanes[-1]._replace(right_m=end_m)
        width_m = (region.right_m - region.left_m - sum(gaps_m)) / count
        if width_m < 0:
            return None
        right_m = region.left_m
        for gap_m, lane_yaw_offset_deg in zip(gaps_m, yaw_offsets_deg, strict=True):
            left_m, right_m = right_m + gap_m, right_m + gap_m + width_m
            if lane_yaw_offset_deg:
                lanes[-1] = lanes[-1]._replace(right_yaw_offset_deg=lane_yaw_offset_deg)
            lanes.append(_Lane(left_m, right_m, region.ceiling_m, -lane_yaw_offset_deg))
    return lanes


def _build_lane_path(
    lane: _Lane, drone: Drone, round_number: int, settings: MissionSettings, overlap: float
) -> FlightPath:
    footprint = camera.compute_footprint(settings.stand_off_m, settings.camera_tilt_deg)
    bottom_m = min(
        max(footprint.below_m - _VERTICAL_MARGIN_FRACTION * settings.stand_off_m, _MIN_HEIGHT_M),
        lane.ceiling_m,
    )
    rise_m = lane.ceiling_m - bottom_m
    steps = math.ceil(rise_m / ((footprint.above_m + footprint.below_m) * (1 - overlap)))
    steps = min(steps, int(rise_m / (MIN_MOVE_M + 0.01)))
    # A single row flies at the mean height, so that it keeps a margin at both edges of the wall.
    heights_m = np.linspace(bottom_m, lane.ceiling_m, steps + 1) + (0 if steps else rise_m / 2)
    # Round inward to centimeters, so that no clearance shrinks.
    left_cm, right_cm = math.ceil(lane.left_m * 100 - 1e-6), math.floor(lane.right_m * 100 + 1e-6)
    if right_cm - left_cm < 100 * MIN_MOVE_M:
        left_cm = right_cm = (left_cm + right_cm) // 2
    ends = [(left_cm / 100, lane.left_yaw_offset_deg), (right_cm / 100, lane.right_yaw_offset_deg)]
    if left_cm == right_cm:
        ends = [end for end in ends if end[1]] or ends[:1]
    waypoints = [
        Waypoint(x_m=x_m, z_m=math.floor(z_m * 100 + 1e-6) / 100, glance_deg=yaw_offset_deg)
        for row, z_m in enumerate(heights_m.tolist())
        for x_m, yaw_offset_deg in (ends[::-1] if row % 2 else ends)
    ]
    return FlightPath(
        drone=drone.name, round=round_number, start_x_m=ends[0][0], waypoints=waypoints
    )
