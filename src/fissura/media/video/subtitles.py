"""Read a drone's position and zoom from the `.SRT` subtitle file that DJI writes beside a video."""

import math
import re
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

from fissura.media.metadata import Metadata, validate_position
from fissura.media.orthomosaic.tiff_header import find_sidecar

#: Over two hours of records at 60 frames a second.
_MAX_CHARACTERS = 200_000_000
_NUMBER = r"-?\d+(?:\.\d+)?"
_CUE = re.compile(r"(\d+):(\d\d):(\d\d)[,.](\d{3})\s*-->")
_FIELD = re.compile(rf"\b(latitude|longt?itude|focal_len|dzoom_ratio)\s*:\s*({_NUMBER})")
_GPS = re.compile(rf"GPS\s*\(\s*({_NUMBER})\s*,\s*({_NUMBER})\s*,\s*{_NUMBER}(M?)")


class FlightLog:
    """The subtitle records of the video at `video_path`; empty if it has no such file."""

    def __init__(self, video_path: Path | None) -> None:
        text = ""
        if path := video_path and find_sidecar(video_path, ".srt"):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(_MAX_CHARACTERS)
        _, *cues = _CUE.split(text)
        self._times_s = [
            3600 * int(hours) + 60 * int(minutes) + int(seconds) + int(milliseconds) / 1000
            for hours, minutes, seconds, milliseconds in zip(
                *(cues[i::5] for i in range(4)), strict=True
            )
        ]
        self._records = [_parse_record(record) for record in cues[4::5]]
        self._lens_focals_mm = {r.focal_35mm for r in self._records if not r.digital_zoom} - {None}

    def get_metadata(self, time_s: float) -> Metadata:
        """Return the position, 35 mm equivalent focal length and digital zoom at `time_s`."""
        if not self._records:
            return Metadata(is_video=True)
        return self._records[max(bisect_right(self._times_s, time_s) - 1, 0)]

    def get_effective_focal(self, time_s: float) -> float | None:
        """Return the 35 mm equivalent with digital zoom included; None if that is unknown.

        Some aircraft include the zoom in the focal length, which the unzoomed records reveal.
        """
        record = self.get_metadata(time_s)
        focal_mm, zoom = record.focal_35mm, record.digital_zoom
        if not (focal_mm and zoom):
            return focal_mm
        candidates = {
            result_mm
            for lens_mm, result_mm in ((focal_mm, focal_mm * zoom), (focal_mm / zoom, focal_mm))
            if any(math.isclose(lens_mm, mm or 0, rel_tol=0.03) for mm in self._lens_focals_mm)
        }
        return max(candidates) if candidates and max(candidates) < 1.05 * min(candidates) else None


def _parse_record(text: str) -> Metadata:
    fields = {name.replace("longt", "long"): value for name, value in _FIELD.findall(text)}
    latitude, longitude = (float(fields.get(name, "nan")) for name in ("latitude", "longitude"))
    if match := _GPS.search(text):
        # The third value is the altitude in "M" after a latitude and a longitude, and the number
        # of satellites after a longitude and a latitude.
        latitude, longitude = (float(match[index]) for index in ((1, 2) if match[3] else (2, 1)))
    metadata = Metadata(gps=validate_position(latitude, longitude), is_video=True)
    # Without a decimal point, these are in tenths of a millimetre and in ten-thousandths.
    focal_mm, zoom = (
        float(value) / (1 if "." in value else divisor)
        for value, divisor in (
            (fields.get("focal_len", "0"), 10),
            (fields.get("dzoom_ratio", "0"), 10_000),
        )
    )
    return replace(
        metadata,
        focal_35mm=focal_mm if 10 <= focal_mm <= 5000 else None,
        digital_zoom=zoom if zoom > 1.01 else None,
    )
