"""Save the sharpest video frame of each hover as a still. A Tello's SDK has no photo command."""

from pathlib import Path

import numpy as np

from fissura.filesystem import OutputGuard
from fissura.flight.mapping.dead_reckoning import Hover
from fissura.measure.quality.sharpness import compute_frame_sharpness
from fissura.media.video.frames import VideoFrame
from fissura.survey.previews import encode_jpeg

STILLS_DIRECTORY = "stills"
_JPEG_QUALITY = 95
_WHOLE_FRAME_MASK = np.ones((1, 1), np.uint8)


class StillWriter:
    """Writes the stills of the recording `recording_name` below `survey_directory`."""

    def __init__(self, survey_directory: Path, recording_name: str) -> None:
        self._guard = OutputGuard(survey_directory, on_conflict="rename")
        self._directory = survey_directory / STILLS_DIRECTORY / recording_name
        self._hover: Hover | None = None
        self._best_frame: VideoFrame | None = None
        self._best_sharpness = 0.0

    def add_frame(self, frame: VideoFrame, hover: Hover | None) -> None:
        """Add the next frame, and the hover that includes it. Damaged frames are skipped."""
        if hover != self._hover:
            self.write_pending_still()
            self._hover = hover
        if hover is None or frame.damage:
            return
        sharpness = compute_frame_sharpness(frame.to_luma(), _WHOLE_FRAME_MASK)
        if self._best_frame is None or sharpness > self._best_sharpness:
            self._best_frame, self._best_sharpness = frame, sharpness

    def write_pending_still(self) -> None:
        """Write the current hover's still, if it has an undamaged frame."""
        if self._hover is None or self._best_frame is None:
            return
        number, waypoint, pose = self._hover.number, self._hover.waypoint, self._hover.pose
        name = f"{number:03}_waypoint-{waypoint}_x{pose.x_m:.2f}_z{pose.z_m:.2f}.jpg"
        jpeg = encode_jpeg(self._best_frame.to_rgb(), _JPEG_QUALITY)
        self._guard.write_bytes(self._directory / name, jpeg)
        self._best_frame = None
