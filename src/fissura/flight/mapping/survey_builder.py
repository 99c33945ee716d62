"""Build a survey from a flight's recordings, during the flight or afterward."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

from fissura.errors import FissuraError
from fissura.flight.control.recording import (
    RECORDINGS_DIRECTORY,
    list_recording_stems,
    read_log,
    read_video,
)
from fissura.flight.mapping.dead_reckoning import DeadReckoning
from fissura.flight.mapping.live_crack_counter import LiveCrackCounter
from fissura.flight.mapping.stills import StillWriter
from fissura.flight.mapping.wall_map import (
    build_wall_mosaic,
    find_uncovered_gaps,
    inspect_wall_mosaic,
)
from fissura.flight.planning import camera
from fissura.flight.planning.mission import MAX_DRONES
from fissura.media.video.decoding import decode_h264
from fissura.pipeline.inspector import Inspector
from fissura.stitching.stream import FrameStream
from fissura.survey.mapping import Mapper
from fissura.survey.store import Recording, Survey

_POLL_INTERVAL_S = 0.25


def build_survey_from_recordings(
    inspector: Inspector,
    survey: Survey,
    is_growing: Callable[[], bool] = bool,
    on_progress: Callable[[int, dict[str, float]], None] = lambda cracks, seconds: None,
) -> bool:
    """Stitch, inspect and store all recordings, with stills. Return False if none shows the wall.

    Args:
        is_growing: Returns whether a flight may still append to the recordings.
        on_progress: Called with the crack count and the seconds inspected of each recording.
    """
    with Mapper(camera.FOCAL_LENGTH.px) as mapper, ThreadPoolExecutor(MAX_DRONES) as pool:
        reader = _RecordingReader(mapper, LiveCrackCounter(inspector, mapper), is_growing)
        futures: dict[Path, Future[None]] = {}
        try:
            while True:
                was_growing = is_growing()
                for stem in list_recording_stems(survey.directory / RECORDINGS_DIRECTORY):
                    if stem not in futures:
                        futures[stem] = pool.submit(reader.read, stem, survey.directory)
                # `result` re-raises a worker's exception without waiting for the others.
                done = [future.result() for future in futures.values() if future.done()]
                on_progress(reader.tally.count, dict(reader.progress_s))
                if not was_growing and len(done) == len(futures):
                    break
                time.sleep(_POLL_INTERVAL_S)
        finally:
            reader.stop.set()
        trajectories = {
            name: trajectory
            for name, trajectory in sorted(reader.trajectories.items())
            if trajectory.has_flown
        }
        if not (mosaic := trajectories and build_wall_mosaic(mapper.finish(), trajectories)):
            return False
        wall = next(iter(trajectories.values())).wall
        if any(trajectory.wall != wall for trajectory in trajectories.values()):
            raise FissuraError(
                f"{survey.directory / RECORDINGS_DIRECTORY} holds recordings of different walls."
            )
        gaps = find_uncovered_gaps(reader.streams, *mosaic[:2], trajectories)
        entry = inspect_wall_mosaic(inspector, *mosaic, trajectories)
        recording = Recording(survey, wall.name)
        if recording.find_orphaned_edits([entry.inspection]):
            raise FissuraError(
                f"The map of {wall.name} has been reviewed, and these recordings give another, so "
                f"it stays. Undo its edits, or copy "
                f"{survey.directory / RECORDINGS_DIRECTORY} into a "
                "new directory; then run `fissura fly --recover`."
            )
        recording.store_parts([entry, *gaps])
    return True


class _RecordingReader:
    """Feeds recordings to the mapper, and saves their stills. Use one thread per recording."""

    def __init__(
        self, mapper: Mapper, tally: LiveCrackCounter, is_growing: Callable[[], bool]
    ) -> None:
        self.tally, self.stop = tally, Event()
        self.trajectories: dict[str, DeadReckoning] = {}
        self.streams: list[FrameStream] = []
        self.progress_s: dict[str, float] = {}
        self._mapper = mapper
        self._is_growing = lambda: is_growing() and not self.stop.is_set()

    def read(self, stem: Path, survey_directory: Path) -> None:
        with (
            closing(read_log(stem, self._is_growing)) as events,
            closing(
                read_video(stem, lambda: self._is_growing() and not trajectory.has_ended)
            ) as video,
        ):
            if (header := next(events, None)) is None:
                return
            try:
                trajectory = self.trajectories[stem.name] = DeadReckoning(header, events)
            except (KeyError, TypeError, ValueError) as error:
                raise FissuraError(f"{stem}.jsonl is not the log of a flight.") from error
            self.streams.append(stream := self._mapper.stream(stem.name))
            stills = StillWriter(survey_directory, stem.name)
            for frame in decode_h264(video):
                estimate = trajectory.get_pose_estimate(frame.time_s)
                if self.stop.is_set() or (trajectory.has_ended and frame.time_s > trajectory.end_s):
                    break
                stills.add_frame(frame, trajectory.get_hover(frame.time_s))
                if estimate:
                    wall_homography = camera.compute_wall_homography(
                        estimate.pose, trajectory.settings.camera_tilt_deg
                    )
                    for view in stream.add(frame, wall_homography):
                        self.tally.add_view(view)
                self.progress_s[stem.name] = frame.time_s
            stills.write_pending_still()
            for view in stream.close():
                self.tally.add_view(view)
            trajectory.get_pose_estimate(float("inf"))
