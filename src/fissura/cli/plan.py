"""`fissura plan`."""

from pathlib import Path
from string import ascii_uppercase
from typing import Annotated

from typer import Context, Option, echo

from fissura.errors import FissuraError

_KEEP_OUT_KEYS = ("left_m", "right_m", "bottom_m", "depth_m")


def plan(
    context: Context,
    width_m: Annotated[float | None, Option(help="The wall's width.")] = None,
    height_m: Annotated[float | None, Option(help="The wall's height, from the floor.")] = None,
    out: Annotated[
        Path, Option("--out", "-o", help="The mission to write. Its drawing goes beside it.")
    ] = Path("mission.toml"),
    name: Annotated[str, Option(help="What the report calls the wall.")] = "wall",
    drones: Annotated[
        int | None,
        Option(min=1, max=8, help="How many fly at once.  [default: 1, or one an address]"),
    ] = None,
    address: Annotated[
        list[str] | None, Option(metavar="IP", help="A drone's address. Give one for each drone.")
    ] = None,
    keep_out: Annotated[
        list[str] | None,
        Option(
            metavar="LEFT:RIGHT[:BOTTOM[:DEPTH]]",
            help="An obstacle, in metres from the wall's left end, the floor and the wall's face.",
        ),
    ] = None,
    stand_off_m: Annotated[float, Option(help="From the camera to the wall.")] = 1.2,
    overlap: Annotated[float, Option(help="The overlap fraction between rows.")] = 0.35,
    separation_m: Annotated[float, Option(help="Between paths that are flown at once.")] = 1.5,
    drift_per_move_m: Annotated[float, Option(help="The error expected of a 1 m move.")] = 0.05,
    max_height_m: Annotated[float, Option(help="No path goes higher.")] = 6.0,
    battery_minutes: Annotated[float, Option(help="Of flight, from full to empty.")] = 8.0,
    range_m: Annotated[float, Option(help="Of the Wi-Fi.")] = 30.0,
    floor_is_clear: Annotated[
        bool,
        Option(
            "--floor-is-clear",
            help="Declare the floor level, lit, dry, textured and clear for landing anywhere.",
        ),
    ] = False,
    check: Annotated[
        Path | None,
        Option(metavar="MISSION", help="Check and draw an edited or hand-written mission instead."),
    ] = None,
) -> None:
    """Plan a wall survey for Tello drones, as a mission file and a drawing of it.

    The mission can be edited. `fissura fly` flies it, and `fissura fly --simulate` simulates it.
    """
    from pydantic import ValidationError

    from fissura.config import format_error_list, format_validation_errors
    from fissura.filesystem import OutputGuard
    from fissura.flight.planning.drawing import save_mission_drawing
    from fissura.flight.planning.mission import MAX_DRONES, Drone, KeepOut, MissionSettings, Wall
    from fissura.flight.planning.mission_file import format_mission_toml, read_mission
    from fissura.flight.planning.planner import plan_mission
    from fissura.flight.planning.summary import format_plan_summary
    from fissura.flight.planning.validation import find_readiness_errors

    addresses = address or [""] * (drones or 1)
    if check:
        # An ignored option, such as --keep-out, would appear to have been validated.
        sources = {key: context.get_parameter_source(key) for key in context.params}
        given_options = [
            key for key, source in sources.items() if source and source.name != "DEFAULT"
        ]
        if conflicting_options := [
            f"--{key.replace('_', '-')}" for key in given_options if key != "check"
        ]:
            raise FissuraError(
                "--check reads everything from the mission; leave out "
                f"{', '.join(conflicting_options)}."
            )
        mission = read_mission(out := check)
    elif width_m is None or height_m is None:
        raise FissuraError("Give the wall's --width-m and --height-m, or a mission to --check.")
    elif out.suffix.lower() != ".toml":
        raise FissuraError(f"A mission is a TOML file, but --out is {out}; end the name in .toml.")
    elif len(addresses) != (drones or len(addresses)) or len(addresses) > MAX_DRONES:
        raise FissuraError(f"Give one --address for each drone, of up to {MAX_DRONES}, or none.")
    else:
        try:
            mission = plan_mission(
                Wall(name=name, width_m=width_m, height_m=height_m),
                [
                    Drone(name=n, address=a)
                    for n, a in zip(ascii_uppercase, addresses, strict=False)
                ],
                MissionSettings(
                    stand_off_m=stand_off_m,
                    separation_m=separation_m,
                    drift_per_move_m=drift_per_move_m,
                    max_height_m=max_height_m,
                    battery_minutes=battery_minutes,
                    range_m=range_m,
                ),
                [KeepOut(**_parse_keep_out(text)) for text in keep_out or []],
                overlap,
            ).model_copy(update={"floor_is_dry_textured_and_clear": floor_is_clear})
        except ValidationError as error:
            raise FissuraError(f"{'. '.join(format_validation_errors(error))}.") from error
        OutputGuard(out.parent).write_bytes(out, format_mission_toml(mission).encode())
    lines = [
        *format_plan_summary(mission),
        f"Mission: {out}",
        f"Image: {save_mission_drawing(mission, out)}",
    ]
    if readiness_errors := find_readiness_errors(mission):
        lines.append(format_error_list("Before a real flight", readiness_errors))
    echo("\n".join(lines))


def _parse_keep_out(text: str) -> dict[str, float]:
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    if not 2 <= len(numbers) <= len(_KEEP_OUT_KEYS) or numbers[0] >= numbers[1]:
        raise FissuraError(
            f"--keep-out is {text!r}; expected LEFT:RIGHT in metres, such as 2:3.5, then :BOTTOM "
            "and :DEPTH if need be."
        )
    return dict(zip(_KEEP_OUT_KEYS, numbers, strict=False))
